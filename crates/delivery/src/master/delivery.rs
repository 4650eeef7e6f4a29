//! How far one job has come with the minions at this master.

use std::cell::OnceCell;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use brine_jobs::Job;
use brine_protocol::session::{BULK_BYTES, Down, Order};
use brine_protocol::{Call, FleetPath, JobId, TargetKind, TargetRef, Timestamp, codec};
use indexmap::IndexMap;

use super::sessions::MinionSession;
use super::window::Window;

/// The first and the longest wait for a minion's answer, before the job is sent again.
const RESEND_AFTER: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(30));

/// Answers share one bus, so each recipient beyond a small crowd adds to the first wait.
const RESEND_AFTER_EACH: Duration = Duration::from_millis(1);
const SMALL_CROWD: usize = 100;

/// How long the answers must have stopped, before the silent minions count as having missed a job.
const LULL: Duration = Duration::from_millis(750);

/// Up to this size a master seals a call for one minion in a tenth of the time that the minion would take
/// to check a broadcast's signature.
const SMALL_CALL_BYTES: usize = 512;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Progress {
    /// The minion's level was too low, and it was not sent the job.
    Outdated,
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
    /// The bytes of the arguments that were let go. A link to a branch may still hold them.
    pub(super) shed: Option<usize>,
    pub(super) progress: IndexMap<FleetPath, Progress>,
    /// The chunks that have come, and whether each is stored.
    pub(super) chunks: HashMap<FleetPath, HashMap<u32, bool>>,
    /// For each of the job's targets: whether it is a minion of this cluster that has yet to
    /// complete, at any master.
    awaited: Vec<bool>,
    /// Those that have completed, and are not struck from `awaited` yet. Most jobs never ask.
    heard: Vec<FleetPath>,
    /// The bytes of its arguments, if they are large.
    pub(super) bulk: Option<usize>,
    is_small: bool,
    /// The order with those arguments, which all its recipients share.
    encoded: OnceCell<Arc<[u8]>>,
    /// About how many targets, in all tiers, have no final outcome.
    pub(super) unheard: usize,
    /// When a minion last spoke of it.
    pub(super) touched: Timestamp,
    resend_at: Timestamp,
    resend_pause: Duration,
    /// Halfway to the deadline. No answer puts a resend off beyond this.
    resend_by: Timestamp,
}

impl Delivery {
    /// A job that was published in the future has an unknown age, and is not started.
    pub(super) fn new(job: Arc<Job>, published_at: Timestamp, now: Timestamp) -> Self {
        let (targets, bytes) = (job.matched.targets.iter(), codec::encode(&job.call).len());
        Self {
            is_small: bytes <= SMALL_CALL_BYTES,
            awaited: targets
                .map(|TargetRef { path: minion, .. }| minion.is_local())
                .collect(),
            bulk: Some(bytes).filter(|bytes| *bytes > BULK_BYTES),
            deadline: if published_at <= now {
                published_at.plus(job.ttl)
            } else {
                now
            },
            shed: None,
            encoded: OnceCell::new(),
            unheard: job.matched.targets.len(),
            job,
            heard: Vec::new(),
            progress: IndexMap::new(),
            chunks: HashMap::new(),
            touched: now,
            resend_at: now,
            resend_by: now,
            resend_pause: RESEND_AFTER.0,
        }
    }

    /// Takes in another publication of the job. A retry resolves the target again, and may find
    /// minions that were accepted in between. Returns whether there are any.
    pub(super) fn add_targets(&mut self, other: &Job) -> bool {
        if other.ledger_index <= self.job.ledger_index
            || (&other.who, &other.target, &other.call)
                != (&self.job.who, &self.job.target, &self.job.call)
        {
            return false;
        }
        let is_new = |target: &&TargetRef| {
            target.path.is_local() && self.job.since(&target.path) < Some(target.since)
        };
        let new: Vec<_> = other.matched.targets.iter().filter(is_new).collect();
        if new.is_empty() {
            return false;
        }
        let job = Arc::make_mut(&mut self.job);
        job.ledger_index = other.ledger_index;
        let held = job.matched.targets.drain(..).zip(self.awaited.drain(..));
        let all: BTreeMap<_, _> = held
            .chain(new.into_iter().map(|target| (target.clone(), true)))
            .map(|(target, is_awaited)| (target.path, (target.since, is_awaited)))
            .collect();
        for (path, (since, is_awaited)) in all {
            job.matched.targets.push(TargetRef { path, since });
            self.awaited.push(is_awaited);
        }
        true
    }

    pub(super) fn heard(&mut self, minions: Vec<FleetPath>) {
        self.unheard = self.unheard.saturating_sub(minions.len());
        self.heard
            .extend(minions.into_iter().filter(FleetPath::is_local));
    }

    fn catch_up(&mut self) {
        for minion in std::mem::take(&mut self.heard) {
            if let Some(index) = self.job.index_of(&minion) {
                self.awaited[index] = false;
            }
        }
    }

    /// The minion's index among the targets. A key that was accepted after the job was published is not the
    /// key that it was meant for.
    fn index(&self, peer: &MinionSession) -> Option<usize> {
        let targets = &self.job.matched.targets;
        let guess = peer.last_index.get();
        let index = match targets.get(guess) {
            Some(target) if target.path == peer.minion => guess,
            _ => self.job.index_of(&peer.minion)?,
        };
        peer.last_index.set(index);
        (targets[index].since == peer.since).then_some(index)
    }

    /// Lets go of large arguments that nobody needs any more, or a stream of such jobs would fill
    /// the memory. The job is then never sent again.
    pub(super) fn shed(&mut self, now: Timestamp) {
        if !self.may_start(now) {
            self.heard = Vec::new();
        } else if self.bulk.is_some() {
            self.catch_up();
        }
        let is_needed = self.may_start(now) && self.awaited.contains(&true);
        if self.bulk.is_some() && !is_needed {
            self.shed = self.bulk.take();
            self.encoded.take();
            let call = Arc::new(Call::from_list(&self.job.call.function, &[]));
            Arc::make_mut(&mut self.job).call = call;
        }
        if self.shed.is_some() && self.unheard == 0 {
            self.close(now);
        }
        // Reactions and waves come by the thousand, and would use up their starter's share of jobs.
        if self.unheard == 0 && !self.job.lineage.is_empty() && self.may_start(now) {
            self.catch_up();
            if !self.awaited.contains(&true) {
                self.close(now);
            }
        }
    }

    /// Ends its ttl at this master.
    pub(super) fn close(&mut self, now: Timestamp) {
        self.deadline = self.deadline.min(now);
    }

    pub(super) fn may_start(&self, now: Timestamp) -> bool {
        self.shed.is_none() && self.is_within_ttl(now)
    }

    /// A large job's ttl ends early, once every target in all tiers has completed it.
    pub(super) fn is_within_ttl(&self, now: Timestamp) -> bool {
        now < self.deadline
    }

    pub(super) fn is_idle(&self, linger: Duration, now: Timestamp) -> bool {
        self.deadline.max(self.touched).plus(linger) < now
    }

    pub(super) fn is_for(&self, peer: &MinionSession) -> bool {
        self.index(peer).is_some()
    }

    /// Whether the minion is a target, and has the level that the job needs.
    pub(super) fn may_go_to(&self, peer: &MinionSession) -> bool {
        self.job.needs <= peer.level && self.is_for(peer)
    }

    /// Whether the minion is a target that has completed at no master. Without this check, every
    /// recent job would go out again to all minions that move here after a failover.
    pub(super) fn is_awaited_from(&mut self, peer: &MinionSession) -> bool {
        self.catch_up();
        self.index(peer).is_some_and(|index| self.awaited[index])
    }

    pub(super) fn is_worth_a_broadcast(&self) -> bool {
        !self.is_small
            && self.job.target.kind == TargetKind::Glob
            && self.job.target.expression == "*"
    }

    pub(super) fn has_effects(&self) -> bool {
        !self.job.is_read_only()
    }

    pub(super) fn order(&self) -> Order {
        Order {
            job: self.job.id,
            jid: self.job.jid,
            call: self.job.call.clone(),
            deadline: self.deadline,
            marked_read_only: self.job.marked_read_only,
            needs: self.job.needs,
            revisions: self.job.revisions.clone(),
        }
    }

    pub(super) fn encoded_order(&self) -> Arc<[u8]> {
        let encode = || codec::encode_leveled(&Down::Job(self.order())).into();
        self.encoded.get_or_init(encode).clone()
    }

    pub(super) fn sent(&mut self, recipients: usize, now: Timestamp) {
        let crowd = RESEND_AFTER_EACH.saturating_mul(recipients.saturating_sub(SMALL_CROWD) as u32);
        self.resend_by = now.plus(self.deadline.since(now).unwrap_or_default() / 2);
        self.resend_pause = RESEND_AFTER.0;
        let first = now.plus(RESEND_AFTER.0);
        self.resend_at = first.max(first.plus(crowd).min(self.resend_by));
    }

    /// While answers pour in, the others are most likely queued behind them, and to send the job
    /// again would only double the load.
    pub(super) fn answered(
        &mut self,
        minion: &FleetPath,
        large_orders: &mut Window<(JobId, FleetPath)>,
        now: Timestamp,
    ) {
        large_orders.finish(&(self.job.id, minion.clone()));
        self.resend_at = self.resend_at.max(now.plus(LULL).min(self.resend_by));
    }

    /// Some of its orders have yet to go out. To send it again would only add to them.
    pub(super) fn waits(&mut self, now: Timestamp) {
        self.resend_at = self.resend_at.max(now.plus(RESEND_AFTER.0));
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
