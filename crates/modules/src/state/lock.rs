//! Keeps two state runs from overlapping, in one minion or in several processes.

use std::fs::{File, TryLockError};
use std::io::{self, Write};
use std::time::Duration;

use brine_os::files::{self, About};

use super::compile::Stopped;
use crate::job::Job;
use crate::reply::Answer;

const RETRY_EVERY: Duration = Duration::from_millis(100);

/// The system drops the lock with the file, also if the process is killed.
fn open(job: &Job) -> Answer<File> {
    let folder = &job.context.config.daemon.cachedir;
    files::private_folder(folder)?;
    let path = folder.join("state.lock");
    Ok(File::options()
        .read(true)
        .append(true)
        .create(true)
        .open(&path)
        .about("open", &path)?)
}

/// Describes the run that has the lock, or else takes it.
fn try_take(file: &File) -> Answer<Option<String>> {
    match file.try_lock() {
        Ok(()) => Ok(None),
        Err(TryLockError::WouldBlock) => Ok(Some(format!(
            "A state run is under way {}",
            io::read_to_string(file)?
        ))),
        Err(TryLockError::Error(error)) => {
            Err(format!("cannot lock the state run: {error}").into())
        }
    }
}

pub(super) fn holder(job: &Job) -> Answer<Option<String>> {
    try_take(&open(job)?)
}

/// A run that a state starts is part of that state's run, and takes no lock of its own.
pub(super) fn take(job: &Job, waits: bool) -> Result<Option<File>, Stopped> {
    if job.task.is_some() {
        return Ok(None);
    }
    let mut file = open(job)?;
    while let Some(holder) = try_take(&file)? {
        if !waits {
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
    let noted = file
        .set_len(0)
        .and_then(|()| file.write_all(note.as_bytes()));
    noted.map_err(|error| Stopped::Failure(error.into()))?;
    Ok(Some(file))
}
