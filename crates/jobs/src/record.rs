//! Jobs that stand for a whole piece of work, and start other jobs as their steps. Names are permanent.

use std::time::Duration;

use brine_protocol::JobId;
use brine_protocol::access::Identity;
use brine_protocol::work::Gates;
use serde::{Deserialize, Serialize};

/// What makes a job a **record**. No minion is sent a record.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub enum Plan {
    /// The command that started it publishes its waves.
    Batch,
    Rollout(Box<RolloutPlan>),
    /// Its call is of a runner or a wheel, and its one target stands for the masters.
    Orchestration {
        starter: Identity,
        /// Whether its arguments may hold the data of an event.
        is_reaction: bool,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RolloutPlan {
    pub starter: Identity,
    pub gates: Gates,
    /// Of each wave.
    pub ttl: Duration,
    /// The number of each target's group. Empty if all are in one.
    pub groups: Vec<u32>,
}

impl Plan {
    /// With whose rights the cluster takes its steps, unless a command does that.
    pub fn starter(&self) -> Option<&Identity> {
        match self {
            Self::Batch => None,
            Self::Rollout(plan) => Some(&plan.starter),
            Self::Orchestration { starter, .. } => Some(starter),
        }
    }
}

/// Where a job comes from, if not from an operator.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Lineage {
    /// The records that it is a step of, the outermost first. To cancel one is to cancel it.
    pub within: Vec<JobId>,
    /// Whether it is the innermost record's own call, on some of its targets, under its jid.
    pub is_wave: bool,
    /// How many reactions in a row have led to it.
    pub depth: u8,
}

impl Lineage {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// That of a step of the record which has this lineage.
    pub fn inside(&self, record: JobId, is_wave: bool) -> Self {
        Self {
            within: [&self.within[..], &[record]].concat(),
            is_wave,
            depth: self.depth,
        }
    }
}
