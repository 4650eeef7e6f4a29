//! A disk that forgets, in a power cut, what was appended to a file and never synced.
//!
//! When it cannot tell whether bytes were synced it keeps them, so it never blames a correct program.

mod syncs;

use std::collections::HashMap;
use std::fs::{self, File, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use anyhow::Context;
use parking_lot::Mutex;

use self::syncs::Syncs;

/// How long a sync waits before it counts, so that a cut can fall between a write and its sync.
const SYNC: Duration = Duration::from_millis(2);
const SLOW_SYNC: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub(crate) struct Disk {
    folders: Vec<PathBuf>,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    /// By device and inode, which a rename keeps. A reused inode only makes more count as synced.
    synced: HashMap<(u64, u64), u64>,
    /// A process has used a way to sync that does not say which bytes it covers.
    is_opaque: bool,
    ignores_syncs: bool,
    is_slow: bool,
}

impl State {
    fn keep(&mut self, file: &Metadata) {
        self.synced.insert((file.dev(), file.ino()), file.len());
    }
}

impl Disk {
    /// For folders that hold no files yet.
    pub(crate) fn new(folders: Vec<PathBuf>) -> Self {
        Self {
            folders,
            state: Arc::default(),
        }
    }

    /// Runs `start`, and from then on sees each sync of the processes that it starts.
    pub(crate) fn watch<T: Send>(&self, start: impl FnOnce() -> T + Send) -> anyhow::Result<T> {
        let (syncs, started) = Syncs::of(start).context(
            "cannot watch for syncs; a power cut needs seccomp's user notifications, of Linux 5.8",
        )?;
        let state = self.state.clone();
        thread::spawn(move || {
            while let Some(call) = syncs.next() {
                let is_slow = state.lock().is_slow;
                thread::sleep(if is_slow { SLOW_SYNC } else { SYNC });
                // Hold the lock, so that no power cut falls between a sync and its record.
                let mut state = state.lock();
                match (syncs.go_ahead(&call), &call.file) {
                    (true, Some(file)) if !state.ignores_syncs => state.keep(file),
                    (true, None) => state.is_opaque = true,
                    _ => {}
                }
            }
        });
        Ok(started)
    }

    pub(crate) fn set_slow(&self, is_slow: bool) {
        self.state.lock().is_slow = is_slow;
    }

    /// From now on, it is as if the programs had left out every sync.
    pub(crate) fn ignore_syncs(&self) {
        self.state.lock().ignores_syncs = true;
    }

    /// Call it once the processes are dead. Of each file's unsynced end, `survivors` says how many
    /// bytes reached the disk all the same. Returns how many were lost.
    pub(crate) fn cut_power(&self, mut survivors: impl FnMut(u64) -> u64) -> anyhow::Result<u64> {
        let (mut state, mut lost) = (self.state.lock(), 0);
        anyhow::ensure!(
            !state.is_opaque,
            "cannot simulate a power cut: a daemon syncs in another way than fsync or fdatasync"
        );
        for (path, found) in self.folders.iter().flat_map(|folder| files(folder)) {
            let synced = state.synced.get(&(found.dev(), found.ino()));
            let unsynced = found.len().saturating_sub(synced.copied().unwrap_or(0));
            let loss = unsynced.saturating_sub(survivors(unsynced));
            let file = File::options().write(true).open(&path).and_then(|file| {
                file.set_len(found.len() - loss)?;
                file.metadata()
            });
            state.keep(&file.with_context(|| format!("cannot shorten {}", path.display()))?);
            lost += loss;
        }
        Ok(lost)
    }
}

fn files(folder: &Path) -> Vec<(PathBuf, Metadata)> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let within = |entry: fs::DirEntry| match entry.metadata() {
        Ok(found) if found.is_dir() => files(&entry.path()),
        Ok(found) if found.is_file() => vec![(entry.path(), found)],
        _ => Vec::new(),
    };
    entries.flat_map(within).collect()
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    fn after(script: &str) -> (tempfile::TempDir, Disk) {
        let folder = tempfile::tempdir().unwrap();
        let disk = Disk::new(vec![folder.path().into()]);
        let mut shell = Command::new("sh");
        shell.args(["-ec", script]).current_dir(&folder);
        let child = disk.watch(|| shell.spawn()).unwrap();
        assert!(child.unwrap().wait().unwrap().success());
        (folder, disk)
    }

    #[test]
    fn a_power_cut_takes_exactly_what_was_not_synced() {
        let (folder, disk) = after(
            "printf kept > log; sync log; printf lost >> log
             printf kept > staged; sync --data staged; mv staged renamed
             mkdir deep; printf lost > deep/forgotten; sync deep",
        );
        assert_eq!(disk.cut_power(|_| 0).unwrap(), 8);
        let read = |name| fs::read_to_string(folder.path().join(name)).unwrap();
        assert_eq!(
            ["log", "renamed", "deep/forgotten"].map(read),
            ["kept", "kept", ""]
        );
    }

    #[test]
    fn a_torn_end_that_survived_one_cut_survives_the_next() {
        let (folder, disk) = after("printf torn > log");
        assert_eq!(disk.cut_power(|unsynced| unsynced / 2).unwrap(), 2);
        assert_eq!(disk.cut_power(|_| 0).unwrap(), 0);
        assert_eq!(fs::read(folder.path().join("log")).unwrap(), b"to");
    }

    #[test]
    fn nothing_is_discarded_after_a_sync_that_cannot_be_followed() {
        let (folder, disk) = after("printf kept | dd of=log oflag=dsync status=none");
        assert!(disk.cut_power(|_| 0).is_err());
        assert_eq!(fs::read(folder.path().join("log")).unwrap(), b"kept");
    }
}
