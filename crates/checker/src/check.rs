//! One check for each promise.

mod jobs;
mod keys;
mod ledger;
mod revisions;
mod service;

use serde::{Deserialize, Serialize};

use crate::{History, Time};

/// The promises of the design, and then those of its operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Promise {
    Durable,
    Linearizable,
    AnyMaster,
    Revoked,
    QuietRotation,
    Once,
    Accounted,
    Kept,
    Confined,
    OneRevision,
    Secret,
    Cancelled,
    FiresOnce,
    OnRecord,
    Live,
    Upgradable,
    Recovers,
    SameState,
    Window,
    SteadyLeader,
    NoFailedCommand,
}

type Judge = fn(&History, &mut Check);

/// Each promise's name, what its check counts, and the check.
#[rustfmt::skip]
const CHECKS: [(Promise, &str, &str, Judge); 21] = [
    (Promise::Durable, "Durable", "changes reported as done before a fault", durable),
    (Promise::Linearizable, "Linearizable", "answers of brine-key", keys::linearizable),
    (Promise::AnyMaster, "Any master", "logins at a chosen master", |_, _| {}),
    (Promise::Revoked, "Revoked", "jobs aimed at a revoked minion", keys::revoked),
    (Promise::QuietRotation, "Quiet rotation", "rotations in a healthy fleet", service::quiet_rotation),
    (Promise::Once, "Once", "starts of jobs", jobs::once),
    (Promise::Accounted, "Accounted", "outcomes", jobs::accounted),
    (Promise::Kept, "Kept", "jobs looked up after a fault", jobs::kept),
    (Promise::Confined, "Confined", "jobs that left a minion out", jobs::confined),
    (Promise::OneRevision, "One revision", "state runs of minions", revisions::one_revision),
    (Promise::Secret, "Secret", "pillars and searches for their values", revisions::secret),
    (Promise::Cancelled, "Cancelled", "cancels that returned", |_, _| {}),
    (Promise::FiresOnce, "Fires once", "events and schedules", |_, _| {}),
    (Promise::OnRecord, "On record", "looks at the audit log", |_, _| {}),
    (Promise::Live, "Live", "services that a master owed through a fault", service::live),
    (Promise::Upgradable, "Upgradable", "checks of mixed releases", |_, _| {}),
    (Promise::Recovers, "Recovers", "returns to service", |_, _| {}),
    (Promise::SameState, "Same state", "comparisons of the masters", ledger::same_state),
    (Promise::Window, "Window", "rollouts", |_, _| {}),
    (Promise::SteadyLeader, "Steady leader", "looks at the leader", service::steady_leader),
    (Promise::NoFailedCommand, "No failed command", "commands", service::no_failed_command),
];

fn durable(history: &History, check: &mut Check) {
    ledger::durable(history, check);
    revisions::durable(history, check);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Standing {
    Held,
    Violated,
    /// Nothing happened that could have broken it.
    NotExercised,
}

impl Standing {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Held => "held",
            Self::Violated => "VIOLATED",
            Self::NotExercised => "not exercised",
        }
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Check {
    pub promise: Promise,
    pub name: &'static str,
    pub standing: Standing,
    /// How many `unit` there were, each a chance to break the promise.
    pub examined: usize,
    pub unit: &'static str,
    pub violations: Vec<String>,
    /// When each of them showed.
    pub violated_at: Vec<Time>,
}

impl Check {
    fn violate(&mut self, at: Time, how: String) {
        self.violated_at.push(at);
        self.violations.push(how);
    }
}

pub(crate) fn all(history: &History) -> Vec<Check> {
    let run = |(promise, name, unit, judge): (_, _, _, Judge)| {
        let mut check = Check {
            promise,
            name,
            standing: Standing::NotExercised,
            examined: 0,
            unit,
            violations: Vec::new(),
            violated_at: Vec::new(),
        };
        judge(history, &mut check);
        for probe in history.probes.iter().filter(|one| one.promise == promise) {
            check.examined += 1;
            if let Some(failure) = &probe.failure {
                check.violate(
                    probe.end,
                    format!("{} ({}): {failure}", probe.what, probe.start),
                );
            }
        }
        if !check.violations.is_empty() {
            check.standing = Standing::Violated;
        } else if check.examined > 0 {
            check.standing = Standing::Held;
        }
        check
    };
    CHECKS.into_iter().map(run).collect()
}
