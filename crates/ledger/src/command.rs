//! Commands, as they stand in the Raft log. Names are permanent.
//!
//! Every master decides each command for itself. One that ignored a field would store another
//! record than the rest, so an unknown field is an error.

use std::collections::BTreeMap;

use brine_protocol::branch::SealedUplinkKey;
use brine_protocol::keys::{ImportedKey, KeyAction, KeyRef};
use brine_protocol::revision::{Layers, Publication, RevisionId};
use brine_protocol::{
    Epoch, Fingerprint, FleetPath, KdfSalt, Level, Leveled, MinionPublicKey, NodeId, RequestId,
    Timestamp, TokenId, VerifyingKey,
};
use serde::{Deserialize, Serialize};

use crate::Activation;

/// The members of a cluster, each with its name.
pub type Masters = BTreeMap<NodeId, String>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Command {
    pub origin: Origin,
    /// Makes the new AES key, should the command rotate it.
    pub salt: KdfSalt,
    pub action: Action,
}

/// Who asked, where and when.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Origin {
    pub request: RequestId,
    pub at: Timestamp,
    pub who: String,
    pub master: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub enum Action {
    /// Names the cluster's public key, and starts the first epoch.
    Found {
        identity: Fingerprint,
        /// The highest level that all founders support.
        #[serde(default, skip_serializing_if = "Level::is_one")]
        level: Level,
        /// The founders. At level 1 the ledger keeps no list of masters.
        #[serde(default, skip_serializing_if = "Masters::is_empty")]
        masters: Masters,
    },
    /// A minion has proved that it holds `key`.
    Request {
        id: FleetPath,
        key: MinionPublicKey,
        verdict: PolicyDecision,
    },
    Change {
        action: KeyAction,
        keys: Vec<KeyRef>,
    },
    /// Keys with the states that they have elsewhere. It overrules no decision made here.
    Import {
        keys: Vec<ImportedKey>,
    },
    /// With `from`, only if that is still the epoch, so that timers on several masters rotate once.
    Rotate {
        from: Option<Epoch>,
    },
    /// Only if at least `needed` of the `others` are not drained, so that two drains at once
    /// cannot both count on each other's master.
    Drain {
        node: NodeId,
        name: String,
        others: Vec<NodeId>,
        needed: usize,
    },
    Undrain {
        node: NodeId,
        name: String,
    },
    /// The first command after a restore or a recovery.
    Restore,
    /// Gives the cluster the key with which its syndics log in, unless it has one.
    MakeUplinkKey {
        fingerprint: Fingerprint,
        sealed: SealedUplinkKey,
    },
    /// Pins the cluster above, unless one is pinned and not to be replaced.
    PinUplink {
        key: VerifyingKey,
        replace: bool,
    },
    LogOut {
        token: TokenId,
        expires: Timestamp,
    },
    Ca(Box<crate::ca::Order>),
    /// Proposed only once all of the `masters` have said that they support the level.
    RaiseLevel {
        to: Level,
        masters: Masters,
    },
    /// Records that Raft has taken a master in.
    RecordJoin {
        node: NodeId,
        name: String,
    },
    /// Records that Raft has put a master out.
    RecordRemoval {
        node: NodeId,
    },
    /// Proposed only once a majority of the masters hold all of the revision.
    PublishRevision {
        publication: Publication,
        activation: Activation,
    },
    /// Records what is current above, once a majority holds it, unless `in_place_of` is outdated.
    InheritRevisions {
        layers: Layers,
        in_place_of: Layers,
    },
    /// Makes a kept revision current.
    ActivateRevision {
        revision: RevisionId,
    },
    Enrol(Box<crate::enrolment::Action>),
    Root {
        step: Box<crate::root::Step>,
        since: brine_protocol::LogIndex,
    },
    /// Ends every token of the API that was given out under this name.
    LogOutUser(String),
    /// As [`Self::Restore`], but no minion logs in until the next. A ledger at level 1 rises to level 2 for that.
    RestoreHolding,
    ReleaseLogins,
    /// Adds a segment to the audit log, if that is the next. It is proposed once a majority holds the segment.
    SealAudit {
        number: u64,
        digest: brine_protocol::revision::Digest,
    },
}

impl Leveled for Action {
    fn level(&self) -> Level {
        match self {
            Self::Request { .. }
            | Self::Change { .. }
            | Self::Import { .. }
            | Self::Rotate { .. }
            | Self::Drain { .. }
            | Self::Undrain { .. }
            | Self::Restore
            | Self::MakeUplinkKey { .. }
            | Self::PinUplink { .. }
            | Self::LogOut { .. } => Level::ONE,
            Self::Ca(order) => order.action.level(),
            Self::RecordJoin { .. }
            | Self::RecordRemoval { .. }
            | Self::PublishRevision { .. }
            | Self::ActivateRevision { .. }
            | Self::Enrol(_)
            | Self::Root { .. }
            | Self::LogOutUser(_)
            | Self::RestoreHolding
            | Self::ReleaseLogins
            | Self::SealAudit { .. }
            | Self::InheritRevisions { .. } => Level::TWO,
            Self::Found { level, .. } => *level,
            Self::RaiseLevel { to, .. } => Level::TWO.max(*to),
        }
    }
}

impl Action {
    /// The level that the cluster must have before this may be proposed. The actions that set
    /// the level need none.
    pub fn cluster_needs(&self) -> Level {
        match self {
            Self::Found { .. } | Self::RaiseLevel { .. } | Self::RestoreHolding => Level::ONE,
            action => action.level(),
        }
    }
}

impl Leveled for Command {
    fn level(&self) -> Level {
        self.action.level()
    }
}

/// What the key policy of the master that was asked makes of a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum PolicyDecision {
    /// Leave it to an operator.
    Hold,
    Accept,
    Reject,
    /// Accept, also in place of another key that holds the id.
    Replace,
}
