//! One syndic's link, as the rest of the master uses it.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use brine_jobs::Job;
use brine_protocol::branch::{Down, MAX_QUESTIONS, Question, QuestionId};
use brine_protocol::operator::Response;
use brine_protocol::{FleetPath, JobId, Timestamp};
use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit, mpsc, watch};

use super::AskError;
use super::clock::LowerClock;

/// How many parts of one answer wait for their reader, before the link does.
const ANSWER_QUEUE: usize = 4;

/// Of the open questions, those that are no jobs.
const MAX_OTHERS: usize = 192;

pub(super) struct Link {
    pub(super) branch: FleetPath,
    /// The index at which the branch was accepted.
    pub(super) since: u64,
    pub(super) lower_master: String,
    pub(super) jobs: mpsc::Sender<(Arc<Job>, Timestamp)>,
    pub(super) outgoing: mpsc::Sender<Down>,
    /// The jobs that the branch is answering for, each with its running minions.
    pub(super) followed: Mutex<HashMap<JobId, HashSet<FleetPath>>>,
    pub(super) clock: watch::Sender<Option<LowerClock>>,
    /// Until when it counts as live, if no more is heard.
    live_until: Mutex<Option<Timestamp>>,
    questions: Mutex<HashMap<QuestionId, mpsc::Sender<Response>>>,
    /// Jobs can last for a day, so they have places of their own.
    room_for_jobs: Semaphore,
    room_for_others: Semaphore,
    last_question: AtomicU64,
}

pub(super) struct Queues {
    pub(super) jobs: mpsc::Receiver<(Arc<Job>, Timestamp)>,
    pub(super) outgoing: mpsc::Receiver<Down>,
}

impl Link {
    pub(super) fn new(branch: FleetPath, since: u64, lower_master: String) -> (Self, Queues) {
        // Room for every question, its cancellation, and the pulses between them.
        let (sender, outgoing) = mpsc::channel(3 * MAX_QUESTIONS);
        let (announcer, jobs) = mpsc::channel(MAX_QUESTIONS);
        let link = Self {
            branch,
            since,
            lower_master,
            jobs: announcer,
            outgoing: sender,
            followed: Mutex::default(),
            clock: watch::Sender::default(),
            live_until: Mutex::default(),
            questions: Mutex::default(),
            room_for_jobs: Semaphore::new(MAX_QUESTIONS - MAX_OTHERS),
            room_for_others: Semaphore::new(MAX_OTHERS),
            last_question: AtomicU64::default(),
        };
        (link, Queues { jobs, outgoing })
    }

    /// A link that is not live is kept for a while, in case it is only slow. Nobody waits for it.
    pub(super) fn is_live(&self, now: Timestamp) -> bool {
        Some(now) < *self.live_until.lock()
    }

    pub(super) fn heard(&self, now: Timestamp, live_for: Duration) {
        *self.live_until.lock() = Some(now.plus(live_for));
    }

    pub(super) async fn ask(&self, question: Question) -> Result<Answers<'_>, AskError> {
        let room = if matches!(question, Question::Follow(_)) {
            &self.room_for_jobs
        } else {
            &self.room_for_others
        };
        let place = room.acquire().await.map_err(|_| AskError::NoLink)?;
        let id = self.last_question.fetch_add(1, Ordering::Relaxed);
        let (sender, responses) = mpsc::channel(ANSWER_QUEUE);
        self.questions.lock().insert(id, sender);
        let answers = Answers {
            link: self,
            id,
            responses,
            _place: place,
        };
        self.outgoing
            .send(Down::Ask(id, question))
            .await
            .map_err(|_| AskError::NoLink)?;
        Ok(answers)
    }

    /// Drops an answer that nobody waits for.
    pub(super) async fn deliver(&self, id: QuestionId, response: Response) {
        let asker = match response {
            Response::Done | Response::Failed(_) => self.questions.lock().remove(&id),
            _ => self.questions.lock().get(&id).cloned(),
        };
        if let Some(asker) = asker {
            drop(asker.send(response).await);
        }
    }

    /// Fails every open question.
    pub(super) fn close(&self) {
        self.room_for_jobs.close();
        self.room_for_others.close();
        self.questions.lock().clear();
    }
}

/// The question is cancelled when this is dropped.
pub(super) struct Answers<'a> {
    link: &'a Link,
    id: QuestionId,
    responses: mpsc::Receiver<Response>,
    _place: SemaphorePermit<'a>,
}

impl Answers<'_> {
    /// `None` once the branch is done.
    pub(super) async fn next(&mut self) -> Result<Option<Response>, AskError> {
        match self.responses.recv().await.ok_or(AskError::Lost)? {
            Response::Done => Ok(None),
            Response::Failed(cause) => Err(AskError::Failed(cause)),
            response => Ok(Some(response)),
        }
    }
}

impl Drop for Answers<'_> {
    fn drop(&mut self) {
        if self.link.questions.lock().remove(&self.id).is_some() {
            drop(self.link.outgoing.try_send(Down::Cancel(self.id)));
        }
    }
}
