//! Commands, as they stand in the Raft log. Names are permanent.

use brine_protocol::operator::{KeyAction, KeyRef};
use brine_protocol::{Epoch, Fingerprint, MinionId, MinionPublicKey, RequestId, Salt, Timestamp};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Command {
    pub origin: Origin,
    /// Makes the new AES key, should the command rotate it.
    pub salt: Salt,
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
    Found { identity: Fingerprint },
    /// A minion has proved that it holds `key`.
    Request {
        id: MinionId,
        key: MinionPublicKey,
        verdict: Verdict,
    },
    Change {
        action: KeyAction,
        keys: Vec<KeyRef>,
    },
    /// With `from`, only if that is still the epoch, so that timers on several masters rotate once.
    Rotate { from: Option<Epoch> },
}

/// What the key policy of the master that was asked makes of a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Verdict {
    /// Leave it to an operator.
    Hold,
    Accept,
    Reject,
    /// Accept, also in place of another key that holds the id.
    Replace,
}
