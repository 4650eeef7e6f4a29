//! One syndic's link, as the rest of the master uses it.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, AtomicU64, Ordering};
use std::time::Duration;

use brine_access::{Share, Shares};
use brine_jobs::Job;
use brine_protocol::branch::{Down, MAX_QUESTIONS, Question, QuestionId};
use brine_protocol::operator::Response;
use brine_protocol::{Failure, FailureKind, FleetPath, JobId, Level, Leveled, LogIndex, Timestamp};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::{Semaphore, SemaphorePermit, mpsc, watch};

use super::clock::LowerClock;
use super::{Outgoing, Outlet};
use crate::Cluster;

/// How many parts of one answer wait for their reader, before the link does.
const ANSWER_QUEUE: usize = 4;

/// How many of the open questions may be something other than jobs.
const MAX_OTHERS: usize = 192;

/// How many of the open jobs are kept for root.
const ROOTS_RESERVE: usize = 1_000;

/// Masters pass it to each other, so its names are permanent.
#[derive(Debug, Serialize, Deserialize)]
pub enum AskError {
    /// The question was not put.
    NoLink,
    /// The question may have been put, and its answer did not come.
    Lost,
    /// The branch's failure, without a kind.
    Failed(String),
    Error(Failure),
}

impl Leveled for AskError {
    fn level(&self) -> Level {
        match self {
            Self::NoLink | Self::Lost | Self::Failed(_) => Level::ONE,
            Self::Error(_) => Level::TWO,
        }
    }
}

impl AskError {
    /// What to send to a master that understands no more than `level`.
    pub fn for_level(self, level: Level) -> Self {
        match self {
            Self::Error(failure) if level < Level::TWO => Self::Failed(failure.message),
            error => error,
        }
    }
}

pub struct Link {
    pub branch: FleetPath,
    /// The index at which the branch was accepted.
    pub since: LogIndex,
    pub lower_master: String,
    /// The lower cluster's level.
    level: AtomicU8,
    pub(super) jobs: mpsc::Sender<(Arc<Job>, Timestamp)>,
    outgoing: Outlet<Down>,
    /// The jobs that the branch is answering for, each with its running minions.
    pub(super) followed: Mutex<HashMap<JobId, BTreeSet<FleetPath>>>,
    pub(super) clock: watch::Sender<Option<LowerClock>>,
    /// Until when it counts as live, if no more is heard.
    live_until: Mutex<Option<Timestamp>>,
    questions: Mutex<HashMap<QuestionId, mpsc::Sender<Response>>>,
    /// Jobs can last for a day, so they have permits of their own.
    job_permits: Semaphore,
    other_permits: Semaphore,
    /// The job permits that are not kept for root.
    user_shares: Shares<String>,
    last_question: AtomicU64,
}

pub struct Queues {
    /// For [`super::relay_all`].
    pub jobs: mpsc::Receiver<(Arc<Job>, Timestamp)>,
    /// What to send to the syndic.
    pub outgoing: Outgoing<Down>,
}

impl Link {
    pub fn new(
        branch: FleetPath,
        since: LogIndex,
        lower_master: String,
        level: Level,
    ) -> (Self, Queues) {
        // Room for every question, its cancellation, and the pulses between them.
        let (sender, outgoing) = Outlet::new(3 * MAX_QUESTIONS);
        let (announcer, jobs) = mpsc::channel(MAX_QUESTIONS);
        let link = Self {
            branch,
            since,
            lower_master,
            level: level.0.into(),
            jobs: announcer,
            outgoing: sender,
            followed: Mutex::default(),
            clock: watch::Sender::default(),
            live_until: Mutex::default(),
            questions: Mutex::default(),
            job_permits: Semaphore::new(MAX_QUESTIONS - MAX_OTHERS),
            other_permits: Semaphore::new(MAX_OTHERS),
            user_shares: Shares::new(MAX_QUESTIONS - MAX_OTHERS - ROOTS_RESERVE),
            last_question: AtomicU64::default(),
        };
        (link, Queues { jobs, outgoing })
    }

    pub fn level(&self) -> Level {
        Level(self.level.load(Ordering::Relaxed))
    }

    /// A link that is not live is kept for a while, in case it is only slow. Nobody waits for it.
    pub fn is_live(&self, now: Timestamp) -> bool {
        Some(now) < *self.live_until.lock()
    }

    /// Any message from the branch shows that the link is live.
    pub fn heard(&self, now: Timestamp, live_for: Duration) {
        *self.live_until.lock() = Some(now.plus(live_for));
    }

    /// Queues a pulse, unless the queue is full.
    pub fn send_pulse(&self, cluster: &dyn Cluster, now: Timestamp) {
        self.outgoing.offer(Down::Pulse {
            clock: now,
            is_fit: cluster.is_fit(),
            masters: cluster.masters_to_announce(),
            level: cluster.level(),
        });
    }

    /// The lower master has answered the pulse of the time `echo`, when its own clock read `clock`.
    pub fn pulse_answered(&self, echo: Timestamp, clock: Timestamp, level: Level, now: Timestamp) {
        self.level.fetch_max(level.0, Ordering::Relaxed);
        self.clock
            .send_modify(|known| *known = Some(LowerClock::observe(*known, echo, clock, now)));
    }

    /// Room for one more job of this user, unless they have their share of the link.
    pub(super) fn room_for(&self, who: &str) -> Option<Room> {
        let share = match who {
            "root" => None,
            user => Some(self.user_shares.take(user.to_owned())?),
        };
        Some(Room { _share: share })
    }

    /// A question above the branch's level is not put: its master would end the whole link.
    pub async fn ask(&self, question: Question) -> Result<Answers<'_>, AskError> {
        if question.level() > self.level() {
            return Err(AskError::Error(FailureKind::NeedsUpgrade.because(format!(
                "this needs level {}, and the branch has level {}. Upgrade its masters, and run \
                 `brine-cluster upgrade` there. Nothing was changed or sent",
                question.level(),
                self.level()
            ))));
        }
        let permits = match question {
            Question::Follow(_) => &self.job_permits,
            Question::Tree | Question::Keys { .. } | Question::Lookup { .. } => &self.other_permits,
        };
        let permit = permits.acquire().await.map_err(|_| AskError::NoLink)?;
        let id = self.last_question.fetch_add(1, Ordering::Relaxed);
        let (sender, responses) = mpsc::channel(ANSWER_QUEUE);
        self.questions.lock().insert(id, sender);
        let answers = Answers {
            link: self,
            id,
            responses,
            _permit: permit,
        };
        let asked = self
            .outgoing
            .send(Down::Ask(id, question), self.level())
            .await;
        asked.map_err(|_| AskError::NoLink)?;
        Ok(answers)
    }

    /// Passes a part of an answer to whoever asked, or drops it if they have gone.
    pub async fn deliver(&self, id: QuestionId, response: Response) {
        let asker = if response.is_last() {
            self.questions.lock().remove(&id)
        } else {
            self.questions.lock().get(&id).cloned()
        };
        if let Some(asker) = asker {
            let _ = asker.send(response).await;
        }
    }

    /// Fails every open question.
    pub(super) fn close(&self) {
        self.job_permits.close();
        self.other_permits.close();
        self.questions.lock().clear();
    }
}

/// Held while the branch answers for a job.
pub(super) struct Room {
    _share: Option<Share<String>>,
}

/// The question is cancelled when this is dropped.
pub struct Answers<'a> {
    link: &'a Link,
    id: QuestionId,
    responses: mpsc::Receiver<Response>,
    _permit: SemaphorePermit<'a>,
}

impl Answers<'_> {
    /// `None` once the branch is done.
    pub async fn next(&mut self) -> Result<Option<Response>, AskError> {
        match self.responses.recv().await.ok_or(AskError::Lost)? {
            Response::Done => Ok(None),
            Response::Error(failure) => Err(AskError::Error(failure)),
            Response::Failed(cause) => Err(AskError::Failed(cause)),
            Response::Denied(denial) => Err(AskError::Failed(denial.to_string())),
            response => Ok(Some(response)),
        }
    }
}

impl Drop for Answers<'_> {
    fn drop(&mut self) {
        if self.link.questions.lock().remove(&self.id).is_some() {
            self.link.outgoing.offer(Down::Cancel(self.id));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn greedy_users_leave_root_room_on_a_link() {
        let (link, _queues) = Link::new("eu/".parse().unwrap(), 1, String::new(), Level::TWO);
        let take_all =
            |user: u8| Vec::from_iter(std::iter::from_fn(|| link.room_for(&user.to_string())));
        let held = Vec::from_iter((0..20).map(take_all));
        assert_eq!([held[0].len(), held[1].len()], [5250, 1313]);
        let left = link.job_permits.available_permits() - held.iter().flatten().count();
        assert_eq!(left, ROOTS_RESERVE);
        assert!(link.room_for("root").is_some());
    }
}
