//! Puts a finished file in another's place, in one step.

use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use brine_os::files::UNFINISHED_PREFIX;
use tempfile::NamedTempFile;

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
