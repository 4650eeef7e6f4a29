//! What an operator asked of a master, and what the answer was.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Action, KeyState, Time};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Command {
    pub master: String,
    pub start: Time,
    pub end: Time,
    pub act: Act,
    /// What it said, if it did not succeed.
    pub error: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Act {
    /// Every key, if the master answered.
    List(Option<BTreeMap<String, KeyState>>),
    Change(Change),
    /// The new epoch, if the master answered.
    Rotate(Option<u64>),
    Job(Job),
    Lookup {
        job: u64,
        found: Found,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Change {
    pub action: Action,
    pub key: String,
    /// The state in which the command listed the key, before it sent the change.
    pub saw: Option<KeyState>,
    pub effect: Effect,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Effect {
    Done,
    /// The key was in no state that the action applies to.
    NoMatch,
    /// The key changed after it was listed.
    Refused,
    /// The command said that it will not take effect.
    Never,
    /// It may take effect at any later time, or never.
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Job {
    /// The drill's own name for it, which its side effect carries.
    pub number: u64,
    /// `None` for `*`.
    pub targets: Option<Vec<String>>,
    pub has_effects: bool,
    /// The job's ttl lasts at least until this time.
    pub deadline: Time,
    pub published: Published,
    pub jid: Option<String>,
    /// What the command printed, if it waited for returns and was not cut short.
    pub outcomes: Option<Outcomes>,
}

impl Job {
    /// What a job with side effects returns.
    pub fn signature(number: u64, minion: &str) -> String {
        format!("{minion} ran {number}")
    }

    pub(crate) fn may_target(&self, minion: &str) -> bool {
        self.targets
            .as_ref()
            .is_none_or(|targets| targets.iter().any(|target| target == minion))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Published {
    Yes,
    No,
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Found {
    Job(Outcomes),
    NoSuchJob,
    NoAnswer,
}

pub type Outcomes = BTreeMap<String, Outcome>;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Returned(String),
    /// The minion took the job, and answered that it did not start it.
    Declined,
    Running,
    Offline,
    Unreachable,
    Interrupted,
    Revoked,
    /// No accepted key has this id.
    Unknown,
}

impl fmt::Display for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.act {
            Act::List(_) => write!(f, "the listing"),
            Act::Change(Change { action, key, .. }) => write!(f, "the {action} of {key}"),
            Act::Rotate(Some(epoch)) => write!(f, "the rotation to epoch {epoch}"),
            Act::Rotate(None) => write!(f, "the rotation"),
            Act::Job(job) => write!(f, "job {}", job.number),
            Act::Lookup { job, .. } => write!(f, "the lookup of job {job}"),
        }?;
        write!(f, " at {} ({} to {})", self.master, self.start, self.end)
    }
}
