//! What is stored, and sent between masters. Names are permanent.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use brine_protocol::operator::Matched;
use brine_protocol::roster::Note;
use brine_protocol::{Call, Chunk, FleetPath, Jid, JobId, Outcome, Target, Timestamp};
use serde::{Deserialize, Serialize};

/// Random for each run of a master, so that a lost tail of one can never be written anew.
pub type FeedId = u64;

/// The number of the last entry that a master has of each feed.
pub type Cursors = BTreeMap<FeedId, u64>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Job {
    pub id: JobId,
    pub jid: Jid,
    pub call: Arc<Call>,
    pub target: Target,
    pub matched: Matched,
    /// The ledger index at its publication. No master that is behind it sends the job.
    pub ledger_index: u64,
    /// How long after its publication it may start.
    pub ttl: Duration,
    /// `Some` if it came from the tier above: how much later its deadline may be there.
    pub slack: Option<Duration>,
    pub who: String,
    /// Published without a quorum, so nothing about it waits for one.
    pub allow_stale: bool,
}

impl Job {
    /// The index at which the key was accepted that the job is meant for, if the minion is a target.
    pub fn since(&self, minion: &FleetPath) -> Option<u64> {
        Some(self.matched.targets[self.place(minion)?].1)
    }

    /// Where the minion stands among the targets.
    pub fn place(&self, minion: &FleetPath) -> Option<usize> {
        let targets = &self.matched.targets;
        targets.binary_search_by(|(path, _)| path.cmp(minion)).ok()
    }

    pub fn targets_in(&self, branch: &FleetPath) -> &[(FleetPath, u64)] {
        let targets = &self.matched.targets;
        let rest = &targets[targets.partition_point(|(path, _)| path < branch)..];
        &rest[..rest.partition_point(|(path, _)| path.as_str().starts_with(branch.as_str()))]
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
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Body {
    Fact(JobId, Fact),
    /// Kept until a newer one replaces it.
    Note(Note),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub feed: FeedId,
    /// Counts from 1 within the feed.
    pub number: u64,
    /// When it was appended, on the clock of the master that holds this copy.
    pub born: Timestamp,
    /// Whether to sync it to disk.
    pub durable: bool,
    pub body: Body,
}
