//! An open folder. Work below it cannot be led elsewhere by a link, even one that is made meanwhile.

use std::ffi::{OsStr, OsString};
use std::fs::{self, DirBuilder, File, Metadata};
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, lchown};
use std::path::{Path, PathBuf};

use brine_os::files::{About, UNFINISHED_PREFIX};
use nix::libc::{O_DIRECTORY, O_NOFOLLOW, O_PATH};
use nix::unistd::Uid;

use crate::file::{Owner, copy_file, remove_any, replace_with_link};
use crate::job::Job;
use crate::reply::Answer;

/// As many as the kernel follows.
const MAX_LINKS: usize = 40;

/// Bounds the recursion, and the folders that are open at once.
const MAX_DEPTH: usize = 256;

pub(crate) struct Folder {
    handle: File,
    /// What errors call it.
    shown: PathBuf,
}

impl Folder {
    /// Follows a link on the way only if it is root's or the minion's, or leads to a folder of
    /// the link's owner.
    pub(crate) fn open(path: &Path) -> Answer<Self> {
        Self::root()?.walk(path, None, MAX_LINKS)
    }

    /// As [`Self::open`], and makes the missing folders for `owner`.
    pub(crate) fn make(path: &Path, owner: Owner) -> Answer<Self> {
        Self::root()?.walk(path, Some(owner), MAX_LINKS)
    }

    fn root() -> Answer<Self> {
        Ok(Self {
            handle: File::open("/")?,
            shown: "/".into(),
        })
    }

    fn walk(mut self, path: &Path, maker: Option<Owner>, links: usize) -> Answer<Self> {
        for name in path {
            let (at, shown) = (self.at(name), self.shown.join(name));
            self = match (at.symlink_metadata(), maker) {
                (Ok(link), _) if link.is_symlink() && links > 0 => {
                    let behind = self.walk(&fs::read_link(at)?, None, links - 1)?;
                    let trusted = [
                        0,
                        Uid::effective().as_raw(),
                        behind.handle.metadata()?.uid(),
                    ];
                    if !trusted.contains(&link.uid()) {
                        let shown = shown.display();
                        return Err(
                            format!("{shown} is one user's link to another's folder").into()
                        );
                    }
                    behind
                }
                (Err(error), Some(owner)) if error.kind() == ErrorKind::NotFound => {
                    fs::create_dir(at).about("create", &shown)?;
                    let made = self.child(name)?;
                    lchown(made.at("."), owner.uid, owner.gid).about("give away", &shown)?;
                    made
                }
                _ => self.child(name)?,
            };
        }
        Ok(self)
    }

    /// A path to one of its entries, good while it is open.
    pub(super) fn at(&self, name: impl AsRef<Path>) -> PathBuf {
        Path::new(&format!("/proc/self/fd/{}", self.handle.as_raw_fd())).join(name)
    }

    fn child(&self, name: &OsStr) -> Answer<Self> {
        let shown = self.shown.join(name);
        let mut options = File::options();
        options
            .read(true)
            .custom_flags(O_PATH | O_DIRECTORY | O_NOFOLLOW);
        let handle = options.open(self.at(name)).about("enter", &shown)?;
        Ok(Self { handle, shown })
    }

    pub(crate) fn names(&self) -> Answer<Vec<OsString>> {
        let entries = fs::read_dir(self.at(".")).about("list", &self.shown)?;
        let names = entries.map(|entry| Ok(entry?.file_name()));
        Ok(names
            .collect::<io::Result<_>>()
            .about("list", &self.shown)?)
    }

    /// Does `work` in the folder that holds `path`, which is relative and has no `..`.
    fn beside<T>(&self, path: &Path, work: impl FnOnce(&Self, &OsStr) -> Answer<T>) -> Answer<T> {
        let mut parent = None;
        for name in path.parent().unwrap_or(Path::new("")) {
            parent = Some(parent.as_ref().unwrap_or(self).child(name)?);
        }
        let name = path.file_name().unwrap_or(".".as_ref());
        work(parent.as_ref().unwrap_or(self), name)
    }

    pub(crate) fn inspect(&self, path: &Path) -> Option<Metadata> {
        self.beside(path, |parent, name| {
            Ok(parent.at(name).symlink_metadata()?)
        })
        .ok()
    }

    /// Returns whether it was there.
    pub(crate) fn remove(&self, path: &Path) -> Answer<bool> {
        if self.inspect(path).is_none() {
            return Ok(false);
        }
        self.beside(path, |parent, name| remove_any(&parent.at(name)))
    }

    pub(crate) fn empty(&self) -> Answer<()> {
        let remove = |name: &OsString| self.remove(name.as_ref()).map(drop);
        self.names()?.iter().try_for_each(remove)
    }

    /// Gives `path` and all below it to `owner`. Returns whether any of it was another's.
    pub(crate) fn give(&self, path: &Path, owner: Owner, is_test: bool) -> Answer<bool> {
        self.beside(path, |parent, name| {
            parent.give_entry(name, owner, is_test, MAX_DEPTH)
        })
    }

    fn give_entry(&self, name: &OsStr, owner: Owner, is_test: bool, depth: usize) -> Answer<bool> {
        let (at, shown) = (self.at(name), self.shown.join(name));
        let found = at.symlink_metadata().about("inspect", &shown)?;
        let mut differs = owner.uid.is_some_and(|uid| uid != found.uid())
            || owner.gid.is_some_and(|gid| gid != found.gid());
        if differs && !is_test {
            lchown(at, owner.uid, owner.gid).about("change the owner of", &shown)?;
        }
        if found.is_dir() {
            let (child, depth) = (self.child(name)?, self.deeper(depth)?);
            for name in child.names()? {
                differs |= child.give_entry(&name, owner, is_test, depth)?;
            }
        }
        Ok(differs)
    }

    fn deeper(&self, depth: usize) -> Answer<usize> {
        let too_deep = || format!("{} is nested too deeply", self.shown.display());
        Ok(depth.checked_sub(1).ok_or_else(too_deep)?)
    }

    /// Lets `fill` write into an empty folder that no other user can reach. If it succeeds, removes
    /// the paths of `replaced` and moves what it wrote here. Folders that exist stay as they are.
    pub(super) fn receive<T>(
        &self,
        job: &Job,
        replaced: &[PathBuf],
        fill: impl FnOnce(&Path) -> Answer<T>,
    ) -> Answer<T> {
        let name = OsString::from(format!("{UNFINISHED_PREFIX}{:x}", rand::random::<u64>()));
        let made = DirBuilder::new().mode(0o700).create(self.at(&name));
        made.about("write in", &self.shown)?;
        let received = (|| {
            let private = self.child(&name)?;
            let found = private.handle.metadata()?;
            if found.uid() != Uid::effective().as_raw() || found.mode() & 0o077 != 0 {
                return Err(format!("{} is not private", private.shown.display()).into());
            }
            // One level down, as the member `./` changes the mode of the folder that is filled.
            fs::create_dir(private.at("content"))?;
            let content = private.child("content".as_ref())?;
            let filled = fill(&content.at("."))?;
            for path in replaced {
                self.remove(path)?;
            }
            self.take(job, &content, MAX_DEPTH).map(|()| filled)
        })();
        let removed = remove_any(&self.at(&name));
        received.and_then(|filled| removed.map(|_| filled))
    }

    fn take(&self, job: &Job, from: &Self, depth: usize) -> Answer<()> {
        for name in from.names()? {
            let (old, new) = (from.at(&name), self.at(&name));
            let moved = old.symlink_metadata()?;
            let merge = || {
                self.child(&name)?
                    .take(job, &from.child(&name)?, self.deeper(depth)?)
            };
            if moved.is_dir() && new.symlink_metadata().is_ok() {
                merge()?;
                continue;
            }
            match fs::rename(&old, &new) {
                // Another file system is mounted below the target.
                Err(error) if error.kind() == ErrorKind::CrossesDevices => {
                    if moved.is_dir() {
                        DirBuilder::new().mode(moved.mode()).create(&new)?;
                        merge()?;
                    } else if moved.is_symlink() {
                        replace_with_link(&fs::read_link(&old)?, &new)?;
                    } else {
                        copy_file(job, &old, &new)?;
                    }
                    lchown(&new, Some(moved.uid()), Some(moved.gid()))?;
                }
                renamed => renamed.about("write", &self.shown.join(&name))?,
            }
        }
        Ok(())
    }
}
