//! Files that are never seen half-written, and folders that only their owner can enter.

use std::fs::{self, DirBuilder, File, Permissions, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use tempfile::{NamedTempFile, PersistError};

/// Starts the name of a file that is still being written.
pub const UNFINISHED_PREFIX: &str = ".unfinished-";

#[derive(Debug, thiserror::Error)]
#[error("cannot {action} {}", path.display())]
pub struct FileError {
    action: &'static str,
    path: PathBuf,
    source: io::Error,
}

/// Adds the file and the action to an I/O error.
pub trait About<T> {
    fn about(self, action: &'static str, path: &Path) -> Result<T, FileError>;
}

impl<T> About<T> for io::Result<T> {
    fn about(self, action: &'static str, path: &Path) -> Result<T, FileError> {
        self.map_err(|source| FileError {
            action,
            path: path.to_owned(),
            source,
        })
    }
}

#[derive(Clone, Copy)]
pub enum Readers {
    Owner,
    Everyone,
}

/// Makes the folder, if it is missing, so that only its owner can enter it.
pub fn private_folder(path: &Path) -> Result<(), FileError> {
    if !path.is_dir() {
        let parent = folder_of(path);
        let made = fs::create_dir_all(parent)
            .and_then(|()| DirBuilder::new().recursive(true).mode(0o700).create(path))
            .and_then(|()| File::open(parent)?.sync_all());
        made.about("create the folder", path)?;
    }
    Ok(())
}

/// As [`private_folder`], and closes a folder to others that was there before.
pub fn closed_folder(path: &Path) -> Result<(), FileError> {
    private_folder(path)?;
    let mode = path.metadata().about("inspect", path)?.permissions().mode();
    if mode & 0o077 != 0 {
        fs::set_permissions(path, Permissions::from_mode(mode & !0o077))
            .about("change the mode of", path)?;
    }
    Ok(())
}

/// As [`private_folder`], and finds out now whether files can be made in it.
pub fn writable_folder(path: &Path) -> Result<(), FileError> {
    private_folder(path)?;
    match tempfile::tempfile_in(path) {
        // A minion on a full disk must start, so that it can be told to make room.
        Err(error)
            if matches!(
                error.kind(),
                ErrorKind::StorageFull | ErrorKind::QuotaExceeded
            ) =>
        {
            Ok(())
        }
        made => made.map(drop).about("write in the folder", path),
    }
}

/// The file's bytes, or `None` if there is no such file.
pub fn read(path: &Path) -> Result<Option<Vec<u8>>, FileError> {
    match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some).about("read", path),
    }
}

/// How long ago it was last written, if that can be told.
pub fn age(path: &Path) -> Option<Duration> {
    path.metadata().ok()?.modified().ok()?.elapsed().ok()
}

/// Replaces the file in one step. The new content survives a power cut once this returns.
pub fn replace(path: &Path, content: &[u8], readers: Readers) -> Result<(), FileError> {
    Staged::holding(path, content, readers)?.commit()
}

/// As [`replace`], but leaves a file that exists alone, and then returns false.
pub fn create(path: &Path, content: &[u8], readers: Readers) -> Result<bool, FileError> {
    match Staged::holding(path, content, readers)?.finish(|file| file.persist_noclobber(path)) {
        Err(error) if error.source.kind() == ErrorKind::AlreadyExists => Ok(false),
        other => other.map(|()| true),
    }
}

/// A file that is written beside its destination. It is removed if it is dropped.
pub struct Staged<'a> {
    path: &'a Path,
    file: NamedTempFile,
}

impl<'a> Staged<'a> {
    pub fn new(path: &'a Path, readers: Readers) -> Result<Self, FileError> {
        let file = NamedTempFile::with_prefix_in(UNFINISHED_PREFIX, folder_of(path))
            .about("write", path)?;
        if let Readers::Everyone = readers {
            file.as_file()
                .set_permissions(Permissions::from_mode(0o644))
                .about("write", path)?;
        }
        Ok(Self { path, file })
    }

    fn holding(path: &'a Path, content: &[u8], readers: Readers) -> Result<Self, FileError> {
        let staged = Self::new(path, readers)?;
        staged.file().write_all(content).about("write", path)?;
        Ok(staged)
    }

    pub fn file(&self) -> &File {
        self.file.as_file()
    }

    /// Moves the file to its destination, durably.
    pub fn commit(self) -> Result<(), FileError> {
        let path = self.path;
        self.finish(|file| file.persist(path))
    }

    fn finish(
        self,
        rename: impl FnOnce(NamedTempFile) -> Result<File, PersistError>,
    ) -> Result<(), FileError> {
        let done = self.file().sync_all().and_then(|()| {
            rename(self.file)?;
            File::open(folder_of(self.path))?.sync_all()
        });
        done.about("write", self.path)
    }
}

fn folder_of(path: &Path) -> &Path {
    let parent = path
        .parent()
        .filter(|parent| !parent.as_os_str().is_empty());
    parent.unwrap_or(Path::new("."))
}

/// Keeps a second daemon out of a folder, until it is dropped or the process ends.
#[derive(Debug)]
pub struct FolderLock {
    _held: File,
}

impl FolderLock {
    pub fn take(folder: &Path) -> Result<Self, FileError> {
        let file = File::open(folder).about("open the folder", folder)?;
        let locked = file.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => io::Error::other("another process is running on it"),
            TryLockError::Error(error) => error,
        });
        locked.about("use the folder", folder)?;
        Ok(Self { _held: file })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_private_and_create_never_overwrites() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("key");
        assert!(create(&path, b"first", Readers::Owner).unwrap());
        assert!(!create(&path, b"second", Readers::Owner).unwrap());
        assert_eq!(read(&path).unwrap().unwrap(), b"first");
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    }

    #[test]
    fn a_folder_has_one_user_at_a_time() {
        let folder = tempfile::tempdir().unwrap();
        let first = FolderLock::take(folder.path()).unwrap();
        assert!(FolderLock::take(folder.path()).is_err());
        drop(first);
        assert!(FolderLock::take(folder.path()).is_ok());
    }
}
