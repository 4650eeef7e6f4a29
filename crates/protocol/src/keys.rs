//! How keys are named and changed. The ledger stores these for good, so their names are permanent.

use serde::{Deserialize, Serialize};

use crate::{Fingerprint, FleetPath, MinionPublicKey};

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
    pub id: FleetPath,
    pub state: KeyState,
    pub fingerprint: Fingerprint,
}

/// A minion's key, and the state that it has outside the ledger.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ImportedKey {
    pub id: FleetPath,
    pub key: MinionPublicKey,
    pub state: KeyState,
}

impl ImportedKey {
    pub fn to_ref(&self) -> KeyRef {
        KeyRef {
            id: self.id.clone(),
            state: self.state,
            fingerprint: self.key.fingerprint(),
        }
    }
}
