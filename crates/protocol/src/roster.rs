//! What a cluster knows of the minions and branches under it.

mod grains;

use serde::{Deserialize, Serialize};

pub use self::grains::{Grains, GrainsDigest, GrainsModels};
use crate::notes::Notes;
use crate::{Fingerprint, FleetPath, Level, Leveled, LogIndex};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Listing {
    Minion {
        /// The index at which its own cluster accepted it. A job names this, so a key that is
        /// accepted under the same id later is not meant.
        since: LogIndex,
        grains: Option<Grains>,
        #[serde(default, skip_serializing_if = "Notes::is_empty")]
        notes: Notes,
    },
    Branch(BranchListing),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum BranchListing {
    /// It is accepted, and has never said who is in it.
    Unheard,
    /// Its cluster's key is known so that a loop shows.
    Cluster(Fingerprint),
    /// It would close a loop, and counts as empty.
    Refused,
}

impl Leveled for Listing {
    fn level(&self) -> Level {
        use BranchListing::*;
        match self {
            Self::Minion { notes, .. } if !notes.is_empty() => Level::TWO,
            Self::Minion { .. } | Self::Branch(Unheard | Cluster(_) | Refused) => Level::ONE,
        }
    }
}

impl Listing {
    /// Roughly the bytes that it takes in a message.
    pub fn size(&self) -> usize {
        match self {
            Self::Minion { grains, notes, .. } => {
                64 + grains.as_ref().map_or(0, Grains::size) + notes.size()
            }
            Self::Branch(_) => 64,
        }
    }
}

/// One line of the roster, as masters store it and copy it to each other.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RosterEntry {
    pub path: FleetPath,
    pub version: RosterVersion,
    /// `None` once it is gone.
    pub listing: Option<Listing>,
}

/// Of two entries on one path, the one with the greater version holds, on every master.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct RosterVersion {
    /// The index at which this cluster accepted the key that vouches for the entry. The entry ends
    /// with that key.
    pub holder_since: LogIndex,
    pub count: u64,
    /// Random, to break a tie.
    pub writer: u64,
}
