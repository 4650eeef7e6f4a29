//! What a minion still has to tell the masters. It outlasts sessions.

use std::collections::HashMap;
use std::time::Duration;

use brine_protocol::session::{MAX_OPEN_JOBS, Up};
use brine_protocol::{Completion, JobId};
use parking_lot::Mutex;
use tokio::sync::Notify;

/// The first and the longest wait for a completion to be confirmed, before it is sent again.
const RESEND_AFTER: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(30));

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
}

struct Unconfirmed {
    completion: Completion,
    due: Duration,
    pause: Duration,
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
    pub fn complete(&self, job: JobId, completion: Completion) {
        let unconfirmed = Unconfirmed {
            completion,
            due: Duration::ZERO,
            pause: RESEND_AFTER.0,
        };
        self.state.lock().open.insert(job, Some(unconfirmed));
        self.filled.notify_one();
    }

    /// Sends the completion of a job that may simply be run again.
    pub fn complete_once(&self, job: JobId, completion: Completion) {
        self.pass(Up::Completed(job, completion));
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
        self.state.lock().open.keys().copied().collect()
    }

    /// A new master has heard nothing yet.
    pub(crate) fn start_over(&self) {
        for unconfirmed in self.state.lock().open.values_mut().flatten() {
            (unconfirmed.due, unconfirmed.pause) = (Duration::ZERO, RESEND_AFTER.0);
        }
    }

    /// What to send now, and when to ask again at the latest.
    pub(crate) fn take_due(&self, now: Duration) -> (Vec<Up>, Duration) {
        let mut state = self.state.lock();
        let (mut due, mut next) = (std::mem::take(&mut state.passing), Duration::MAX);
        for (job, unconfirmed) in &mut state.open {
            let Some(unconfirmed) = unconfirmed else {
                continue;
            };
            if unconfirmed.due <= now {
                due.push(Up::Completed(*job, unconfirmed.completion.clone()));
                unconfirmed.due = now + unconfirmed.pause;
                unconfirmed.pause = RESEND_AFTER.1.min(unconfirmed.pause * 2);
            }
            next = next.min(unconfirmed.due);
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
        outbox.complete(job, Completion::Interrupted);
        let sent_at = |seconds| outbox.take_due(Duration::from_secs(seconds)).0.len();
        assert_eq!([0, 0, 1, 2, 3, 4].map(sent_at), [2, 0, 1, 0, 1, 0]);
        outbox.start_over();
        assert_eq!(sent_at(4), 1);
        assert!(outbox.confirm(job));
        assert_eq!((sent_at(100), outbox.open_jobs()), (0, Vec::new()));
    }
}
