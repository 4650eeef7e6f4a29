//! One file for each job with side effects. It is what makes a job start at most once.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use brine_delivery::minion::{ChunkFile, JournalEntry, Stage};
use brine_os::files::{self, About, FileError, Readers};
use brine_os::log::Chain;
use brine_protocol::codec::{self, DecodeError};
use brine_protocol::{CHUNK_BYTES, JobId};
use nix::sys::memfd::{MFdFlags, memfd_create};

/// How many empty files are kept for a disk that has no room for another.
const SPARES: usize = 16;

#[derive(Debug, thiserror::Error)]
pub(crate) enum JournalError {
    #[error(transparent)]
    File(#[from] FileError),
    #[error("cannot read the job record {}, which needs a later release of this minion", .0.display())]
    Newer(PathBuf, #[source] DecodeError),
}

#[derive(Clone)]
pub(crate) struct Journal {
    /// `None` for a minion without a disk, whose runner alone remembers its jobs.
    folder: Option<PathBuf>,
}

impl Journal {
    pub(crate) const DISKLESS: Self = Self { folder: None };

    pub(crate) fn open(folder: PathBuf) -> Result<Self, FileError> {
        files::writable_folder(&folder)?;
        files::closed_folder(&folder)?;
        make_spares(&folder);
        Ok(Self {
            folder: Some(folder),
        })
    }

    pub(crate) fn read_all(&self) -> Result<Vec<(JobId, JournalEntry)>, JournalError> {
        let mut entries = Vec::new();
        let Some(folder) = &self.folder else {
            return Ok(entries);
        };
        for file in fs::read_dir(folder).about("list", folder)? {
            let file = file.about("list", folder)?;
            let (name, path) = (file.file_name().to_string_lossy().into_owned(), file.path());
            if name.starts_with(files::UNFINISHED_PREFIX) {
                fs::remove_file(&path).about("remove", &path)?;
            }
            let Ok(job) = name.parse() else { continue };
            let entry = match codec::decode(&fs::read(&path).about("read", &path)?) {
                Ok(entry) => entry,
                // See `mark_started`.
                Err(DecodeError::Empty) => JournalEntry::DAMAGED,
                Err(newer) if newer.is_newer() => {
                    return Err(JournalError::Newer(path, newer));
                }
                Err(damage) => {
                    tracing::warn!(
                        "{} is damaged, and its job counts as interrupted: {damage}",
                        path.display()
                    );
                    JournalEntry::DAMAGED
                }
            };
            entries.push((job, entry));
        }
        Ok(entries)
    }

    /// The entry survives a power cut once this returns.
    pub(crate) async fn write(&self, job: JobId, entry: &JournalEntry) -> anyhow::Result<()> {
        let Some(folder) = self.folder.clone() else {
            return Ok(());
        };
        let (path, bytes) = (folder.join(job.to_string()), codec::encode_leveled(entry));
        let is_start = entry.stage == Stage::Started;
        let write = move || match files::replace(&path, &bytes, Readers::Owner) {
            Err(error) if is_start && mark_started(&folder, &path).is_ok() => {
                tracing::warn!("{}; an empty file marks the job as started", Chain(&error));
                Ok(())
            }
            outcome => outcome,
        };
        Ok(tokio::task::spawn_blocking(write).await??)
    }

    /// Keeps the chunks of a large return on disk, so that they take no memory while they wait. If
    /// the disk is full, they stay in memory.
    pub(crate) async fn write_chunks(&self, job: JobId, chunks: Vec<u8>) -> anyhow::Result<Chunks> {
        let path = self.chunks_path(job);
        let write = move || {
            if let Some(path) = path {
                match files::replace(&path, &chunks, Readers::Owner) {
                    Ok(()) => return Ok(Chunks(File::open(&path).about("read", &path)?)),
                    Err(error) => tracing::warn!("{}; the result stays in memory", Chain(&error)),
                }
            }
            let mut memory = File::from(memfd_create("chunks", MFdFlags::MFD_CLOEXEC)?);
            memory.write_all(&chunks)?;
            Ok(Chunks(memory))
        };
        tokio::task::spawn_blocking(write).await?
    }

    pub(crate) fn open_chunks(&self, job: JobId) -> Option<Chunks> {
        File::open(self.chunks_path(job)?).ok().map(Chunks)
    }

    pub(crate) fn forget_chunks(&self, job: JobId) -> Result<(), FileError> {
        self.chunks_path(job).as_deref().map_or(Ok(()), remove)
    }

    pub(crate) fn forget(&self, job: JobId) -> Result<(), FileError> {
        self.forget_chunks(job)?;
        let Some(folder) = &self.folder else {
            return Ok(());
        };
        let removed = remove(&folder.join(job.to_string()));
        make_spares(folder);
        removed
    }

    fn chunks_path(&self, job: JobId) -> Option<PathBuf> {
        Some(self.folder.as_ref()?.join(format!("{job}.chunks")))
    }
}

/// Their names are as long as a job's, so that a folder which cannot grow has room for that.
fn spares(folder: &Path) -> impl Iterator<Item = PathBuf> {
    (0..SPARES).map(move |number| folder.join(format!(".spare-{number:025}")))
}

fn create_empty(path: &Path) -> std::io::Result<File> {
    File::options()
        .write(true)
        .create_new(true)
        .mode(0o600)
        .open(path)
}

fn make_spares(folder: &Path) {
    // Most exist already, and a full disk must not stop the minion.
    spares(folder).for_each(|path| drop(create_empty(&path)));
}

/// Records a start on a full disk, so that the minion can still be told to make room. An empty file
/// takes no block, and a spare one no new inode. Every release reads it as a job that has started.
fn mark_started(folder: &Path, path: &Path) -> std::io::Result<()> {
    if let Err(error) = create_empty(path) {
        spares(folder)
            .find(|spare| fs::rename(spare, path).is_ok())
            .ok_or(error)?;
    }
    File::open(path)?.sync_all()?;
    File::open(folder)?.sync_all()
}

pub(crate) struct Chunks(File);

impl ChunkFile for Chunks {
    fn read_chunk(&self, index: u32) -> std::io::Result<Vec<u8>> {
        let mut bytes = vec![0; CHUNK_BYTES];
        let offset = u64::from(index) * CHUNK_BYTES as u64;
        self.0.read_exact_at(&mut bytes, offset)?;
        Ok(bytes)
    }
}

fn remove(path: &Path) -> Result<(), FileError> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(()),
        other => other.about("remove", path),
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;
    use std::time::Duration;

    use brine_delivery::minion::Stage;

    use super::*;

    #[tokio::test]
    async fn a_damaged_entry_still_stops_a_second_start_and_a_newer_one_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        let (journal, job) = (
            Journal::open(folder.path().into()).unwrap(),
            JobId::random(),
        );
        let entry = JournalEntry {
            live_for: Duration::from_secs(5),
            stage: Stage::Delivered,
        };
        journal.write(job, &entry).await.unwrap();
        assert_eq!(journal.read_all().unwrap(), [(job, entry)]);

        let path = folder.path().join(job.to_string());
        fs::write(&path, [0; 10]).unwrap();
        assert_eq!(journal.read_all().unwrap()[0].1.stage, Stage::Started);
        let later_format = vec![brine_protocol::Level::HIGHEST.0 + 1];
        let later_stage = codec::encode(&BTreeMap::from([("stage", "Cancelled")]));
        for newer in [later_format, later_stage] {
            fs::write(&path, newer).unwrap();
            assert!(matches!(journal.read_all(), Err(JournalError::Newer(..))));
        }
    }
}
