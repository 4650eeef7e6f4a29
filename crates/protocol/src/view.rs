//! Lookups that give one page of something large, or what a page needs around it.

use serde::{Deserialize, Serialize};

use crate::{FleetPath, Jid, Target};

/// The most rows of one page.
pub const MAX_ROWS: usize = 200;

/// Unless it says otherwise, each is answered by [`crate::operator::Response::Document`].
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub enum ViewRequest {
    /// What the caller's grants allow on this master.
    Rights,
    /// Those options of the master's config that are no secret.
    Options,
    /// As [`crate::operator::Request::Status`], which a branch does not answer.
    Cluster,
    /// Answered by [`crate::operator::Response::BadTarget`] too.
    Minions(Box<MinionQuery>),
    /// When each minion that is not connected was last seen, by path. A branch that does not answer stands for all in it.
    Absent,
    /// The latest first. A caller who may not list everyone's gets their own.
    Jobs(Box<JobQuery>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct MinionQuery {
    pub target: Target,
    pub place: Place,
    pub condition: Option<Condition>,
    /// The names of the grains that each row has. With `None` the page has one row, with all.
    pub grains: Option<Vec<String>>,
    pub skip: usize,
    pub rows: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Place {
    Anywhere,
    ThisCluster,
    /// With all below it.
    Branch(FleetPath),
}

/// A minion has one of the first three, and any of the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Condition {
    Up,
    Down,
    /// Its branch does not answer.
    Unknown,
    /// Its last state run has failed.
    Failed,
    /// That run was on a revision which is not the current one.
    Behind,
    NeverApplied,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct JobQuery {
    pub before: Option<Jid>,
    pub minion: Option<FleetPath>,
    /// A part of the function's name, the target or the user.
    pub text: String,
    /// Only batch runs, rollouts and orchestrations.
    pub only_records: bool,
    pub rows: usize,
}
