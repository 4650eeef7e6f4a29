//! What the job history stores, and masters copy from each other. Names are permanent.
//!
//! A master encodes each entry again before it passes it on. So it refuses a field that it does not
//! know, which it would otherwise strip.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use brine_protocol::Matched;
use brine_protocol::Value;
use brine_protocol::event::StoredEvent;
use brine_protocol::revision::Layers;
use brine_protocol::roster::RosterEntry;
use brine_protocol::{
    Call, Chunk, FleetPath, Jid, JobId, Level, Leveled, LogIndex, Outcome, Target, TargetRef,
    Timestamp,
};
use serde::{Deserialize, Serialize};

use crate::{Lineage, LogEntry, Plan};

/// Random for each run of a master, so that a lost tail of one can never be written anew.
pub type FeedId = u64;

/// The number of the last entry that a master has of each feed.
pub type Cursors = BTreeMap<FeedId, u64>;

/// A feed is copied in order, so a master keeps one for each lane. Large returns then hold up
/// neither a new job nor the roster. A cluster at level 1 has only the first lane.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Lane {
    #[default]
    Prompt,
    Roster,
    Bulk,
}

impl Lane {
    pub const ALL: [Self; 3] = [Self::Prompt, Self::Roster, Self::Bulk];

    pub fn is_prompt(&self) -> bool {
        *self == Self::Prompt
    }

    /// This lane's feed, for the run of a master whose prompt feed is `first`.
    pub fn feed(self, first: FeedId) -> FeedId {
        first.wrapping_add(self as u64)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Job {
    pub id: JobId,
    pub jid: Jid,
    pub call: Arc<Call>,
    pub target: Target,
    pub matched: Matched,
    /// The ledger index at its publication. No master that is behind it sends the job.
    pub ledger_index: LogIndex,
    /// How long after its publication it may start.
    pub ttl: Duration,
    /// `Some` if it came from the tier above: how much later its deadline may be there.
    pub slack: Option<Duration>,
    pub who: String,
    /// Published without a quorum, so nothing about it waits for one.
    pub allow_stale: bool,
    /// See [`Call::gets_read_only_mark`].
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub marked_read_only: bool,
    /// The level that a branch or a minion must have to be sent the job.
    #[serde(default, skip_serializing_if = "Level::is_one")]
    pub needs: Level,
    /// The person who was `who` through sudo.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sudo_user: Option<String>,
    /// The files and pillar that its minions read, in this cluster.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub revisions: Layers,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub metadata: Option<Value>,
    #[serde(default, skip_serializing_if = "Lineage::is_empty")]
    pub lineage: Lineage,
    /// With a plan, its ttl is zero.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub plan: Option<Arc<Plan>>,
}

impl Job {
    /// Who published it, as listings and events say.
    pub fn user(&self) -> String {
        brine_protocol::access::shown_name(&self.who, self.sudo_user.as_deref())
    }

    /// Whether running it twice is harmless, so that nobody need write to disk first.
    pub fn is_read_only(&self) -> bool {
        self.marked_read_only || self.call.is_read_only()
    }

    pub fn is_orchestration(&self) -> bool {
        matches!(self.plan.as_deref(), Some(Plan::Orchestration { .. }))
    }

    /// The job and the records that it is a step of.
    pub fn own_and_outer_ids(&self) -> impl Iterator<Item = JobId> {
        self.lineage.within.iter().copied().chain([self.id])
    }

    /// The index at which the key was accepted that the job is meant for, if the minion is a target.
    pub fn since(&self, minion: &FleetPath) -> Option<LogIndex> {
        Some(self.matched.targets[self.index_of(minion)?].since)
    }

    /// Where the minion stands among the targets.
    pub fn index_of(&self, minion: &FleetPath) -> Option<usize> {
        let targets = &self.matched.targets;
        targets
            .binary_search_by(|target| target.path.cmp(minion))
            .ok()
    }

    pub fn targets_in(&self, branch: &FleetPath) -> &[TargetRef] {
        let targets = &self.matched.targets;
        let rest = &targets[targets.partition_point(|target| target.path < *branch)..];
        &rest[..rest.partition_point(|target| target.path.as_str().starts_with(branch.as_str()))]
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Fact {
    /// Several masters may publish one job, after a retry or through several syndics.
    Published(Arc<Job>),
    /// A master is about to send the job to these minions and branches.
    Sent(Vec<FleetPath>),
    Chunk(FleetPath, Chunk),
    /// What minions said, or their branches of them.
    Heard(Vec<(FleetPath, Outcome)>),
    /// Nothing more is to be had from this branch.
    Settled(FleetPath),
    /// These minions and branches were not sent the job, as their level is below what it needs.
    /// One that is upgraded before the deadline still gets it.
    Outdated(Vec<(FleetPath, Level)>),
    /// By this operator. No master that knows of it sends the job, or a step of it.
    Cancelled(String),
    /// Whether a record is paused. The one with the highest count holds.
    Paused(u64, bool),
    Log(LogEntry),
    /// A record takes no further step.
    Ended,
    /// It stands by itself, and the id is the event's.
    Event(Arc<StoredEvent>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Body {
    Fact(JobId, Fact),
    /// Kept until a newer one replaces it.
    #[serde(rename = "Note")]
    Roster(RosterEntry),
    Register(Register),
}

/// A value under a name, such as how far the reactor has come. It is kept until a newer one replaces it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Register {
    pub name: String,
    /// A count, and its writer's feed to break a tie.
    pub version: (u64, FeedId),
    #[serde(with = "serde_bytes")]
    pub value: Vec<u8>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Entry {
    pub feed: FeedId,
    /// Counts from 1 within the feed.
    pub number: u64,
    /// When it was appended, on the clock of the master that holds this copy.
    #[serde(rename = "born")]
    pub appended_at: Timestamp,
    /// Whether to sync it to disk.
    pub durable: bool,
    pub body: Body,
    #[serde(default, skip_serializing_if = "Lane::is_prompt")]
    pub lane: Lane,
}

impl Leveled for Job {
    fn level(&self) -> Level {
        // A master of 0.1.0 would strip the mark, and then disagree with the others on the job.
        let mark = if self.marked_read_only
            || self.sudo_user.is_some()
            || !self.revisions.is_empty()
            || self.metadata.is_some()
            || !self.lineage.is_empty()
            || self.plan.is_some()
        {
            Level::TWO
        } else {
            Level::ONE
        };
        mark.max(self.needs).max(self.target.level())
    }
}

impl Leveled for Body {
    fn level(&self) -> Level {
        match self {
            Self::Roster(entry) => entry.listing.level(),
            Self::Register(_) => Level::TWO,
            Self::Fact(_, fact) => match fact {
                Fact::Published(job) => job.level(),
                Fact::Heard(heard) => Level::of_all(heard.iter().map(|(_, outcome)| outcome)),
                Fact::Sent(_) | Fact::Chunk(..) | Fact::Settled(_) => Level::ONE,
                Fact::Outdated(_)
                | Fact::Cancelled(_)
                | Fact::Paused(..)
                | Fact::Log(_)
                | Fact::Ended
                | Fact::Event(_) => Level::TWO,
            },
        }
    }
}

impl Leveled for Entry {
    fn level(&self) -> Level {
        match self.lane {
            Lane::Prompt => self.body.level(),
            Lane::Roster | Lane::Bulk => self.body.level().max(Level::TWO),
        }
    }
}
