//! Puts a finished file in another's place, in one step.

use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use brine_os::files::{About, UNFINISHED_PREFIX};
use tempfile::NamedTempFile;

use crate::reply::Answer;
use crate::text;

/// The file that `path` leads to, so that replacing it leaves a symbolic link in place.
pub(crate) fn resolve(path: &Path) -> io::Result<PathBuf> {
    // Let the kernel follow the links: only it refuses a link that another user left in /tmp.
    let seen = match fs::metadata(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(path.to_owned()),
        seen => seen?,
    };
    let real = fs::canonicalize(path)?;
    let found = real.symlink_metadata()?;
    if !seen.is_file() {
        Err(io::Error::other("it is not a regular file"))
    } else if real != path && (seen.dev(), seen.ino()) != (found.dev(), found.ino()) {
        Err(io::Error::other("it was replaced meanwhile"))
    } else {
        Ok(real)
    }
}

pub(crate) fn folder_of(path: &Path) -> &Path {
    let parent = path
        .parent()
        .filter(|parent| !parent.as_os_str().is_empty());
    parent.unwrap_or(Path::new("."))
}

/// A private file that is removed unless it is committed.
pub(crate) fn beside(path: &Path) -> io::Result<NamedTempFile> {
    NamedTempFile::with_prefix_in(UNFINISHED_PREFIX, folder_of(path))
}

/// Gives `file` the owner of `model`, if there is one and that is allowed, and then `mode`.
pub(crate) fn dress(file: &File, model: Option<&Metadata>, mode: u32) -> io::Result<()> {
    let owned = model.map_or(Ok(()), |model| {
        fchown(file, Some(model.uid()), Some(model.gid()))
    });
    let mode = match owned {
        // The file keeps the minion's user as its owner, so it must not be setuid or setgid.
        Err(error) if error.kind() == ErrorKind::PermissionDenied => mode & 0o1777,
        owned => owned.map(|()| mode & 0o7777)?,
    };
    file.set_permissions(Permissions::from_mode(mode))
}

/// The new content survives a power cut once this returns.
pub(crate) fn commit(staged: NamedTempFile, path: &Path) -> io::Result<()> {
    staged.as_file().sync_all()?;
    staged.persist(path)?;
    File::open(folder_of(path))?.sync_all()
}

/// The mode of a new file under the minion's umask.
pub(crate) fn usual_mode() -> u32 {
    // The system call can only read the umask by changing it, for every thread.
    let status = text::read("/proc/self/status").unwrap_or_default();
    let umask = text::fields(&status).find(|(name, _)| *name == "Umask");
    0o666
        & !umask
            .and_then(|(_, digits)| u32::from_str_radix(digits, 8).ok())
            .unwrap_or(0o022)
}

/// Gives a file new content in one step. It keeps its owner, mode, ACL and SELinux label, and a link
/// to it stays. A new file gets `mode`, or else the usual one.
pub(crate) fn replace(path: &Path, content: &[u8], mode: Option<u32>) -> Answer<()> {
    let real = resolve(path).about("write", path)?;
    let written = beside(&real).and_then(|mut file| {
        file.write_all(content)?;
        let old = real.metadata().ok();
        inherit_labels(file.as_file(), &real);
        let mode = old.as_ref().map(Metadata::mode).or(mode);
        dress(
            file.as_file(),
            old.as_ref(),
            mode.unwrap_or_else(usual_mode),
        )?;
        commit_or_overwrite(file, &real)
    });
    Ok(written.about("write", path)?)
}

/// Copies the ACL and the SELinux label of `model`, where it has them and that is allowed.
pub(crate) fn inherit_labels(file: &File, model: &Path) {
    for name in ["system.posix_acl_access", "security.selinux"] {
        if let Ok(Some(value)) = xattr::get(model, name) {
            _ = xattr::FileExt::set_xattr(file, name, &value);
        }
    }
}

/// As [`commit`], but writes into a file that is a mount point, as `/etc/hosts` is in a container.
pub(crate) fn commit_or_overwrite(staged: NamedTempFile, path: &Path) -> io::Result<()> {
    let mut content = staged.reopen()?;
    match commit(staged, path) {
        Err(error) if error.kind() == ErrorKind::ResourceBusy => {
            let mut file = File::create(path)?;
            io::copy(&mut content, &mut file)?;
            file.sync_all()
        }
        committed => committed,
    }
}
