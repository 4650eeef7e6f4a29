//! What both of a master's RocksDB databases need of the host.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use nix::sys::resource::{Resource, getrlimit};

/// How many files one database may keep open.
pub fn open_files() -> i32 {
    let limit = getrlimit(Resource::RLIMIT_NOFILE).map_or(u64::MAX, |(soft, _)| soft);
    (limit / 16).clamp(20, 256) as i32
}

/// Opens the database in `folder`, also if a power cut has left zeros at the end of its log.
///
/// A file's new length can reach the disk before its bytes do. RocksDB passes over a last record
/// that is cut short, which was never acknowledged, but not over one that ends in zeros. So the zeros
/// are cut off, and put back if the damage lies elsewhere.
pub fn open<T, E>(
    folder: &Path,
    open: impl Fn() -> Result<T, E>,
    is_corrupt: impl Fn(&E) -> bool,
) -> Result<T, E> {
    let failure = match open() {
        Err(failure) if is_corrupt(&failure) => failure,
        other => return other,
    };
    let Ok(Some((log, length))) = cut_zeros(folder) else {
        return Err(failure);
    };
    let opened = open();
    match &opened {
        Ok(_) => tracing::warn!(
            "the log in {} ended in a torn write, as after a power cut; that write is dropped",
            folder.display()
        ),
        Err(_) => drop(log.set_len(length)),
    }
    opened
}

/// Returns the newest log and its former length, if that ended in zeros.
fn cut_zeros(folder: &Path) -> io::Result<Option<(File, u64)>> {
    let numbered = fs::read_dir(folder)?.flatten().filter_map(|file| {
        let number: u64 = file
            .file_name()
            .to_str()?
            .strip_suffix(".log")?
            .parse()
            .ok()?;
        (file.metadata().ok()?.len() > 0).then(|| (number, file.path()))
    });
    let Some((_, path)) = numbered.max() else {
        return Ok(None);
    };
    let bytes = fs::read(&path)?;
    let zeros = bytes.iter().rev().take_while(|byte| **byte == 0).count();
    if zeros == 0 {
        return Ok(None);
    }
    let log = File::options().write(true).open(path)?;
    log.set_len((bytes.len() - zeros) as u64)?;
    Ok(Some((log, bytes.len() as u64)))
}
