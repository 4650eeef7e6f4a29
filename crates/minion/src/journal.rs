//! One file for each job with side effects. It is what makes a job start at most once.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use brine_os::files::{self, About, FileError, Readers};
use brine_protocol::codec::{self, DecodeError};
use brine_protocol::operator::MAX_TTL;
use brine_protocol::{Completion, JobId};
use nix::sys::memfd::{MFdFlags, memfd_create};
use serde::{Deserialize, Serialize};

/// Names are permanent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct JournalEntry {
    /// For how long after this was written the job could still be sent again. A span and not a
    /// time, because no clock can be trusted across a reboot.
    pub(crate) live_for: Duration,
    pub(crate) stage: Stage,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Stage {
    Started,
    Completed(Completion),
    Delivered,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum JournalError {
    #[error(transparent)]
    File(#[from] FileError),
    #[error("cannot read the job record {}", .0.display())]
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
        Ok(Self {
            folder: Some(folder),
        })
    }

    pub(crate) fn read_all(&self) -> Result<Vec<(JobId, JournalEntry)>, JournalError> {
        let mut notes = Vec::new();
        let Some(folder) = &self.folder else {
            return Ok(notes);
        };
        for file in fs::read_dir(folder).about("list", folder)? {
            let file = file.about("list", folder)?;
            let (name, path) = (file.file_name().to_string_lossy().into_owned(), file.path());
            if name.starts_with(files::UNFINISHED_PREFIX) {
                fs::remove_file(&path).about("remove", &path)?;
            }
            let Ok(job) = name.parse() else { continue };
            let note = match codec::decode(&fs::read(&path).about("read", &path)?) {
                Ok(note) => note,
                Err(newer @ DecodeError::Version(_)) => {
                    return Err(JournalError::Newer(path, newer));
                }
                // Its name alone shows that the job may have started.
                Err(damage) => {
                    tracing::warn!(
                        "{} is damaged, and its job counts as interrupted: {damage}",
                        path.display()
                    );
                    JournalEntry {
                        live_for: MAX_TTL,
                        stage: Stage::Started,
                    }
                }
            };
            notes.push((job, note));
        }
        Ok(notes)
    }

    /// The note survives a power cut once this returns.
    pub(crate) async fn write(&self, job: JobId, note: &JournalEntry) -> anyhow::Result<()> {
        let Some(folder) = &self.folder else {
            return Ok(());
        };
        let (path, bytes) = (folder.join(job.to_string()), codec::encode(note));
        Ok(
            tokio::task::spawn_blocking(move || files::replace(&path, &bytes, Readers::Owner))
                .await??,
        )
    }

    /// Keeps the chunks of a large return, so that they take no memory while they wait.
    pub(crate) async fn write_chunks(&self, job: JobId, chunks: Vec<u8>) -> anyhow::Result<File> {
        let Some(path) = self.chunks_path(job) else {
            let mut memory = File::from(memfd_create("chunks", MFdFlags::MFD_CLOEXEC)?);
            memory.write_all(&chunks)?;
            return Ok(memory);
        };
        let written = path.clone();
        tokio::task::spawn_blocking(move || files::replace(&written, &chunks, Readers::Owner))
            .await??;
        Ok(File::open(&path).about("read", &path)?)
    }

    pub(crate) fn open_chunks(&self, job: JobId) -> Option<File> {
        File::open(self.chunks_path(job)?).ok()
    }

    pub(crate) fn forget_chunks(&self, job: JobId) -> Result<(), FileError> {
        self.chunks_path(job).as_deref().map_or(Ok(()), remove)
    }

    pub(crate) fn forget(&self, job: JobId) -> Result<(), FileError> {
        self.forget_chunks(job)?;
        (self.folder.as_ref()).map_or(Ok(()), |folder| remove(&folder.join(job.to_string())))
    }

    fn chunks_path(&self, job: JobId) -> Option<PathBuf> {
        Some(self.folder.as_ref()?.join(format!("{job}.chunks")))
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
    use super::*;

    #[tokio::test]
    async fn a_damaged_note_still_stops_a_second_start_and_a_newer_one_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        let (journal, job) = (
            Journal::open(folder.path().into()).unwrap(),
            JobId::random(),
        );
        let note = JournalEntry {
            live_for: Duration::from_secs(5),
            stage: Stage::Delivered,
        };
        journal.write(job, &note).await.unwrap();
        assert_eq!(journal.read_all().unwrap(), [(job, note)]);

        let path = folder.path().join(job.to_string());
        fs::write(&path, [0; 10]).unwrap();
        assert_eq!(journal.read_all().unwrap()[0].1.stage, Stage::Started);
        fs::write(&path, [brine_protocol::Level::HIGHEST.0 + 1]).unwrap();
        assert!(matches!(journal.read_all(), Err(JournalError::Newer(..))));
    }
}
