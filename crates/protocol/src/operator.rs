//! What the commands and a master say to each other over the operator socket.
//!
//! A connection carries one [`Request`]. The master answers with any number of [`Response`]s, the
//! last of which is one for which [`Response::is_last`] holds. It sends something at least every
//! [`KEEPALIVE`], so a longer silence means that it hangs.

mod levels;
mod revisions;

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use self::revisions::{Exported, FolderState, RevisionRequest};
use crate::access::{Backend, Denial, Login, Token};
use crate::audit::AuditRequest;
use crate::branch::UplinkKey;
use crate::ca::{CaRequest, CaResponse, Certname};
use crate::enrol::{EnrolRequest, Succession};
use crate::event::Cursor;
use crate::files::{Answer, Piece};
use crate::keys::{ImportedKey, KeyAction, KeyRef};
use crate::revision::{Layers, RevisionId};
use crate::root::{Generations, Pins, RootStep};
use crate::ticket::Ticket;
use crate::view::ViewRequest;
use crate::work::WorkRequest;
use crate::{
    Call, Chunk, Epoch, Failure, Fingerprint, FleetPath, Jid, JobId, Level, LogIndex, Matched,
    MinionPublicKey, Outcome, RequestId, Return, Secret, Target, Timestamp, Value, VerifyingKey,
};

/// The most that one request or response may take.
pub const MAX_MESSAGE_BYTES: usize = 64 << 20;

/// The most keys that one [`KeyRequest::Change`] may name.
pub const MAX_KEYS_PER_CHANGE: usize = 20_000;

/// The most keys that one [`KeyRequest::Import`] may carry.
pub const MAX_KEYS_PER_IMPORT: usize = 2000;

/// The longest that a job may wait to start.
pub const MAX_TTL: Duration = Duration::from_secs(24 * 60 * 60);

pub const KEEPALIVE: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub enum Request {
    /// For this cluster's keys, or for those of a branch.
    Keys {
        branch: Option<FleetPath>,
        request: KeyRequest,
    },
    /// Answered by [`Response::Ca`].
    Ca(CaRequest),
    Revisions(RevisionRequest),
    Work(WorkRequest),
    View(ViewRequest),
    Audit(AuditRequest),
    /// Answered by [`Response::Document`], with the state of the rotation.
    RotateRoot(RootStep),
    /// Ends every token of the API's users with this name. It has no answer, and neither has the next.
    LogOutUser(String),
    /// Lets minions in again, after a restore that holds their logins.
    ReleaseLogins,
    /// A lookup, for a branch to answer.
    InBranch {
        branch: FleetPath,
        request: Box<Request>,
    },
    /// Answered by [`Response::Status`], with or without a quorum.
    Status,
    /// Answered by [`Response::Tree`].
    Tree {
        allow_stale: bool,
    },
    /// Answered by [`Response::NoMatch`] or [`Response::BadTarget`]; or by [`Response::Ticket`],
    /// [`Response::Job`], and then [`Response::Outcomes`] until every target is accounted for.
    Publish(Publish),
    /// Answered by [`Response::BadTarget`], or by [`Response::Matched`].
    Resolve {
        target: Target,
        allow_stale: bool,
    },
    /// Answered by [`Response::NoMatch`]; or by [`Response::Jobs`], [`Response::Job`], and the
    /// outcomes that are known now. A target that may yet get the job has none.
    LookupJob {
        jid: Jid,
        allow_stale: bool,
    },
    /// Answered by [`Response::Jobs`], oldest first.
    ListJobs {
        allow_stale: bool,
    },
    /// Answered by [`Response::Active`].
    ActiveJobs {
        allow_stale: bool,
    },
    /// Answered by [`Response::Operated`]. Without a name it is for the master that is asked.
    Operate {
        operation: Operation,
        master: Option<String>,
    },
    /// Raises the cluster's level, if every master can follow. Answered by [`Response::Upgraded`].
    Upgrade {
        to: Level,
    },
    /// Answered by [`Response::Verified`].
    Verify,
    /// Answered by [`Response::Backup`], and then all [`Response::Records`] in order.
    Backup {
        allow_stale: bool,
    },
    /// Answered by [`Response::Events`] without end. The first is empty, and none is missed after it.
    Events,
    /// From a syndic. Answered by [`Response::Uplink`].
    UplinkKey,
    /// From a syndic: pins the upper cluster, unless one is pinned and not to be replaced.
    /// Answered by [`Response::Uplink`].
    PinUplink {
        key: VerifyingKey,
        replace: bool,
    },
    /// From a syndic. From here on the connection is a link; see [`crate::branch`].
    Link {
        /// Whether the tiers above may list and change this cluster's keys.
        manage_keys: bool,
    },
    /// From the API, which has checked this user's password. Answered by [`Response::LoggedIn`].
    LogIn {
        backend: Backend,
        name: String,
        groups: Vec<String>,
    },
    LogOut(Token),
    /// Succeeds if the token holds. From 0.2.0 on, [`Response::LoggedIn`] says whose it is.
    CheckToken(Token),
    /// From the API: a request with the rights of a token's user, and no others.
    As {
        token: Token,
        request: Box<Request>,
    },
}

impl Request {
    /// Whether a branch answers it for the tier above.
    pub fn is_lookup(&self) -> bool {
        match self {
            Self::Work(request) => request.is_lookup(),
            Self::View(_) => true,
            Self::Audit(request) => matches!(
                request,
                AuditRequest::Search(_) | AuditRequest::Read { .. } | AuditRequest::Verify
            ),
            Self::InBranch { request, .. } => request.is_lookup(),
            other => matches!(
                other,
                Self::LookupJob { .. } | Self::ListJobs { .. } | Self::ActiveJobs { .. }
            ),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub enum KeyRequest {
    /// Answered by one [`Response::ClusterKey`], then [`Response::Keys`] in the order of their ids.
    List {
        /// Globs, of which an id must match one.
        globs: Vec<String>,
        with_public_keys: bool,
        allow_stale: bool,
        /// As they were at this time.
        at: Option<Timestamp>,
    },
    /// Answered by [`Response::Changed`].
    Change {
        request: RequestId,
        action: KeyAction,
        keys: Vec<KeyRef>,
    },
    /// Answered by [`Response::Changed`].
    Rotate {
        request: RequestId,
    },
    /// Records keys with the states that they have elsewhere. Answered by [`Response::Changed`].
    Import {
        request: RequestId,
        keys: Vec<ImportedKey>,
    },
    Enrol(EnrolRequest),
    /// Answered by [`Response::ImportPreview`].
    PreviewImport {
        keys: Vec<ImportedKey>,
    },
    /// Answered by [`Response::Log`], oldest first.
    Log {
        /// Only the events of minions that match one of these, and the rotations that they caused.
        globs: Option<Vec<String>>,
        allow_stale: bool,
    },
    /// Answered by [`Response::Log`], with the events of so many commands, the latest first.
    LatestLog {
        before: Option<LogIndex>,
        commands: usize,
    },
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
    /// One for each key, in order.
    ImportPreview(Vec<ImportEffect>),
    Log(Vec<LogLine>),
    Ca(CaResponse),
    Status(ClusterStatus),
    Tree(Tree),
    /// The master that it was done to.
    Operated(String),
    /// The level that the cluster has now.
    Upgraded(Level),
    /// Each master, and what its replay gave or why there is none.
    Verified(Vec<(String, Result<Replay, String>)>),
    Backup(BackupHeading),
    Records(Vec<StoredRecord>),
    /// With its number.
    AuditSegment(u64, serde_bytes::ByteBuf),
    /// What a function of `brine-run` returns.
    Document(Value),
    Revision(RevisionId),
    Exported(Exported),
    Pieces(Vec<Piece>),
    Relayed(Answer),
    Uplink {
        key: UplinkKey,
        pin: Option<VerifyingKey>,
        #[serde(default, skip_serializing_if = "Pins::is_empty")]
        pins: Box<Pins>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        succession: Option<Box<Succession>>,
    },
    LoggedIn {
        token: Token,
        login: Login,
        /// The user's grants, as the config has them.
        perms: Vec<Value>,
    },
    NoMatch,
    BadTarget(TargetFault),
    Matched(Matched),
    /// A whole sentence that the operator should see, though nothing failed.
    Notice(String),
    Ticket(Ticket),
    Job {
        jid: Jid,
        targets: usize,
        /// The ids that stand in more than one cluster.
        shared_ids: Vec<String>,
    },
    Jobs(Vec<JobSummary>),
    Active(Box<ActiveJob>),
    Events(Vec<Event>),
    /// All chunks of a return come in order, directly before it.
    Chunk(FleetPath, Chunk),
    /// Each minion appears once, except that another outcome may follow [`Outcome::Running`] or
    /// [`Outcome::Unreachable`].
    Outcomes(Vec<(FleetPath, Outcome)>),
    /// Only shows that the master is alive.
    Working,
    Done,
    Error(Failure),
    /// What a peer of level 1 gets in place of [`Response::Error`]: the message without its kind.
    Failed(String),
    Denied(Denial),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeyEntry {
    pub key: KeyRef,
    pub public_key: Option<MinionPublicKey>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ImportEffect {
    Recorded,
    /// The ledger has the key so already, or knows better.
    Nothing,
    Refused(String),
}

/// One ledger event, for people.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogLine {
    /// The position in the Raft log. Events of one command share it.
    pub index: LogIndex,
    pub at: Timestamp,
    /// Such as `KeyAccepted` or `AesRotated`.
    pub event: String,
    pub minion: Option<FleetPath>,
    pub certname: Option<Certname>,
    pub fingerprint: Option<Fingerprint>,
    pub epoch: Option<Epoch>,
    /// An operator's name, or what acted by itself, such as `autosign_file`.
    pub who: String,
    /// The master that the event is about, or else the one that was asked.
    pub master: String,
    /// The level that the cluster rose to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub level: Option<Level>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ClusterStatus {
    pub cluster_id: Option<String>,
    /// The leader's address. `None` unless it has just confirmed a quorum.
    pub leader: Option<String>,
    /// Raft's term, which every election raises.
    pub term: u64,
    /// As applied on the master that was asked.
    pub aes_epoch: Epoch,
    /// The cluster's level, as applied on the master that was asked.
    #[serde(default, skip_serializing_if = "Level::is_one")]
    pub level: Level,
    pub masters: Vec<MasterStatus>,
    /// Whole sentences on what needs attention, such as key policies that differ.
    pub warnings: Vec<String>,
    /// Each accepted branch directly below, and its live links at all masters.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub branches: Vec<(FleetPath, usize)>,
    /// The current revisions, as applied on the master that was asked.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub revisions: Layers,
    /// The keys that wait to be accepted, as applied on the master that was asked.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pending_keys: Option<usize>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MasterStatus {
    pub address: String,
    pub role: Role,
    pub is_drained: bool,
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
    pub applied_index: LogIndex,
    pub aes_epoch: Epoch,
    pub minions_connected: usize,
    pub syndics_connected: usize,
    pub version: String,
    /// The highest level that its release supports.
    #[serde(default, skip_serializing_if = "Level::is_one")]
    pub highest_level: Level,
    /// `None` from a master of 0.1.0.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub health: Option<Health>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Health {
    /// Why it gives its minions and the leadership away, if it does.
    pub unfit: Option<String>,
    /// Its syndics' live links to the tier above. `None` if it has no `syndic_master`.
    pub uplinks: Option<usize>,
    /// Its minions that hold a standby at another master.
    pub with_standby: usize,
    /// Its minions' returns with a retcode other than 0, and interrupted jobs, since it started.
    pub failed_returns: u64,
    /// How long the last confirmation of the quorum took.
    pub quorum_latency: Option<Duration>,
    /// When it last sent a whole backup.
    pub last_backup: Option<Timestamp>,
    /// `None` while the cluster has no revision of its own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub folders: Option<FolderState>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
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
    /// The level that the cluster, and each branch and minion, must have to run the job as meant.
    #[serde(default, skip_serializing_if = "Level::is_one")]
    pub needs: Level,
    /// The revision to read in place of the current one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub revision: Option<RevisionId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub metadata: Option<Value>,
    /// The batch run whose jid it takes; see [`WorkRequest::Batch`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub wave_of: Option<JobId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Operation {
    Drain,
    Undrain,
    Remove,
    /// Without a name, to any fit master.
    TransferLeader,
}

/// What one master's stored events come to, up to an index that all masters were given.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Replay {
    pub index: LogIndex,
    pub events: u64,
    /// In hex. Masters of any two releases give the same hash for the same events.
    pub hash: String,
    /// Whether the state that the master serves from is the one that its events give.
    pub matches_memory: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BackupHeading {
    pub root_key: Secret,
    pub taken: Timestamp,
    #[serde(default, skip_serializing_if = "Generations::is_empty")]
    pub generations: Box<Generations>,
    /// Whether a removed master may know this master's `cluster_secret`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_secret_retired: bool,
}

/// What a command left in the ledger, and the log index of that command.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoredRecord {
    pub index: LogIndex,
    #[serde(with = "serde_bytes")]
    pub bytes: Vec<u8>,
}

/// One of Salt's events.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Event {
    pub tag: String,
    pub data: Value,
    /// What belongs under `return` in the data. Masters do not decode it.
    pub returned: Option<Return>,
    /// Only for a listener that has asked for it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cursor: Option<Cursor>,
}

/// What is wrong with a target, and where.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TargetFault {
    pub cause: String,
    pub expression: String,
    /// In characters.
    pub offset: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JobSummary {
    pub jid: Jid,
    pub call: Arc<Call>,
    pub target: Target,
    pub who: String,
    /// Left empty in a list of jobs.
    pub minions: Vec<FleetPath>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub metadata: Option<Value>,
    /// Of a batch run, a rollout or an orchestration. It is left out in a list of jobs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub progress: Option<Value>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ActiveJob {
    pub summary: JobSummary,
    pub shared_ids: Vec<String>,
    /// Each with the process id of the minion, if its grains give it.
    pub running: Vec<(FleetPath, Option<u64>)>,
    pub returned: Vec<FleetPath>,
}

/// A cluster and every branch below it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Tree {
    pub name: String,
    pub minions: Headcount,
    /// In the order of their paths.
    pub branches: Vec<BranchState>,
}

/// The minions of one cluster, without those of its branches.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Headcount {
    /// `None` behind a link that is down.
    pub up: Option<usize>,
    pub total: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BranchState {
    pub path: FleetPath,
    pub link: LinkState,
    pub syndics: Vec<SyndicState>,
    pub minions: Headcount,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum LinkState {
    Up,
    Down,
    /// A link above it is down.
    Unknown,
    /// With a whole sentence on why.
    Refused(String),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SyndicState {
    /// The lower master that it runs beside.
    pub address: String,
    pub upper_master: String,
}
