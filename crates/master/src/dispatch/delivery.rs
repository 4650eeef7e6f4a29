//! How far one job has come with the minions at this master.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use brine_history::Job;
use brine_protocol::session::Order;
use brine_protocol::{Call, FleetPath, TargetKind, Timestamp, codec};

use super::sessions::Member;

const LARGE_CALL_BYTES: usize = 64 << 10;

/// The first and the longest wait for a minion's answer, before the job is sent again.
const RESEND_AFTER: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(30));

/// How long the answers must have stopped, before the silent minions count as having missed a job.
const LULL: Duration = Duration::from_millis(750);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Progress {
    /// The intent to send is on its way to the job history.
    Recording,
    Sent,
    Started,
    /// The completion is on its way to the job history.
    Completing,
    Stored,
}

pub(super) struct Delivery {
    pub(super) job: Arc<Job>,
    deadline: Timestamp,
    pub(super) progress: HashMap<FleetPath, Progress>,
    /// The chunks that have come, and whether each is stored.
    pub(super) chunks: HashMap<FleetPath, HashMap<u32, bool>>,
    /// For a job with large arguments: the targets that have yet to complete, at any master.
    awaited: Option<HashSet<FleetPath>>,
    /// When a minion last spoke of it.
    pub(super) touched: Timestamp,
    resend_at: Timestamp,
    resend_pause: Duration,
    /// Halfway to the deadline. No answer puts a resend off beyond this.
    resend_by: Timestamp,
}

impl Delivery {
    /// A job that was born in the future has an unknown age, and is not started.
    pub(super) fn new(job: Arc<Job>, born: Timestamp, now: Timestamp) -> Self {
        let local = job
            .matched
            .targets
            .iter()
            .map(|(minion, _)| minion.clone())
            .filter(FleetPath::is_local);
        Self {
            awaited: (codec::encode(&job.call).len() > LARGE_CALL_BYTES).then(|| local.collect()),
            deadline: if born <= now { born.plus(job.ttl) } else { now },
            job,
            progress: HashMap::new(),
            chunks: HashMap::new(),
            touched: now,
            resend_at: now,
            resend_by: now,
            resend_pause: RESEND_AFTER.0,
        }
    }

    pub(super) fn heard(&mut self, minions: &[FleetPath]) {
        if let Some(awaited) = &mut self.awaited {
            for minion in minions {
                awaited.remove(minion);
            }
        }
    }

    /// Lets go of large arguments that nobody needs any more, or a stream of such jobs would fill
    /// the memory. The job is then never sent again.
    pub(super) fn shed(&mut self, now: Timestamp) {
        let is_over = !self.may_start(now);
        if self
            .awaited
            .take_if(|awaited| is_over || awaited.is_empty())
            .is_some()
        {
            self.deadline = self.deadline.min(now);
            let call = Arc::new(Call::from_list(&self.job.call.function, &[]));
            Arc::make_mut(&mut self.job).call = call;
        }
    }

    pub(super) fn may_start(&self, now: Timestamp) -> bool {
        now < self.deadline
    }

    pub(super) fn is_idle(&self, linger: Duration, now: Timestamp) -> bool {
        self.deadline.max(self.touched).plus(linger) < now
    }

    /// A key that was accepted after the job was published is not the key that it was meant for.
    pub(super) fn is_for(&self, member: &Member) -> bool {
        self.job.since(&member.minion) == Some(member.since)
    }

    pub(super) fn is_for_everyone(&self) -> bool {
        self.job.target.kind == TargetKind::Glob && self.job.target.expression == "*"
    }

    pub(super) fn has_effects(&self) -> bool {
        !self.job.call.is_read_only()
    }

    pub(super) fn order(&self) -> Order {
        Order {
            job: self.job.id,
            jid: self.job.jid,
            call: self.job.call.clone(),
            deadline: self.deadline,
        }
    }

    pub(super) fn sent(&mut self, now: Timestamp) {
        (self.resend_at, self.resend_pause) = (now.plus(RESEND_AFTER.0), RESEND_AFTER.0);
        self.resend_by = now.plus(self.deadline.since(now).unwrap_or_default() / 2);
    }

    /// While answers pour in, the others are most likely queued behind them, and to send the job
    /// again would only double the load.
    pub(super) fn answered(&mut self, now: Timestamp) {
        self.resend_at = self.resend_at.max(now.plus(LULL).min(self.resend_by));
    }

    /// The minions to send it to again, if it is time.
    pub(super) fn unanswered(&mut self, now: Timestamp) -> Vec<FleetPath> {
        if now < self.resend_at || !self.may_start(now) {
            return Vec::new();
        }
        self.resend_pause = RESEND_AFTER.1.min(self.resend_pause * 2);
        self.resend_at = now.plus(self.resend_pause);
        let sent = self
            .progress
            .iter()
            .filter(|(_, progress)| **progress == Progress::Sent);
        sent.map(|(minion, _)| minion.clone()).collect()
    }
}
