//! What a cluster knows of the minions and branches under it.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use sha2::{Digest, Sha256};

use crate::notes::Notes;
use crate::{Fingerprint, FleetPath, Level, Leveled, LogIndex, Map, Value, codec};

/// A minion's grains. They stay encoded, which takes a fifth of the memory.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grains(Arc<ByteBuf>);

/// Tells a master whether it has a minion's grains, without their being sent.
pub type GrainsDigest = u64;

impl Grains {
    pub const MAX_BYTES: usize = 1 << 20;

    pub fn new(grains: &Map<String, Value>) -> Self {
        Self(Arc::new(codec::encode(grains).into()))
    }

    pub fn size(&self) -> usize {
        self.0.len()
    }

    pub fn digest(&self) -> GrainsDigest {
        Sha256::digest(&**self.0)
            .first_chunk()
            .map_or(0, |start| u64::from_be_bytes(*start))
    }

    /// Bytes that are no map match no target, and harm only the minion that sent them.
    pub fn decode(&self) -> Map<String, Value> {
        codec::decode(&self.0).unwrap_or_default()
    }

    /// As [`Self::decode`], and several times quicker for a few of them.
    pub fn decode_some(&self, is_wanted: impl Fn(&str) -> bool) -> Map<String, Value> {
        codec::decode_some(&self.0, is_wanted).unwrap_or_default()
    }
}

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
