//! How long each fault kept operators waiting.

use serde::Serialize;

use crate::{Act, Command, Effect, Fault, History, Outcome, Promise, Time};

/// Each time is `None` if the drill never saw it happen.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Recovery {
    pub kind: String,
    pub what: String,
    pub start: Time,
    pub lasted: Time,
    /// From the fault until `brine-key`, begun after it, got an answer that needs a quorum.
    pub keys: Option<Time>,
    /// From the fault until a job, begun after it, had returned from every steady minion.
    pub jobs: Option<Time>,
    /// From its end until every master served every minion, unless another fault came between.
    pub whole: Option<Time>,
}

impl Recovery {
    pub(crate) const HEADINGS: [&str; 3] = ["Keys answer", "All minions return", "Whole again"];

    pub(crate) fn of(fault: &Fault, history: &History) -> Self {
        let first = |is_proof: &dyn Fn(&Command) -> bool| {
            let mut later = history
                .commands
                .iter()
                .filter(|one| one.start > fault.start);
            Some(later.find(|one| is_proof(one))?.end.since(fault.start))
        };
        let healed = history.probes.iter().find(|probe| {
            probe.promise == Promise::Recovers && probe.failure.is_none() && probe.end > fault.end
        });
        let is_last = |until: &Time| {
            !(history.faults.iter()).any(|other| other.start > fault.end && other.start < *until)
        };
        Self {
            kind: fault.kind.clone(),
            what: fault.what.clone(),
            start: fault.start,
            lasted: fault.end.since(fault.start),
            keys: first(&had_quorum),
            jobs: first(&|command| reached_all(command, &history.steady)),
            whole: (healed.map(|probe| probe.end).filter(is_last)).map(|at| at.since(fault.end)),
        }
    }

    pub(crate) fn times(&self) -> [Option<Time>; 3] {
        [self.keys, self.jobs, self.whole]
    }
}

pub(crate) fn had_quorum(command: &Command) -> bool {
    match &command.act {
        Act::List(keys) => keys.is_some(),
        Act::Change(change) => !matches!(change.effect, Effect::Never | Effect::Unknown),
        Act::Rotate(epoch) => epoch.is_some(),
        Act::Job(_) | Act::Lookup { .. } => false,
    }
}

fn reached_all(command: &Command, minions: &[String]) -> bool {
    let Act::Job(job) = &command.act else {
        return false;
    };
    job.outcomes.as_ref().is_some_and(|outcomes| {
        (minions.iter()).all(|id| matches!(outcomes.get(id), Some(Outcome::Returned(_))))
    })
}
