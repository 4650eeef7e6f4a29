//! A session that a second master keeps ready, so that a minion whose master dies needs no login.
//!
//! The minion's master asks for it, and passes it on in the live session. It is good for one use.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::login::{Grant, Instance};
use crate::{Address, FleetPath, Level, LogIndex};

/// A process that has logged in at the master that asks.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Wish {
    pub minion: FleetPath,
    /// The ledger index at which its key was accepted.
    pub since: LogIndex,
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
