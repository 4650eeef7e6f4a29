//! Reaches a file through folders that another user may change at any moment.
//!
//! Each step of the path is held open, and the next is taken from it through `/proc/self/fd`. After
//! a symbolic link that another user could have made, only that user's own files count.

use std::ffi::{OsStr, OsString};
use std::fs::{DirBuilder, File, Metadata, Permissions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use brine_os::files::About;
use nix::fcntl::{OFlag, readlinkat};
use nix::unistd::{Uid, User};

use crate::reply::Answer;
use crate::staged;

const MAX_LINKS: usize = 40;
const MAX_BYTES: u64 = 64 << 20;

/// As much of a path as exists.
struct Place {
    folder: File,
    /// The steps below `folder`, last first.
    rest: Vec<OsString>,
    /// What the last step names, if that exists.
    found: Option<File>,
}

fn open(path: &Path, flags: OFlag) -> io::Result<File> {
    let flags = flags | OFlag::O_NOFOLLOW;
    File::options()
        .read(true)
        .custom_flags(flags.bits())
        .open(path)
}

fn path_of(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

fn steps(path: &Path) -> impl Iterator<Item = OsString> {
    path.iter().rev().map(OsStr::to_owned)
}

fn is_trusted(uid: u32) -> bool {
    uid == 0 || uid == Uid::effective().as_raw()
}

impl Place {
    /// `path` is absolute. Its first step, `/`, replaces the folder that it is joined to.
    fn find(path: &Path) -> io::Result<Self> {
        let mut folder = open(Path::new("/"), OFlag::O_PATH)?;
        // Without /proc, every file would seem to be missing.
        path_of(&folder)
            .metadata()
            .map_err(|_| io::Error::other("/proc is not mounted"))?;
        let mut rest = Vec::from_iter(steps(path));
        let (mut links, mut linkers, mut found) = (0, Vec::new(), None);
        while let Some(step) = rest.last() {
            let next = match open(&path_of(&folder).join(step), OFlag::O_PATH) {
                Err(error) if error.kind() == ErrorKind::NotFound => break,
                next => next?,
            };
            let seen = next.metadata()?;
            if seen.is_symlink() {
                links += 1;
                if links > MAX_LINKS {
                    return Err(nix::Error::ELOOP.into());
                }
                linkers.extend([seen.uid(), folder.metadata()?.uid()]);
                rest.pop();
                rest.extend(steps(readlinkat(&next, "")?.as_ref()));
            } else if rest.len() == 1 {
                found = Some(next);
                break;
            } else {
                rest.pop();
                folder = next;
            }
        }
        linkers.retain(|uid| !is_trusted(*uid));
        for reached in [&folder].into_iter().chain(&found) {
            let owner = reached.metadata()?.uid();
            if linkers.iter().any(|linker| *linker != owner) {
                return Err(io::Error::other(
                    "a user's symbolic link on the way leads to what is not that user's",
                ));
            }
        }
        Ok(Self {
            folder,
            rest,
            found,
        })
    }

    fn file(&self) -> io::Result<Option<Metadata>> {
        match self.found.as_ref().map(File::metadata).transpose()? {
            Some(seen) if !seen.is_file() => Err(io::Error::other("it is not a regular file")),
            seen => Ok(seen),
        }
    }

    /// Makes the missing folders above the last step, and gives the path of that step. In a folder
    /// of `user`'s they are private to that user.
    fn prepare(&mut self, user: Option<&User>) -> io::Result<PathBuf> {
        if self.rest.iter().any(|step| step == "..") {
            return Err(ErrorKind::NotFound.into());
        }
        while let Some(step) = self.rest.pop() {
            let path = path_of(&self.folder).join(step);
            if self.rest.is_empty() {
                return Ok(path);
            }
            let above = self.folder.metadata()?.uid();
            let is_ssh = path.ends_with(".ssh");
            let owner = user.filter(|user| is_ssh || (user.uid.as_raw() == above && above != 0));
            self.folder = make_folder(&path, owner, if owner.is_some() { 0o700 } else { 0o755 })?;
        }
        Err(ErrorKind::InvalidInput.into())
    }
}

fn make_folder(path: &Path, owner: Option<&User>, mode: u32) -> io::Result<File> {
    DirBuilder::new().mode(0o700).create(path)?;
    let folder = open(path, OFlag::O_DIRECTORY)?;
    // The owner of the folder above may have put another in its place.
    if path_of(&folder).read_dir()?.next().is_some() {
        return Err(io::Error::other("a new folder was replaced meanwhile"));
    }
    give(&folder, owner, mode).map(|()| folder)
}

fn give(file: &File, owner: Option<&User>, mode: u32) -> io::Result<()> {
    if let Some(owner) = owner.filter(|_| Uid::effective().is_root()) {
        fchown(file, Some(owner.uid.as_raw()), Some(owner.gid.as_raw()))?;
    }
    file.set_permissions(Permissions::from_mode(mode))
}

/// Makes an empty home, unless there is one.
pub(crate) fn make_home(user: &User) -> Answer<()> {
    if user.dir.exists() {
        return Ok(());
    }
    let made = Place::find(&user.dir)
        .and_then(|mut place| make_folder(&place.prepare(None)?, Some(user), 0o755));
    Ok(made.map(drop).about("create", &user.dir)?)
}

/// A file that is missing is empty.
pub(super) fn read(path: &Path) -> Answer<Vec<u8>> {
    let content = Place::find(path).and_then(|place| {
        let mut content = Vec::new();
        if let Some((_, found)) = place.file()?.zip(place.found.as_ref()) {
            let file = File::open(path_of(found))?;
            if file.take(MAX_BYTES + 1).read_to_end(&mut content)? as u64 > MAX_BYTES {
                return Err(ErrorKind::FileTooLarge.into());
            }
        }
        Ok(content)
    });
    Ok(content.about("read", path)?)
}

/// Replaces a file in one step, and keeps its owner and mode. A new one is private to `user`, or
/// without a user is for all to read.
pub(super) fn write(path: &Path, content: &[u8], user: Option<&User>) -> Answer<()> {
    let written = Place::find(path).and_then(|mut place| {
        let old = place.file()?;
        let target = place.prepare(user)?;
        let mut new = staged::beside(&target)?;
        new.write_all(content)?;
        match old {
            Some(old) => {
                staged::inherit_labels(new.as_file(), &target);
                staged::dress(new.as_file(), Some(&old), old.mode() & 0o777)?;
            }
            None => give(
                new.as_file(),
                user,
                if user.is_some() { 0o600 } else { 0o644 },
            )?,
        }
        staged::commit(new, &target)
    });
    Ok(written.about("write", path)?)
}
