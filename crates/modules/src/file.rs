//! Files and folders.

mod content;
mod find;
mod hash;
mod lines;
mod names;
mod owner;
mod paths;
mod replace;
mod tree;

use std::fs::{self, File, Metadata, OpenOptions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::{self, Path, PathBuf};

use brine_os::files::About;
use brine_protocol::Value;
use nix::libc::{O_NOCTTY, O_NONBLOCK};
use nix::unistd::AccessFlags;
use serde_json::json;

pub(crate) use self::content::read_whole;
pub(crate) use self::hash::{Algorithm, Digest};
pub(crate) use self::owner::{Owner, change_mode};
pub(crate) use self::replace::{Substitution, Suffix};
pub(crate) use self::tree::{copy_file, copy_tree, make_folders, remove_any, replace_with_link};
use crate::arguments::{Mode, Parameter};
use crate::function::{Module, functions};
use crate::job::Job;
use crate::reply::{Answer, invalid};
use crate::signature::Reading;

pub(crate) const MODULE: Module = Module {
    name: "file",
    doc: "Files and folders. A path may start with `~` or `~user`. A function that changes something\n\
          takes only absolute paths. A mode's digits are octal, with or without a leading zero.\n\n\
          Functions that edit a file write into it, so its owner, mode, links and labels stay. `file.copy`\n\
          replaces its destination in one step.",
    functions: &[
        FUNCTIONS,
        content::FUNCTIONS,
        find::FUNCTIONS,
        hash::FUNCTIONS,
        owner::FUNCTIONS,
        replace::FUNCTIONS,
        tree::FUNCTIONS,
    ],
    added: &[lines::FUNCTIONS, names::FUNCTIONS],
};

/// A path that has to be absolute. It is checked late, as Salt's message for it is no usage error.
pub(crate) struct Absolute(PathBuf);

impl Absolute {
    pub(crate) fn checked(self) -> Answer<PathBuf> {
        if !self.0.is_absolute() {
            return Err(invalid(format!(
                "File path must be absolute: {}",
                self.0.display()
            )));
        }
        Ok(self.0)
    }
}

impl Parameter for Absolute {
    const EXPECTED: &'static str = "an absolute path";
    const READING: Reading = Reading::Text;

    fn from_value(value: Value) -> Option<Self> {
        PathBuf::from_value(value).map(Self)
    }
}

functions!(
    /// Returns whether the path leads to a regular file.
    #[read_only]
    fn file_exists(path: PathBuf) -> Answer<bool> {
        Ok(path.is_file())
    }

    /// Returns whether the path leads to a folder.
    #[read_only]
    fn directory_exists(path: PathBuf) -> Answer<bool> {
        Ok(path.is_dir())
    }

    /// Returns whether the path is a symbolic link.
    #[read_only]
    fn is_link(path: PathBuf) -> Answer<bool> {
        Ok(path.is_symlink())
    }

    /// Returns whether the path exists (`f`), or the minion may read, write or run it (`r`, `w`, `x`).
    #[read_only]
    fn access(path: Absolute, mode: String) -> Answer<bool> {
        let flags = match mode.as_str() {
            "f" => AccessFlags::F_OK,
            "r" => AccessFlags::R_OK,
            "w" => AccessFlags::W_OK,
            "x" => AccessFlags::X_OK,
            _ => return Err(invalid("mode must be f, r, w or x")),
        };
        Ok(nix::unistd::access(&path.checked()?, flags).is_ok())
    }

    /// Returns `type`, `size`, `mode`, `user`, `group`, `uid`, `gid`, `inode`, `atime`, `mtime`,
    /// `ctime` and `target`, and with a `hash_type` also `sum`.
    fn stats(
        job: Job,
        path: PathBuf,
        hash_type: Option<Algorithm>,
        #[default("True")] follow_symlinks: bool,
    ) -> Answer<Value> {
        let found = inspect(&path, follow_symlinks)?;
        let real = follow_symlinks
            .then(|| paths::destination(&path).ok())
            .flatten();
        let target = real.map_or_else(|| path::absolute(&path), Ok)?;
        let time = |seconds: i64, nanos: i64| seconds as f64 + nanos as f64 / 1e9;
        let mut stats = json!({
            "inode": found.ino(), "uid": found.uid(), "gid": found.gid(),
            "user": owner::user_name(&found), "group": owner::group_name(&found),
            "atime": time(found.atime(), found.atime_nsec()),
            "mtime": time(found.mtime(), found.mtime_nsec()),
            "ctime": time(found.ctime(), found.ctime_nsec()),
            "size": found.len(), "mode": Mode(found.mode()).to_string(), "type": kind(&found),
            "target": target.to_string_lossy(),
        });
        if let Some(algorithm) = hash_type {
            stats["sum"] = algorithm.of_path(&job, &path)?.into();
        }
        Ok(stats)
    }

    /// Returns `.`, `..` and the names in a folder, sorted.
    fn readdir(path: Absolute) -> Answer<Vec<String>> {
        let path = path.checked()?;
        let mut names = vec![".".to_owned(), "..".to_owned()];
        for entry in fs::read_dir(&path).about("list", &path)? {
            names.push(
                entry
                    .about("list", &path)?
                    .file_name()
                    .to_string_lossy()
                    .into_owned(),
            );
        }
        names[2..].sort();
        Ok(names)
    }

    /// Returns where a symbolic link points; with `canonicalize`, where it finally leads.
    #[read_only]
    fn readlink(path: Absolute, canonicalize: bool) -> Answer<String> {
        let path = path.checked()?;
        if !path.is_symlink() {
            return Err(invalid(format!(
                "A valid link was not specified: {}",
                path.display()
            )));
        }
        let target = if canonicalize {
            paths::destination(&path)?
        } else {
            fs::read_link(&path).about("follow", &path)?
        };
        Ok(target.to_string_lossy().into_owned())
    }
);

/// A link that leads nowhere is described itself.
fn inspect(path: &Path, follow_symlinks: bool) -> Answer<Metadata> {
    let followed = follow_symlinks.then(|| path.metadata().ok()).flatten();
    match followed.map_or_else(|| path.symlink_metadata(), Ok) {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            Err(format!("Path not found: {}", path.display()).into())
        }
        found => Ok(found.about("inspect", path)?),
    }
}

fn kind(found: &Metadata) -> &'static str {
    match found.file_type() {
        kind if kind.is_dir() => "dir",
        kind if kind.is_symlink() => "link",
        kind if kind.is_char_device() => "char",
        kind if kind.is_block_device() => "block",
        kind if kind.is_fifo() => "pipe",
        kind if kind.is_socket() => "socket",
        _ => "file",
    }
}

/// Opens only a regular file: a pipe or a device could hold a thread for ever.
fn open(path: &Path, options: &mut OpenOptions) -> io::Result<File> {
    let file = options.custom_flags(O_NONBLOCK | O_NOCTTY).open(path)?;
    if !file.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    Ok(file)
}

pub(crate) fn open_to_read(path: &Path) -> Answer<File> {
    Ok(open(path, File::options().read(true)).about("read", path)?)
}

/// Reads a file piece by piece, until its end or the job's.
pub(crate) fn each_piece(
    job: &Job,
    mut file: impl io::Read,
    mut take: impl FnMut(&[u8]) -> io::Result<()>,
) -> io::Result<()> {
    let mut buffer = vec![0; 256 << 10];
    loop {
        job.check().map_err(io::Error::other)?;
        match file.read(&mut buffer)? {
            0 => return Ok(()),
            length => take(&buffer[..length])?,
        }
    }
}
