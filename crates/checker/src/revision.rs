//! What was published as files and pillar, and what state runs read of it.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::Time;

/// A `fileserver.update`, of folders in which one file and one value of pillar hold `edition`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Update {
    /// Each has a higher one than those before it.
    pub edition: u64,
    pub end: Time,
    /// What it reported as published. Without one, it may take effect at any later time, or never.
    pub revision: Option<String>,
}

/// One `state.apply`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StateRun {
    pub master: String,
    pub start: Time,
    pub end: Time,
    /// Of each minion whose states ran.
    pub readings: BTreeMap<String, Reading>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reading {
    pub revision: String,
    /// The editions of the file and of the pillar.
    pub file: u64,
    pub pillar: u64,
    /// The minion for which that pillar was rendered.
    pub pillar_of: String,
}

impl fmt::Display for StateRun {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "the state run at {} ({} to {})",
            self.master, self.start, self.end
        )
    }
}
