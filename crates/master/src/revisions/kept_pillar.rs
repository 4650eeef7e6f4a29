//! The last pillar that the tiers above gave each minion, for when they cannot be reached.

use crate::cluster::root::Root;
use crate::cluster::root::Use;

use std::fs;
use std::path::{Path, PathBuf};

use brine_os::files::{self, Readers};
use brine_protocol::files::{Pillar, PillarQuery};
use brine_protocol::revision::Digest;
use brine_protocol::seal::{self, Purpose};
use brine_protocol::{FleetPath, Level, Leveled, LogIndex, codec};
use serde::{Deserialize, Serialize};

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Kept {
    pub(super) query: PillarQuery,
    /// When the key was accepted that asked. A host that takes over the id does not get it.
    pub(super) since: LogIndex,
    /// The sealed pillar of each layer that it was rendered from.
    pub(super) sources: Vec<Digest>,
    pub(super) pillars: Vec<Pillar>,
}

impl Leveled for Kept {
    fn level(&self) -> Level {
        Level::TWO
    }
}

/// One sealed file for each minion and its sources. Its methods block.
pub(super) struct KeptPillars {
    pub(super) folder: PathBuf,
    pub(super) root: std::sync::Arc<Root>,
}

impl KeptPillars {
    fn path(&self, minion: &FleetPath, sources: &[Digest]) -> PathBuf {
        let name = Digest::of(&codec::encode(&(minion, sources)));
        self.folder.join(name.to_string())
    }

    pub(super) fn read(&self, path: &Path) -> Option<Kept> {
        let sealed = fs::read(path).ok()?;
        self.root
            .open(Use::Pillar, |key| {
                seal::open(key, Purpose::KeptPillar, &sealed)
            })
            .ok()
    }

    pub(super) fn get(&self, minion: &FleetPath, sources: &[Digest]) -> Option<Kept> {
        self.read(&self.path(minion, sources))
            .filter(|kept| kept.query.minion == *minion && kept.sources == sources)
    }

    pub(super) fn put(&self, kept: &Kept) -> anyhow::Result<()> {
        if self.get(&kept.query.minion, &kept.sources).as_ref() != Some(kept) {
            files::private_folder(&self.folder)?;
            let sealed = seal::seal_leveled(&self.root.key(Use::Pillar), Purpose::KeptPillar, kept);
            files::replace(
                &self.path(&kept.query.minion, &kept.sources),
                &sealed,
                Readers::Owner,
            )?;
        }
        Ok(())
    }

    pub(super) fn paths(&self) -> Vec<PathBuf> {
        let children = fs::read_dir(&self.folder).into_iter().flatten().flatten();
        children.map(|child| child.path()).collect()
    }
}
