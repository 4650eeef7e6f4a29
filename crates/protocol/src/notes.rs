//! What a minion leaves with its masters: its part of the mine, and how its last state run went.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::codec;
use crate::revision::Layers;
use crate::{FleetPath, Target, Timestamp};

/// They stand in the minion's line of the roster, and so end with its key.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Notes {
    pub mine: Option<Mine>,
    pub last_run: Option<Arc<LastRun>>,
}

/// [`MineEntries`], which stay encoded.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mine(Arc<ByteBuf>);

/// By the name of the function.
pub type MineEntries = BTreeMap<String, MineEntry>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MineEntry {
    /// Encoded. Masters pass it on as it is, so one minion's bad bytes spoil no other's entry.
    pub value: ByteBuf,
    /// The minions that may read it. Without it, all may.
    pub readers: Option<Target>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LastRun {
    pub revisions: Layers,
    /// By the clock of the master that was told.
    pub at: Timestamp,
    /// Whether it applied all that the top file gives.
    pub is_highstate: bool,
    /// `None` if the states or the pillar did not compile.
    pub counts: Option<Counts>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts {
    pub states: u32,
    pub failed: u32,
    pub changed: u32,
}

/// A change to the notes of the minion that sends it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Post {
    Mine {
        /// Whether all other entries go.
        clears: bool,
        /// `None` removes an entry.
        entries: BTreeMap<String, Option<MineEntry>>,
    },
    Run(LastRun),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct MineQuery {
    /// A minion can name only itself, and a branch only one of its own.
    pub reader: FleetPath,
    pub target: Target,
    pub function: String,
}

impl Notes {
    /// The most that one minion's notes may take.
    pub const MAX_BYTES: usize = 1 << 20;

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Roughly the bytes that they take in a message.
    pub fn size(&self) -> usize {
        let run = self
            .last_run
            .as_ref()
            .map_or(0, |run| 64 + 32 * run.revisions.len());
        run + self.mine.as_ref().map_or(0, |mine| mine.0.len())
    }

    /// The notes once `post` is made.
    pub fn after(&self, post: &Post) -> Self {
        let mut notes = self.clone();
        match post {
            Post::Run(run) => notes.last_run = Some(run.clone().into()),
            Post::Mine { clears, entries } => {
                let mut all = self
                    .mine
                    .as_ref()
                    .filter(|_| !clears)
                    .map(Mine::decode)
                    .unwrap_or_default();
                all.retain(|name, _| !entries.contains_key(name));
                all.extend(
                    entries
                        .iter()
                        .filter_map(|(name, entry)| Some((name.clone(), entry.clone()?))),
                );
                notes.mine = (!all.is_empty()).then(|| Mine(Arc::new(codec::encode(&all).into())));
            }
        }
        notes
    }
}

impl Mine {
    /// Bytes that are no entries harm only the minion or the branch that sent them.
    pub fn decode(&self) -> MineEntries {
        codec::decode(&self.0).unwrap_or_default()
    }
}

impl std::fmt::Debug for Mine {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Mine(..)")
    }
}
