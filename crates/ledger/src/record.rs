//! Events, as they are kept for good. Names are permanent.

use brine_protocol::branch::SealedUplinkKey;
use brine_protocol::ca::Certname;
use brine_protocol::keys::{KeyRef, KeyState};
use brine_protocol::revision::{Layers, Publication, RevisionId};
use brine_protocol::{
    Epoch, Fingerprint, FleetPath, KdfSalt, Level, Leveled, MinionPublicKey, NodeId, Timestamp,
    TokenId, VerifyingKey,
};
use serde::{Deserialize, Serialize};

use crate::{Masters, Origin};

/// All that came of one command. It takes effect as a whole.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Record {
    pub origin: Origin,
    pub events: Vec<Event>,
    pub refused: Vec<(KeyRef, Refusal)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub enum Event {
    ClusterFounded {
        identity: Fingerprint,
        /// The highest level that all founders support.
        #[serde(default, skip_serializing_if = "Level::is_one")]
        level: Level,
        /// The founders. At level 1 the ledger keeps no list of masters.
        #[serde(default, skip_serializing_if = "Masters::is_empty")]
        masters: Masters,
    },
    /// The key is pending under an id that no other key holds.
    KeyRequested {
        id: FleetPath,
        key: MinionPublicKey,
    },
    /// Another key holds the id. This one replaces any key that was denied before it.
    KeyDenied {
        id: FleetPath,
        key: MinionPublicKey,
    },
    KeyAccepted {
        id: FleetPath,
        fingerprint: Fingerprint,
    },
    KeyRejected {
        id: FleetPath,
        fingerprint: Fingerprint,
    },
    KeyDeleted {
        id: FleetPath,
        fingerprint: Fingerprint,
    },
    /// The AES key of `epoch` comes from the cluster's root key and `salt`.
    AesRotated {
        epoch: Epoch,
        salt: KdfSalt,
    },
    MasterDrained {
        node: NodeId,
        name: String,
    },
    MasterUndrained {
        node: NodeId,
        name: String,
    },
    /// The masters before this are of another incarnation.
    ClusterRestored,
    UplinkKeyMade {
        fingerprint: Fingerprint,
        sealed: SealedUplinkKey,
    },
    UplinkPinned {
        key: VerifyingKey,
    },
    LoggedOut {
        token: TokenId,
        expires: Timestamp,
    },
    Ca(Box<crate::ca::Event>),
    /// `masters` are the members at that time, from which later joins and removals count.
    LevelRaised {
        level: Level,
        masters: Masters,
    },
    /// The master holds the root key and gets the ledger. It may not vote yet.
    MasterJoined {
        node: NodeId,
        name: String,
    },
    MasterRemoved {
        node: NodeId,
        name: String,
    },
    RevisionPublished(Publication),
    RevisionsInherited(Layers),
    /// Jobs read it from here on.
    RevisionActivated {
        revision: RevisionId,
    },
    /// The accepted key has vouched for this one, which takes its place. The id stays accepted without a break.
    KeyReplaced {
        id: FleetPath,
        key: MinionPublicKey,
    },
    Enrolment(Box<crate::enrolment::Event>),
    Root(Box<crate::root::Step>),
    UserLoggedOut(String),
    LoginsHeld,
    LoginsReleased,
    /// The digest is that of the segment's file, which holds that of the one before.
    AuditSealed {
        number: u64,
        digest: brine_protocol::revision::Digest,
    },
}

impl Leveled for Event {
    fn level(&self) -> Level {
        match self {
            Self::KeyRequested { .. }
            | Self::KeyDenied { .. }
            | Self::KeyAccepted { .. }
            | Self::KeyRejected { .. }
            | Self::KeyDeleted { .. }
            | Self::AesRotated { .. }
            | Self::MasterDrained { .. }
            | Self::MasterUndrained { .. }
            | Self::ClusterRestored
            | Self::UplinkKeyMade { .. }
            | Self::UplinkPinned { .. }
            | Self::LoggedOut { .. } => Level::ONE,
            Self::Ca(event) => event.level(),
            Self::MasterJoined { .. }
            | Self::MasterRemoved { .. }
            | Self::RevisionPublished(_)
            | Self::RevisionActivated { .. }
            | Self::KeyReplaced { .. }
            | Self::Enrolment(_)
            | Self::Root(_)
            | Self::UserLoggedOut(_)
            | Self::LoginsHeld
            | Self::LoginsReleased
            | Self::AuditSealed { .. }
            | Self::RevisionsInherited(_) => Level::TWO,
            Self::ClusterFounded { level, .. } => *level,
            Self::LevelRaised { level, .. } => Level::TWO.max(*level),
        }
    }
}

impl Leveled for Record {
    fn level(&self) -> Level {
        Level::of_all(&self.events)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
pub enum Refusal {
    #[error("it was deleted meanwhile")]
    Gone,
    #[error("the key changed meanwhile, and is now {held}")]
    KeyChanged { held: Fingerprint },
    #[error("it is {} now", name(*.now))]
    StateChanged { now: KeyState },
    #[error("another key holds this id; delete the denied key instead")]
    IdHeld,
    #[error("one command can change an id's keys only once")]
    Repeated,
    #[error("another key holds this id here: {held}")]
    OtherKey { held: Fingerprint },
    #[error("it is {} here", name(*.state))]
    Decided { state: KeyState },
    #[error("it was deleted here, and only `brine-key` can bring it back")]
    Deleted,
    #[error("only the keys of this cluster's own minions can be imported")]
    NotAMinion,
    #[error(
        "the ledger holds {} keys that are not accepted",
        crate::MAX_UNACCEPTED
    )]
    Full,
}

fn name(state: KeyState) -> &'static str {
    match state {
        KeyState::Accepted => "accepted",
        KeyState::Denied => "denied",
        KeyState::Pending => "unaccepted",
        KeyState::Rejected => "rejected",
    }
}

/// The answer to a command. A repeat of the command gets the same.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Receipt {
    pub refused: Vec<(KeyRef, Refusal)>,
    pub rotated: Option<Epoch>,
}

impl Event {
    pub fn name(&self) -> &'static str {
        match self {
            Self::ClusterFounded { .. } => "ClusterFounded",
            Self::KeyRequested { .. } => "KeyRequested",
            Self::KeyDenied { .. } => "KeyDenied",
            Self::KeyAccepted { .. } => "KeyAccepted",
            Self::KeyRejected { .. } => "KeyRejected",
            Self::KeyDeleted { .. } => "KeyDeleted",
            Self::AesRotated { .. } => "AesRotated",
            Self::MasterDrained { .. } => "MasterDrained",
            Self::MasterUndrained { .. } => "MasterUndrained",
            Self::ClusterRestored => "ClusterRestored",
            Self::UplinkKeyMade { .. } => "UplinkKeyMade",
            Self::UplinkPinned { .. } => "UplinkPinned",
            Self::LoggedOut { .. } => "LoggedOut",
            Self::LevelRaised { .. } => "LevelRaised",
            Self::MasterJoined { .. } => "MasterJoined",
            Self::MasterRemoved { .. } => "MasterRemoved",
            Self::RevisionPublished(_) => "RevisionPublished",
            Self::RevisionActivated { .. } => "RevisionActivated",
            Self::RevisionsInherited(_) => "RevisionsInherited",
            Self::Ca(event) => event.name(),
            Self::KeyReplaced { .. } => "KeyReplaced",
            Self::Enrolment(event) => event.name(),
            Self::Root(step) => step.name(),
            Self::UserLoggedOut(_) => "UserLoggedOut",
            Self::LoginsHeld => "LoginsHeld",
            Self::LoginsReleased => "LoginsReleased",
            Self::AuditSealed { .. } => "AuditSealed",
        }
    }

    pub fn minion(&self) -> Option<&FleetPath> {
        match self {
            Self::KeyRequested { id, .. }
            | Self::KeyDenied { id, .. }
            | Self::KeyAccepted { id, .. }
            | Self::KeyRejected { id, .. }
            | Self::KeyReplaced { id, .. }
            | Self::KeyDeleted { id, .. } => Some(id),
            Self::Enrolment(event) => event.minion(),
            _ => None,
        }
    }

    pub fn certname(&self) -> Option<&Certname> {
        match self {
            Self::Ca(event) => event.certname(),
            _ => None,
        }
    }

    pub fn fingerprint(&self) -> Option<Fingerprint> {
        match self {
            Self::KeyRequested { key, .. }
            | Self::KeyDenied { key, .. }
            | Self::KeyReplaced { key, .. } => Some(key.fingerprint()),
            Self::ClusterFounded {
                identity: fingerprint,
                ..
            }
            | Self::KeyAccepted { fingerprint, .. }
            | Self::KeyRejected { fingerprint, .. }
            | Self::UplinkKeyMade { fingerprint, .. }
            | Self::KeyDeleted { fingerprint, .. } => Some(*fingerprint),
            Self::UplinkPinned { key } => Some(key.fingerprint()),
            Self::Root(step) if let crate::root::Step::RootPrepared { identity, .. } = &**step => {
                Some(identity.fingerprint())
            }
            Self::AesRotated { .. }
            | Self::MasterDrained { .. }
            | Self::MasterUndrained { .. }
            | Self::LoggedOut { .. }
            | Self::Ca(_)
            | Self::LevelRaised { .. }
            | Self::MasterJoined { .. }
            | Self::MasterRemoved { .. }
            | Self::RevisionPublished(_)
            | Self::RevisionActivated { .. }
            | Self::RevisionsInherited(_)
            | Self::Enrolment(_)
            | Self::Root(_)
            | Self::UserLoggedOut(_)
            | Self::LoginsHeld
            | Self::LoginsReleased
            | Self::AuditSealed { .. }
            | Self::ClusterRestored => None,
        }
    }

    /// The master that it is about.
    pub fn master(&self) -> Option<&str> {
        match self {
            Self::MasterDrained { name, .. }
            | Self::MasterUndrained { name, .. }
            | Self::MasterJoined { name, .. }
            | Self::MasterRemoved { name, .. } => Some(name),
            _ => None,
        }
    }

    /// The level that the cluster rose to.
    pub fn raised_to(&self) -> Option<Level> {
        match self {
            Self::LevelRaised { level, .. } => Some(*level),
            _ => None,
        }
    }

    pub fn epoch(&self) -> Option<Epoch> {
        match self {
            Self::AesRotated { epoch, .. } => Some(*epoch),
            _ => None,
        }
    }
}
