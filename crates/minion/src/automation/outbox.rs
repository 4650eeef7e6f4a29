//! What waits for a master: the returns of scheduled jobs on disk, and the events of beacons in memory.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use brine_os::files::{self, Readers};
use brine_protocol::event::{ScheduledRun, SentEvent, Source, check};
use brine_protocol::files::Ask;
use brine_protocol::{JobId, Map, Timestamp, Value, codec};
use brine_upstream::{FileClient, FileMasters, FilesError};
use tokio::sync::Notify;
use tokio::task::spawn_blocking;

/// Past these, the oldest is dropped.
const MAX_RETURNS: usize = 500;
const MAX_EVENTS: usize = 10_000;

/// With the largest events, this many still fit a message.
const EVENTS_AT_ONCE: usize = 24;

const RETRY_PAUSE: Duration = Duration::from_secs(2);

pub(super) struct Outbox {
    folder: PathBuf,
    events: Mutex<VecDeque<SentEvent>>,
    filled: Notify,
}

impl Outbox {
    pub(super) fn new(folder: PathBuf) -> Self {
        Self {
            folder,
            events: Mutex::default(),
            filled: Notify::new(),
        }
    }

    fn events(&self) -> MutexGuard<'_, VecDeque<SentEvent>> {
        self.events.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// `tag` is what follows `salt/beacon/ID/`.
    pub(super) fn fire(&self, tag: &str, data: Value) {
        let (tag, data) = (
            tag.replace(char::is_control, "?"),
            data.as_object().cloned().unwrap_or_else(Map::new),
        );
        if let Err(cause) = check(&tag, &data) {
            return tracing::warn!("dropped an event of a beacon: {cause}");
        }
        let mut events = self.events();
        events.push_back(SentEvent {
            id: JobId::random(),
            tag,
            data,
            source: Source::Beacon,
        });
        if events.len() == MAX_EVENTS {
            tracing::warn!(
                "{MAX_EVENTS} events of beacons wait for a master; from now on the oldest are dropped"
            );
        } else if events.len() > MAX_EVENTS {
            events.pop_front();
        }
        self.filled.notify_one();
    }

    pub(super) async fn keep(&self, started: Timestamp, run: ScheduledRun) {
        let folder = self.folder.clone();
        let write = spawn_blocking(move || {
            files::private_folder(&folder)?;
            for (_, oldest) in waiting(&folder).iter().rev().skip(MAX_RETURNS - 1) {
                tracing::warn!(
                    "{MAX_RETURNS} returns of scheduled jobs wait for a master, so the oldest is dropped"
                );
                drop(std::fs::remove_file(oldest));
            }
            let path = folder.join(format!("{}-{}", started.micros(), run.id));
            files::replace(
                &path,
                &codec::encode_leveled(&Ask::Scheduled(run.into())),
                Readers::Owner,
            )
        });
        if let Ok(Err(error)) = write.await {
            tracing::error!("cannot keep the return of a scheduled job: {error}");
        }
        self.filled.notify_one();
    }

    pub(super) async fn send_all(&self, masters: &Arc<FileMasters>) -> Infallible {
        let mut client = masters.client(Duration::ZERO);
        loop {
            let events = Vec::from_iter(self.events().iter().take(EVENTS_AT_ONCE).cloned());
            let oldest = waiting(&self.folder).into_iter().next();
            if events.is_empty() && oldest.is_none() {
                self.filled.notified().await;
            }
            if let Some(last) = events.last().map(|event| event.id)
                && send(&mut client, Ask::Events(events)).await
            {
                let mut events = self.events();
                let sent = events
                    .iter()
                    .position(|event| event.id == last)
                    .map_or(0, |place| place + 1);
                events.drain(..sent);
            }
            if let Some((started, path)) = oldest
                && send_return(&mut client, started, &path).await
            {
                drop(std::fs::remove_file(path));
            }
        }
    }
}

/// Each return with the start of its job, oldest first.
fn waiting(folder: &Path) -> Vec<(Timestamp, PathBuf)> {
    let files = std::fs::read_dir(folder).into_iter().flatten().flatten();
    let mut all = Vec::from_iter(files.filter_map(|file| {
        let name = file.file_name();
        let (started, id) = name.to_str()?.split_once('-')?;
        id.parse::<JobId>().ok()?;
        Some((Timestamp::from_micros(started.parse().ok()?), file.path()))
    }));
    all.sort();
    all
}

async fn send_return(client: &mut FileClient, started: Timestamp, path: &Path) -> bool {
    match std::fs::read(path).map(|bytes| codec::decode(&bytes)) {
        Ok(Ok(Ask::Scheduled(mut run))) => {
            run.age = Timestamp::now().since(started).unwrap_or_default();
            send(client, Ask::Scheduled(run)).await
        }
        _ => {
            tracing::error!("cannot read {}; it is set aside", path.display());
            std::fs::rename(path, path.with_extension("unread")).is_err()
        }
    }
}

/// Whether it is not to be sent again.
async fn send(client: &mut FileClient, ask: Ask) -> bool {
    match client.ask_one(&ask).await {
        Ok(_) => true,
        Err(refusal @ FilesError::Refused(_)) => {
            tracing::warn!("dropped an event or a scheduled return: {refusal}");
            true
        }
        Err(_) => {
            tokio::time::sleep(RETRY_PAUSE).await;
            false
        }
    }
}
