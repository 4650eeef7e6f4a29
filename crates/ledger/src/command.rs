//! Commands, as they stand in the Raft log. Names are permanent.

use brine_protocol::branch::SealedUplinkKey;
use brine_protocol::keys::{ImportedKey, KeyAction, KeyRef};
use brine_protocol::{
    Epoch, Fingerprint, FleetPath, KdfSalt, MinionPublicKey, RequestId, Timestamp, TokenId,
    VerifyingKey,
};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Command {
    pub origin: Origin,
    /// Makes the new AES key, should the command rotate it.
    pub salt: KdfSalt,
    pub action: Action,
}

/// Who asked, where and when.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Origin {
    pub request: RequestId,
    pub at: Timestamp,
    pub who: String,
    pub master: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Action {
    /// Names the cluster's public key, and starts the first epoch.
    Found {
        identity: Fingerprint,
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
        node: u64,
        name: String,
        others: Vec<u64>,
        needed: usize,
    },
    Undrain {
        node: u64,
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
