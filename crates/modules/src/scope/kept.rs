//! The revisions and the pillar of the last state run, on which a schedule goes on while no master answers.

use std::path::PathBuf;

use brine_config::MinionConfig;
use brine_os::files::{self, Readers};
use brine_protocol::files::Pillar;
use brine_protocol::revision::Layers;
use brine_protocol::{Level, Leveled, codec};
use brine_upstream::FilesError;
use serde::{Deserialize, Serialize};

use crate::reply::Failure;

/// Names are permanent.
#[derive(PartialEq, Serialize, Deserialize)]
pub(crate) struct Kept {
    pub(super) layers: Layers,
    pub(super) pillars: Vec<Pillar>,
}

impl Leveled for Kept {
    fn level(&self) -> Level {
        Level::TWO
    }
}

fn path(config: &MinionConfig) -> PathBuf {
    config.state_dir.join("last-pillar")
}

impl Kept {
    pub(super) fn read(config: &MinionConfig) -> Option<Self> {
        codec::decode(&files::read(&path(config)).ok()??).ok()
    }

    /// What cannot be kept must not leave an older revision to be applied.
    pub(super) fn write(&self, config: &MinionConfig) {
        if Self::read(config).as_ref() != Some(self)
            && let Err(error) =
                files::replace(&path(config), &codec::encode_leveled(self), Readers::Owner)
        {
            tracing::warn!("scheduled states will not run while no master answers: {error}");
            Self::remove(config);
        }
    }

    pub(crate) fn remove(config: &MinionConfig) {
        drop(std::fs::remove_file(path(config)));
    }
}

/// A master that refuses, as it does after a delete, has answered.
pub(super) fn is_silence(failure: &Failure) -> bool {
    matches!(failure.downcast_ref(), Some(FilesError::Unavailable(_)))
}
