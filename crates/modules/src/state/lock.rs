//! Keeps two state runs from overlapping, in one minion or in several processes.

use std::fs::{File, TryLockError};
use std::io::{self, Seek, Write};
use std::time::Duration;

use brine_os::files::{self, About};

use super::compile::Stopped;
use crate::job::Job;
use crate::reply::Answer;

const RETRY_EVERY: Duration = Duration::from_millis(100);

/// Holds the lock until it is dropped.
pub(super) struct Lock(File);

impl Drop for Lock {
    /// Closing the file would not do: a child that another job is starting has a copy for a moment.
    fn drop(&mut self) {
        _ = self.0.unlock();
    }
}

/// The system drops the lock with the file, also if the process is killed.
fn open(job: &Job) -> Answer<Lock> {
    let folder = &job.context.config.daemon.cachedir;
    files::private_folder(folder)?;
    let path = folder.join("state.lock");
    Ok(Lock(
        File::options()
            .read(true)
            .append(true)
            .create(true)
            .open(&path)
            .about("open", &path)?,
    ))
}

/// Describes the run that has the lock, or else takes it.
fn try_take(Lock(file): &Lock) -> Answer<Option<String>> {
    let mut file = file;
    match file.try_lock() {
        Ok(()) => Ok(None),
        Err(TryLockError::WouldBlock) => {
            file.rewind()?;
            let note = io::read_to_string(file)?;
            Ok(Some(format!("A state run is under way {note}")))
        }
        Err(TryLockError::Error(error)) => {
            Err(format!("cannot lock the state run: {error}").into())
        }
    }
}

pub(super) fn holder(job: &Job) -> Answer<Option<String>> {
    try_take(&open(job)?)
}

/// A run that a state or its template starts is part of the outer run, and takes no lock of its own.
pub(super) fn take(job: &Job, waits: bool) -> Result<Option<Lock>, Stopped> {
    if job.is_in_run {
        return Ok(None);
    }
    let mut lock = open(job)?;
    // `holder` has the lock for a moment too.
    let mut is_first = true;
    while let Some(holder) = try_take(&lock)? {
        if !std::mem::take(&mut is_first) && !waits {
            return Err(vec![format!("{holder}. Pass queue=True to wait for it.")].into());
        }
        job.pause(RETRY_EVERY)?;
    }
    let jid = job
        .jid
        .map(|jid| format!(" with jid {jid}"))
        .unwrap_or_default();
    let note = format!(
        "as PID {}{jid}, since {:.0}",
        std::process::id(),
        jiff::Timestamp::now()
    );
    let noted = lock
        .0
        .set_len(0)
        .and_then(|()| lock.0.write_all(note.as_bytes()));
    noted.map_err(|error| Stopped::Failure(error.into()))?;
    Ok(Some(lock))
}
