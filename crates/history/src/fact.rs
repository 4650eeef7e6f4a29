//! What is stored, and sent between masters. Names are permanent.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use brine_protocol::operator::Target;
use brine_protocol::{Call, Completion, Jid, JobId, MinionId, Timestamp};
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
    /// In order.
    pub targets: Vec<MinionId>,
    /// Listed in the target, without an accepted key.
    pub unknown: Vec<MinionId>,
    /// The ledger index at which the target was resolved. A key accepted later is not meant.
    pub ledger_index: u64,
    /// How long after its publication it may start.
    pub ttl: Duration,
    pub who: String,
    /// Published without a quorum, so nothing about it waits for one.
    pub allow_stale: bool,
}

impl Job {
    pub fn targets(&self, minion: &MinionId) -> bool {
        self.targets.binary_search(minion).is_ok()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Fact {
    Published(Arc<Job>),
    /// A master is about to send the job to these minions.
    Sent(Vec<MinionId>),
    Completed(Vec<(MinionId, Completion)>),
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
    pub job: JobId,
    pub fact: Fact,
}
