//! What a minion still has to tell the masters. It outlasts sessions.

use std::collections::BTreeMap;
use std::time::Duration;

use brine_protocol::roster::{Grains, GrainsDigest};
use brine_protocol::session::{BULK_BYTES, MAX_OPEN_JOBS, Up};
use brine_protocol::{CHUNK_BYTES, Chunk, Completion, JobId, Return};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::ChunkFile;
use super::uplink::Subject;

/// The most chunks that are on their way, of all jobs together.
const WINDOW: usize = 4;

/// The first and the longest wait for a completion to be confirmed, before it is sent again.
const RESEND_AFTER: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(30));

/// Says whether a message of so many bytes may go now.
type Admits<'a> = &'a mut dyn FnMut(usize) -> bool;

#[derive(Default)]
pub struct Outbox {
    state: Mutex<State>,
    filled: Notify,
}

#[derive(Default)]
struct State {
    /// The jobs with side effects. One that still runs has `None`.
    open: BTreeMap<JobId, Option<Box<Unconfirmed>>>,
    /// Messages that are sent once. If one is lost, the master sends its job again.
    passing: Vec<Up>,
    /// Large results of read-only jobs. They wait for credit, and are then sent once.
    large: Vec<(JobId, Completion)>,
    grains: Option<(Grains, GrainsDigest)>,
}

struct Unconfirmed {
    completion: Completion,
    timer: Timer,
    /// `Some` until all chunks are stored. The completion is sent only after that.
    chunks: Option<Chunks>,
}

struct Chunks {
    file: Box<dyn ChunkFile>,
    unsent: std::ops::Range<u32>,
    on_their_way: BTreeMap<u32, Timer>,
}

struct Timer {
    due: Duration,
    pause: Duration,
}

impl Timer {
    const NOW: Self = Self {
        due: Duration::ZERO,
        pause: RESEND_AFTER.0,
    };

    /// Whether the timer is due and its message may go. If so, it restarts with a longer pause.
    fn fires(&mut self, now: Duration, bytes: usize, admits: Admits) -> bool {
        let is_due = self.due <= now && admits(bytes);
        if is_due {
            (self.due, self.pause) = (now + self.pause, RESEND_AFTER.1.min(self.pause * 2));
        }
        is_due
    }
}

impl Unconfirmed {
    /// Adds what is due to `due`, and takes new chunks out of `window`.
    fn take_due(
        &mut self,
        job: JobId,
        now: Duration,
        window: &mut usize,
        admits: Admits,
        due: &mut Vec<Up>,
    ) -> std::io::Result<()> {
        self.chunks
            .take_if(|chunks| chunks.unsent.is_empty() && chunks.on_their_way.is_empty());
        let Some(chunks) = &mut self.chunks else {
            due.extend(
                self.timer
                    .fires(now, self.completion.size(), admits)
                    .then(|| Up::Completed(job, self.completion.clone())),
            );
            return Ok(());
        };
        for index in chunks.unsent.by_ref().take(*window) {
            chunks.on_their_way.insert(index, Timer::NOW);
            *window -= 1;
        }
        for (&index, timer) in &mut chunks.on_their_way {
            if timer.fires(now, CHUNK_BYTES, admits) {
                let bytes = chunks.file.read_chunk(index)?;
                due.push(Up::Chunk(job, Chunk { index, bytes }));
            }
        }
        Ok(())
    }

    fn timers(&mut self) -> Vec<&mut Timer> {
        match &mut self.chunks {
            Some(chunks) => chunks.on_their_way.values_mut().collect(),
            None => vec![&mut self.timer],
        }
    }
}

impl Outbox {
    /// Tells the master that the job has arrived, without changing what is known of it.
    pub fn acknowledge(&self, job: JobId) {
        self.pass(Up::Started(job));
    }

    /// Reports the job as running, until it completes. Returns false if too many are open.
    pub fn start(&self, job: JobId) -> bool {
        let mut state = self.state.lock();
        let is_within_limit = state.open.len() < MAX_OPEN_JOBS;
        if is_within_limit {
            state.open.insert(job, None);
            drop(state);
            self.acknowledge(job);
        }
        is_within_limit
    }

    /// Sends the completion, to one master after another if need be, until it is stored.
    /// `chunks` holds those of a large return.
    pub fn complete(&self, job: JobId, completion: Completion, chunks: Option<Box<dyn ChunkFile>>) {
        let count = match &completion {
            Completion::Returned(returned) => returned.chunks(),
            Completion::Interrupted => 0,
        };
        let chunks = chunks.map(|file| Chunks {
            file,
            unsent: 0..count,
            on_their_way: BTreeMap::new(),
        });
        let unconfirmed = Unconfirmed {
            completion,
            timer: Timer::NOW,
            chunks,
        };
        self.state
            .lock()
            .open
            .insert(job, Some(Box::new(unconfirmed)));
        self.filled.notify_one();
    }

    /// Sends the completion of a job that may simply be run again.
    pub fn complete_once(&self, job: JobId, completion: Completion) {
        if completion.size() <= BULK_BYTES {
            return self.pass(Up::Completed(job, completion));
        }
        let mut state = self.state.lock();
        if state.large.len() < MAX_OPEN_JOBS && state.large.iter().all(|(held, _)| *held != job) {
            state.large.push((job, completion));
        }
        drop(state);
        self.acknowledge(job);
    }

    /// From now on, heartbeats name these grains. A change is sent at once.
    pub fn set_grains(&self, grains: Grains) {
        let digest = grains.digest();
        let before = self.state.lock().grains.replace((grains, digest));
        if before.is_some_and(|(_, before)| before != digest) {
            self.send_grains();
        }
    }

    pub(super) fn grains_digest(&self) -> Option<GrainsDigest> {
        self.state.lock().grains.as_ref().map(|(_, digest)| *digest)
    }

    pub(super) fn send_grains(&self) {
        let mut state = self.state.lock();
        state
            .passing
            .retain(|message| !matches!(message, Up::Grains(_)));
        if let Some((grains, _)) = state.grains.clone() {
            drop(state);
            self.pass(Up::Grains(grains));
        }
    }

    pub(super) fn confirm_chunk(&self, job: JobId, index: u32) {
        if let Some(Some(unconfirmed)) = self.state.lock().open.get_mut(&job)
            && let Some(chunks) = &mut unconfirmed.chunks
        {
            chunks.on_their_way.remove(&index);
        }
    }

    /// A paced message has reached the master. The wait for its confirmation begins only now.
    pub(super) fn arrived(&self, subject: Subject, now: Duration) {
        let (Subject::Completion(job) | Subject::Chunk(job, _)) = subject else {
            return;
        };
        let mut state = self.state.lock();
        let Some(Some(unconfirmed)) = state.open.get_mut(&job) else {
            return;
        };
        let timer = match (subject, &mut unconfirmed.chunks) {
            (Subject::Chunk(_, index), Some(chunks)) => chunks.on_their_way.get_mut(&index),
            (Subject::Completion(_), None) => Some(&mut unconfirmed.timer),
            _ => None,
        };
        if let Some(timer) = timer {
            timer.due = now + timer.pause;
        }
    }

    fn pass(&self, message: Up) {
        let mut state = self.state.lock();
        if state.passing.len() < MAX_OPEN_JOBS {
            state.passing.push(message);
        }
        self.filled.notify_one();
    }

    /// Drops a completion that the masters have stored. Returns false if there was none.
    pub(super) fn confirm(&self, job: JobId) -> bool {
        let mut state = self.state.lock();
        matches!(state.open.get(&job), Some(Some(_))) && state.open.remove(&job).is_some()
    }

    pub(super) fn open_jobs(&self) -> Vec<JobId> {
        let state = self.state.lock();
        let waiting = state.large.iter().map(|(job, _)| job);
        state.open.keys().chain(waiting).copied().collect()
    }

    /// Makes everything due at once, for a new master.
    pub(super) fn start_over(&self) {
        for unconfirmed in self.state.lock().open.values_mut().flatten() {
            unconfirmed
                .timers()
                .into_iter()
                .for_each(|timer| *timer = Timer::NOW);
        }
    }

    /// Adds what to send now to `due`, and returns when to ask again at the latest.
    pub(super) fn take_due(&self, now: Duration, admits: Admits, due: &mut Vec<Up>) -> Duration {
        let mut state = self.state.lock();
        let mut next = Duration::MAX;
        due.extend(std::mem::take(&mut state.passing));
        let large = state
            .large
            .extract_if(.., |(_, completion)| admits(completion.size()));
        due.extend(large.map(|(job, completion)| Up::Completed(job, completion)));
        let chunks = state
            .open
            .values()
            .flatten()
            .filter_map(|unconfirmed| unconfirmed.chunks.as_ref());
        let mut window =
            WINDOW.saturating_sub(chunks.map(|chunks| chunks.on_their_way.len()).sum());
        for (job, unconfirmed) in &mut state.open {
            let Some(unconfirmed) = unconfirmed else {
                continue;
            };
            if let Err(error) = unconfirmed.take_due(*job, now, &mut window, admits, due) {
                let failure = Return::failure(
                    &format!("the job ran, and its result cannot be read back: {error}"),
                    1,
                );
                **unconfirmed = Unconfirmed {
                    completion: Completion::Returned(failure),
                    timer: Timer::NOW,
                    chunks: None,
                };
                next = now;
            }
            // An overdue timer waits for credit, whose arrival leads to another call anyway.
            next = unconfirmed
                .timers()
                .iter()
                .map(|timer| timer.due)
                .filter(|due| now < *due)
                .fold(next, Duration::min);
        }
        next
    }

    /// Waits until there is something new to send.
    pub async fn filled(&self) {
        self.filled.notified().await;
    }
}

#[cfg(test)]
mod tests;
