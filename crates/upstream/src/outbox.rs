//! What a minion still has to tell the masters. It outlasts sessions.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use brine_protocol::roster::{Grains, GrainsDigest};
use brine_protocol::session::{BULK_BYTES, MAX_OPEN_JOBS, Up};
use brine_protocol::{CHUNK_BYTES, Chunk, Completion, JobId, Return};
use parking_lot::Mutex;
use tokio::sync::Notify;

/// The most chunks that are on their way, of all jobs together. A heartbeat waits behind them.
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
    open: HashMap<JobId, Option<Unconfirmed>>,
    /// Sent once. If one is lost, the master sends its job again.
    passing: Vec<Up>,
    /// The same, and waiting for room.
    large: Vec<(JobId, Completion)>,
    grains: Option<(Grains, GrainsDigest)>,
}

struct Unconfirmed {
    completion: Completion,
    timer: Timer,
    /// Until all chunks are stored. The completion waits for that.
    chunks: Option<Chunks>,
}

struct Chunks {
    file: File,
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

    /// Whether it is due, and its message may go. If so it starts again, for longer.
    fn rings(&mut self, now: Duration, bytes: usize, admits: Admits) -> bool {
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
                    .rings(now, self.completion.size(), admits)
                    .then(|| Up::Completed(job, self.completion.clone())),
            );
            return Ok(());
        };
        for index in chunks.unsent.by_ref().take(*window) {
            chunks.on_their_way.insert(index, Timer::NOW);
            *window -= 1;
        }
        for (&index, timer) in &mut chunks.on_their_way {
            if timer.rings(now, CHUNK_BYTES, admits) {
                let mut bytes = vec![0; CHUNK_BYTES];
                chunks
                    .file
                    .read_exact_at(&mut bytes, u64::from(index) * CHUNK_BYTES as u64)?;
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
        let has_room = state.open.len() < MAX_OPEN_JOBS;
        if has_room {
            state.open.insert(job, None);
            drop(state);
            self.acknowledge(job);
        }
        has_room
    }

    /// Sends the completion, to one master after another if need be, until it is stored.
    /// `chunks` holds those of a large return.
    pub fn complete(&self, job: JobId, completion: Completion, chunks: Option<File>) {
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
        self.state.lock().open.insert(job, Some(unconfirmed));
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

    pub(crate) fn grains_digest(&self) -> Option<GrainsDigest> {
        self.state.lock().grains.as_ref().map(|(_, digest)| *digest)
    }

    pub(crate) fn send_grains(&self) {
        let mut state = self.state.lock();
        state
            .passing
            .retain(|message| !matches!(message, Up::Grains(_)));
        if let Some((grains, _)) = state.grains.clone() {
            drop(state);
            self.pass(Up::Grains(grains));
        }
    }

    pub(crate) fn confirm_chunk(&self, job: JobId, index: u32) {
        if let Some(Some(Unconfirmed {
            chunks: Some(chunks),
            ..
        })) = self.state.lock().open.get_mut(&job)
        {
            chunks.on_their_way.remove(&index);
        }
    }

    fn pass(&self, message: Up) {
        let mut state = self.state.lock();
        if state.passing.len() < MAX_OPEN_JOBS {
            state.passing.push(message);
        }
        self.filled.notify_one();
    }

    /// Whether this was news.
    pub(crate) fn confirm(&self, job: JobId) -> bool {
        let mut state = self.state.lock();
        matches!(state.open.get(&job), Some(Some(_))) && state.open.remove(&job).is_some()
    }

    pub(crate) fn open_jobs(&self) -> Vec<JobId> {
        let state = self.state.lock();
        let waiting = state.large.iter().map(|(job, _)| job);
        state.open.keys().chain(waiting).copied().collect()
    }

    /// A new master has heard nothing yet.
    pub(crate) fn start_over(&self) {
        for unconfirmed in self.state.lock().open.values_mut().flatten() {
            unconfirmed
                .timers()
                .into_iter()
                .for_each(|timer| *timer = Timer::NOW);
        }
    }

    /// What to send now, and when to ask again at the latest.
    pub(crate) fn take_due(&self, now: Duration, admits: Admits) -> (Vec<Up>, Duration) {
        let mut state = self.state.lock();
        let (mut due, mut next) = (std::mem::take(&mut state.passing), Duration::MAX);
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
            if let Err(error) = unconfirmed.take_due(*job, now, &mut window, admits, &mut due) {
                let failure = Return::failure(
                    &format!("the job ran, and its result cannot be read back: {error}"),
                    1,
                );
                *unconfirmed = Unconfirmed {
                    completion: Completion::Returned(failure),
                    timer: Timer::NOW,
                    chunks: None,
                };
                next = now;
            }
            // One that is overdue waits for room, and a grant makes the link ask again.
            next = unconfirmed
                .timers()
                .iter()
                .map(|timer| timer.due)
                .filter(|due| now < *due)
                .fold(next, Duration::min);
        }
        (due, next)
    }

    pub(crate) async fn filled(&self) {
        self.filled.notified().await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_completion_is_repeated_ever_more_rarely_until_it_is_confirmed() {
        let (outbox, job) = (Outbox::default(), JobId::random());
        assert!(outbox.start(job));
        assert!(
            !outbox.confirm(job),
            "a job that still runs has nothing to confirm"
        );
        outbox.complete(job, Completion::Interrupted, None);
        let sent_at = |seconds| {
            outbox
                .take_due(Duration::from_secs(seconds), &mut |_| true)
                .0
                .len()
        };
        assert_eq!([0, 0, 1, 2, 3, 4].map(sent_at), [2, 0, 1, 0, 1, 0]);
        outbox.start_over();
        assert_eq!(sent_at(4), 1);
        assert!(outbox.confirm(job));
        assert_eq!((sent_at(100), outbox.open_jobs()), (0, Vec::new()));
    }

    #[test]
    fn chunks_go_under_a_window_and_ahead_of_their_return() {
        let value = "x".repeat(6 * CHUNK_BYTES).into();
        let mut returned = Return::new(&value, 0, usize::MAX);
        let file = tempfile::tempfile().unwrap();
        file.write_all_at(&returned.split_off_chunks(), 0).unwrap();
        let (outbox, job) = (Outbox::default(), JobId::random());
        outbox.complete(job, Completion::Returned(returned.clone()), Some(file));

        let mut received = BTreeMap::new();
        let mut step = |seconds, stored: &[u32]| -> Vec<_> {
            stored
                .iter()
                .for_each(|index| outbox.confirm_chunk(job, *index));
            let describe = |message| match message {
                Up::Chunk(_, Chunk { index, bytes }) => {
                    received.insert(index, bytes);
                    Some(index)
                }
                _ => None,
            };
            outbox
                .take_due(Duration::from_secs(seconds), &mut |_| true)
                .0
                .into_iter()
                .map(describe)
                .collect()
        };
        assert_eq!(step(0, &[]), [0, 1, 2, 3].map(Some));
        assert_eq!(step(0, &[0, 2, 3]), [4, 5].map(Some));
        assert_eq!(step(1, &[4, 5]), [Some(1)]);
        assert_eq!(step(1, &[1]), [None]);
        returned.join(received.into_values().flatten().collect());
        assert_eq!(returned.value().unwrap(), value);
    }
}
