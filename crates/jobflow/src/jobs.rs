//! Publishes jobs, for operators and for the tier above, and reports their outcomes.

mod adopt;
mod branch_keys;
mod by_pillar;
mod cancel;
mod follow;
mod publish;
mod publisher;
mod resolve;
mod responder;
mod step;
mod waves;

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use brine_delivery::master::DispatchState;
use brine_jobs::{Job, Nodegroups};
use brine_protocol::access::Denial;
use brine_protocol::operator::{Response, TargetFault};
use brine_protocol::{Failure, FailureKind, FleetPath, Jid, JobId, Timestamp};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

pub use self::by_pillar::PillarSource;
pub use self::follow::{SURVEY_LIMIT, heading};
pub use self::publish::{Draft, Label};
pub use self::publisher::Publisher;
pub use self::responder::{HungUp, Responder};
pub use self::step::{Current, Kind, Step};
use crate::feeds::Scope;
use crate::{Dispatch, FeedError, Feeds, Links, TaskLost};

/// The options that bear on jobs.
pub struct Settings {
    pub heartbeat: Duration,
    pub keep_jobs: Duration,
}

#[derive(Debug, thiserror::Error)]
pub enum JobError {
    #[error("{}", .0.cause)]
    BadTarget(TargetFault),
    #[error("no minion matches the target")]
    NoMatch,
    #[error(transparent)]
    Denied(#[from] Denial),
    #[error(transparent)]
    Failed(#[from] Failure),
    #[error(transparent)]
    Feeds(#[from] FeedError),
    #[error(transparent)]
    HungUp(#[from] HungUp),
}

impl From<TaskLost> for JobError {
    fn from(lost: TaskLost) -> Self {
        Self::Feeds(lost.into())
    }
}

impl JobError {
    /// What a program should make of it, unless it is a denial.
    pub fn kind(&self) -> FailureKind {
        match self {
            Self::Failed(failure) | Self::Feeds(FeedError::AboveLevel(failure)) => failure.kind,
            // The job may be in the history already.
            Self::Feeds(_) | Self::HungUp(_) => FailureKind::OutcomeUnknown,
            Self::BadTarget(_) | Self::NoMatch | Self::Denied(_) => FailureKind::Other,
        }
    }

    /// The response that stands for it, if it is an answer and no failure.
    pub fn into_answer(self) -> Result<Response, Self> {
        match self {
            Self::BadTarget(fault) => Ok(Response::BadTarget(fault)),
            Self::NoMatch => Ok(Response::NoMatch),
            failure => Err(failure),
        }
    }
}

/// Who is at work on a job, as far as one master sees.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Work {
    pub running: Vec<FleetPath>,
    /// The branches whose live links have the job in hand.
    pub followed: Vec<FleetPath>,
    /// Whether the job has side effects, and its deadline is still ahead on this master's clock.
    /// A master of 0.1.0 does not say, and comes to no harm by ignoring it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub may_start: bool,
    /// Whether it is a record that has not ended.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_open: bool,
}

pub struct Jobs {
    pub(crate) feeds: Arc<Feeds>,
    dispatch: Arc<Dispatch>,
    links: Arc<Links>,
    settings: Settings,
    nodegroups: Mutex<Arc<Nodegroups>>,
    pillar_source: OnceLock<Arc<dyn PillarSource>>,
    /// Held by each user but root while one of their targets is compiled or resolved.
    turns: Mutex<HashMap<String, Arc<tokio::sync::Mutex<()>>>>,
    /// Held while a job is given its jid.
    last_jid: tokio::sync::Mutex<Option<Jid>>,
    recorded: AtomicU64,
}

impl Jobs {
    pub fn new(
        feeds: Arc<Feeds>,
        dispatch: Arc<Dispatch>,
        links: Arc<Links>,
        settings: Settings,
    ) -> Self {
        Self {
            feeds,
            dispatch,
            links,
            settings,
            nodegroups: Mutex::default(),
            pillar_source: OnceLock::new(),
            turns: Mutex::default(),
            last_jid: tokio::sync::Mutex::default(),
            recorded: 0.into(),
        }
    }

    /// Without one, a target that rests on pillar is refused.
    pub fn set_pillar_source(&self, source: Arc<dyn PillarSource>) {
        self.pillar_source.get_or_init(|| source);
    }

    pub fn nodegroups(&self) -> Arc<Nodegroups> {
        self.nodegroups.lock().clone()
    }

    pub fn set_nodegroups(&self, nodegroups: Nodegroups) {
        *self.nodegroups.lock() = Arc::new(nodegroups);
    }

    /// Runs `work` on a thread. A user gets one at a time, so their costly targets slow only them.
    pub async fn compute_for<T: Send + 'static>(
        &self,
        user: &dyn Publisher,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, TaskLost> {
        let turn = (!user.rights().is_unlimited()).then(|| {
            let mut turns = self.turns.lock();
            turns.retain(|_, turn| Arc::strong_count(turn) > 1);
            turns.entry(user.name()).or_default().clone().lock_owned()
        });
        let turn = futures_util::future::OptionFuture::from(turn).await;
        // The thread holds the turn, as it goes on if the user hangs up.
        self.feeds
            .tasks
            .spawn_blocking(move || (work(), turn).0)
            .await
    }

    /// How many jobs this master has recorded since it started.
    pub fn recorded(&self) -> u64 {
        self.recorded.load(Ordering::Relaxed)
    }

    pub async fn work_on(&self, job: JobId) -> Work {
        let now = self.feeds.tasks.now();
        let mut work = self.links.work_on(job, now);
        let look = move |state: &mut DispatchState| (state.running(job), state.may_start(job, now));
        let (running, may_start) = self.dispatch.with_state(look).await.unwrap_or_default();
        work.running.extend(running);
        work.may_start = may_start;
        work.is_open = self
            .feeds
            .with_history(move |history| history.is_open(job))
            .await
            .unwrap_or(true);
        work
    }

    /// Every job that a minion or a branch at this master is at work on.
    pub async fn open_jobs(&self) -> HashSet<JobId> {
        let mut jobs = self.dispatch.open_jobs().await;
        jobs.extend(self.links.followed_jobs(self.feeds.tasks.now()));
        jobs
    }

    /// The jobs and the records that a record has started, as far as they are here.
    pub async fn steps_of(&self, record: JobId) -> Result<Vec<Arc<Job>>, FeedError> {
        let steps = self
            .feeds
            .with_history(move |history| history.steps_of(record, &mut 0))
            .await?;
        Ok(steps.into_iter().map(|(step, _)| step).collect())
    }

    /// Fetches what a majority holds of `scope`, unless there is none and the operator can do without.
    pub async fn require_majority(
        &self,
        scope: Scope,
        limit: Duration,
        allow_stale: bool,
    ) -> Result<(), JobError> {
        let is_usable = self.feeds.catch_up(scope, limit).await? || allow_stale;
        Ok(is_usable.then_some(()).ok_or_else(Failure::no_quorum)?)
    }

    /// Whether a job that was published at `then` or later may have run and left the history.
    pub async fn may_be_forgotten(&self, then: Timestamp) -> Result<bool, FeedError> {
        let until = self
            .feeds
            .with_history(|history| Ok(history.forgotten_until()))
            .await?;
        Ok(Some(then) <= until || then.plus(self.settings.keep_jobs) < self.feeds.tasks.now())
    }
}
