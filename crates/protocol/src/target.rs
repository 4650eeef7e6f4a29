//! Targets, as typed and as resolved. The job history stores these, so their names are permanent.

use serde::{Deserialize, Serialize};

use crate::{FleetPath, Level, Leveled, LogIndex};

/// Which minions a job is for, as the operator typed it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Target {
    pub kind: TargetKind,
    pub expression: String,
    /// What separates the parts of a grain's name.
    pub delimiter: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum TargetKind {
    Glob,
    List,
    Pcre,
    Grain,
    GrainPcre,
    Ipcidr,
    Nodegroup,
    Compound,
}

/// What a target resolves to.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Matched {
    /// In order.
    pub targets: Vec<TargetRef>,
    /// Listed ids that no accepted key has, and branches that have never said who is in them.
    pub unknown: Vec<FleetPath>,
    /// The ids of targets that stand in more than one cluster, in order.
    pub shared_ids: Vec<String>,
}

/// One minion, under one acceptance of its key. It is encoded as a pair.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(from = "(FleetPath, LogIndex)", into = "(FleetPath, LogIndex)")]
pub struct TargetRef {
    pub path: FleetPath,
    /// Where its own cluster's ledger accepted it. A key that is accepted later is not meant.
    pub since: LogIndex,
}

impl From<(FleetPath, LogIndex)> for TargetRef {
    fn from((path, since): (FleetPath, LogIndex)) -> Self {
        Self { path, since }
    }
}

impl From<TargetRef> for (FleetPath, LogIndex) {
    fn from(target: TargetRef) -> Self {
        (target.path, target.since)
    }
}

impl Target {
    pub fn new(kind: TargetKind, expression: impl Into<String>) -> Self {
        Self {
            kind,
            expression: expression.into(),
            delimiter: ":".into(),
        }
    }

    /// For these minions, and for no minion with the same id in another tier.
    pub fn exactly<'a>(minions: impl IntoIterator<Item = &'a FleetPath>) -> Self {
        // Every id ends in a comma: in a list without any, a space in an id would separate two.
        let entries = minions.into_iter().map(|minion| format!("/{minion},"));
        Self::new(TargetKind::List, entries.collect::<String>())
    }

    /// The entries of a list: separated by commas or, if it has none, by spaces.
    pub fn entries(list: &str) -> impl Iterator<Item = &str> {
        let separators = if list.contains(',') {
            &[','][..]
        } else {
            &[' ', '\t', '\n']
        };
        list.split(separators)
            .map(str::trim)
            .filter(|entry| !entry.is_empty())
    }
}

impl Leveled for Target {
    fn level(&self) -> Level {
        use TargetKind::*;
        match self.kind {
            Glob | List | Pcre | Grain | GrainPcre | Ipcidr | Nodegroup | Compound => Level::ONE,
        }
    }
}

impl TargetKind {
    /// Salt's `tgt_type`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Glob => "glob",
            Self::List => "list",
            Self::Pcre => "pcre",
            Self::Grain => "grain",
            Self::GrainPcre => "grain_pcre",
            Self::Ipcidr => "ipcidr",
            Self::Nodegroup => "nodegroup",
            Self::Compound => "compound",
        }
    }
}
