//! A session that a second master keeps ready, so that a minion whose master dies needs no login.
//!
//! The minion's master asks for it, and passes it on in the live session. It is good for one use.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::login::{Grant, HANDSHAKE_LIMIT, Instance};
use crate::{Address, Fingerprint, FleetPath, Level, LogIndex};

/// A process that has logged in at the master that asks.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Wish {
    pub minion: FleetPath,
    /// The ledger index at which its key was accepted.
    pub since: LogIndex,
    /// The key that it has proved there. One that has been replaced since gets no standby.
    pub key: Fingerprint,
    pub instance: Instance,
    pub level: Level,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Standby {
    /// The second master's login address.
    pub master: Address,
    /// It names no masters, and its AES key is of no epoch. The first heartbeat brings the current ones.
    pub grant: Grant,
    /// The minion connects at a random moment within this time, so that not all do at once.
    pub within: Duration,
}

impl Standby {
    /// How long the second master's bus has to connect, and then that master to answer. The minion then logs in instead.
    /// It grows with the crowd that arrives there.
    pub fn patience(&self) -> Duration {
        const FOR_ONE: Duration = Duration::from_secs(2);
        FOR_ONE
            .saturating_add(self.within.saturating_mul(10))
            .min(HANDSHAKE_LIMIT)
    }
}
