//! What the commands and a master say to each other over the operator socket.
//!
//! A connection carries one [`Request`]. The master answers with any number of [`Response`]s, the
//! last of which is [`Response::Done`] or [`Response::Failed`]. It sends something at least every
//! [`KEEPALIVE`], so a longer silence means that it hangs.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{
    Call, Epoch, Fingerprint, Jid, JobId, MinionId, MinionPublicKey, Outcome, RequestId, Timestamp,
    VerifyingKey,
};

/// The most that one request or response may take.
pub const MAX_MESSAGE_BYTES: usize = 64 << 20;

/// The most keys that one [`Request::ChangeKeys`] may name.
pub const MAX_KEYS_PER_CHANGE: usize = 20_000;

/// The longest that a job may wait to start.
pub const MAX_TTL: Duration = Duration::from_secs(24 * 60 * 60);

pub const KEEPALIVE: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Request {
    /// Answered by one [`Response::ClusterKey`], then [`Response::Keys`] in the order of their ids.
    ListKeys {
        /// Globs, of which an id must match one.
        globs: Vec<String>,
        with_public_keys: bool,
        allow_stale: bool,
    },
    /// Answered by [`Response::Changed`].
    ChangeKeys {
        request: RequestId,
        action: KeyAction,
        keys: Vec<KeyRef>,
    },
    /// Answered by [`Response::Changed`].
    Rotate { request: RequestId },
    /// Answered by [`Response::Log`], oldest first.
    Log {
        /// Only the events of minions that match one of these, and the rotations that they caused.
        globs: Option<Vec<String>>,
        allow_stale: bool,
    },
    /// Answered by [`Response::Status`], with or without a quorum.
    Status,
    /// Answered by [`Response::NoMatch`], or by [`Response::Job`] and then
    /// [`Response::Outcomes`] until every target is accounted for.
    Publish(Publish),
    /// Answered like a publish, with what is known now. A target that may yet get the job, because
    /// its deadline has not passed, has no outcome.
    LookupJob { jid: Jid, allow_stale: bool },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Response {
    ClusterKey(VerifyingKey),
    Keys(Vec<KeyEntry>),
    Changed {
        /// The keys that were left as they are, each with the reason. All others changed.
        refused: Vec<(KeyRef, String)>,
        /// The new epoch, if the change rotated the AES key.
        rotated: Option<Epoch>,
    },
    Log(Vec<LogLine>),
    Status(ClusterStatus),
    NoMatch,
    Job {
        jid: Jid,
        targets: usize,
    },
    /// Each minion appears once, except that another outcome may follow [`Outcome::Running`] or
    /// [`Outcome::Unreachable`].
    Outcomes(Vec<(MinionId, Outcome)>),
    /// Only shows that the master is alive.
    Working,
    Done,
    /// A whole sentence for the operator.
    Failed(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum KeyState {
    Accepted,
    /// Offered under an id that another key holds.
    Denied,
    /// Salt's "unaccepted".
    Pending,
    Rejected,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum KeyAction {
    Accept,
    Reject,
    Delete,
}

/// A key as the operator saw it. A change is refused if the ledger no longer holds it so.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeyRef {
    pub id: MinionId,
    pub state: KeyState,
    pub fingerprint: Fingerprint,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeyEntry {
    pub key: KeyRef,
    pub public_key: Option<MinionPublicKey>,
}

/// One ledger event, for people.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogLine {
    /// The position in the Raft log. Events of one command share it.
    pub index: u64,
    pub at: Timestamp,
    /// Such as `KeyAccepted` or `AesRotated`.
    pub event: String,
    pub minion: Option<MinionId>,
    pub fingerprint: Option<Fingerprint>,
    pub epoch: Option<Epoch>,
    /// An operator's name, or what acted by itself, such as `autosign_file`.
    pub who: String,
    /// The address of the master that was asked.
    pub master: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ClusterStatus {
    pub cluster_id: Option<String>,
    /// The leader's address. `None` unless it has just confirmed a quorum.
    pub leader: Option<String>,
    /// As applied on the master that was asked.
    pub aes_epoch: Epoch,
    pub masters: Vec<MasterStatus>,
    /// Whole sentences on what needs attention, such as key policies that differ.
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MasterStatus {
    pub address: String,
    pub role: Role,
    /// Whether this is the master that was asked.
    pub asked: bool,
    /// `None` if it did not answer.
    pub report: Option<MasterReport>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Role {
    Leader,
    Follower,
    Learner,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MasterReport {
    pub applied_index: u64,
    pub aes_epoch: Epoch,
    pub minions_connected: usize,
    pub version: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Publish {
    pub job: JobId,
    pub target: Target,
    pub call: Call,
    /// How long from now the job may still start.
    pub ttl: Duration,
    /// How long to wait for a minion that is not known to be running the job. With `None`, the
    /// answer ends after [`Response::Job`].
    pub timeout: Option<Duration>,
    pub allow_stale: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Target {
    Glob(String),
    List(Vec<MinionId>),
}
