//! Cancelled, Fires once, and the window of a rollout. Work goes by the number in its call.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use brine_jobs::Job;
use brine_protocol::work::Gates;
use brine_protocol::{FleetPath, JobId, Outcome};

use super::{Promise, describe, fail, with};
use crate::executor::{self, Process};
use crate::held::CHECK;
use crate::trace::{self, Seen, note};
use crate::workload::Task;

#[derive(Default)]
pub(super) struct WorkTruth {
    /// `None` for an action.
    gates: Option<Gates>,
    planned: Duration,
    /// The jobs that carry its call.
    jobs: BTreeSet<JobId>,
    /// The minions that every publication of it names.
    targets: Option<BTreeSet<FleetPath>>,
    /// The minions and branches that a master has recorded it as sent to, until a cancel returned.
    sent: BTreeSet<FleetPath>,
    is_cancelled: bool,
    started: BTreeSet<FleetPath>,
    interrupted: BTreeSet<FleetPath>,
    at_work: BTreeMap<FleetPath, Process>,
    ruled_out: BTreeMap<FleetPath, Promise>,
}

fn with_work<T>(number: u8, work: impl FnOnce(&mut WorkTruth) -> T) -> Option<T> {
    with(|truth| truth.held.get_mut(&number).map(work))
}

fn with_work_of(job: JobId, work: impl FnOnce(&mut WorkTruth)) {
    with(|truth| {
        truth
            .held
            .values_mut()
            .find(|held| held.jobs.contains(&job))
            .map(work)
    });
}

pub(crate) fn planned(number: u8, gates: Option<&Gates>) {
    note!("work {number} has the gates {gates:?}");
    let work = WorkTruth {
        gates: gates.cloned(),
        planned: executor::now(),
        ..WorkTruth::default()
    };
    with(|truth| truth.held.insert(number, work));
}

/// Returns whether the job belongs to work that the cluster holds.
pub(super) fn published(job: &Job) -> bool {
    let number = Task::of(&job.call).job.0[0];
    let learn = |work: &mut WorkTruth| {
        let targets =
            BTreeSet::from_iter(job.matched.targets.iter().map(|target| target.path.clone()));
        note!(
            "job {} belongs to work {number}, on {targets:?}",
            job.id.0[0]
        );
        work.jobs.insert(job.id);
        if !job.lineage.is_wave {
            work.targets
                .get_or_insert(targets.clone())
                .retain(|target| targets.contains(target));
        }
    };
    with_work(number, learn).is_some() || number == CHECK
}

pub(super) fn sent(job: JobId, to: &[FleetPath]) {
    with_work_of(job, |work| {
        work.sent
            .extend(to.iter().filter(|_| !work.is_cancelled).cloned())
    });
}

pub(super) fn interrupted(job: JobId, minion: &FleetPath) {
    with_work_of(job, |work| _ = work.interrupted.insert(minion.clone()));
}

pub(crate) fn cancel_returned(number: u8) {
    with_work(number, |work| work.is_cancelled = true);
}

/// Returns whether the number is that of work which the cluster holds.
pub(crate) fn started(number: u8, minion: &FleetPath, process: Process) -> bool {
    let judge = |work: &mut WorkTruth| {
        note!("{minion} runs work {number}");
        let fail = |promise, how| fail(promise, format!("work {number} starts on {minion} {how}"));
        if !work.started.insert(minion.clone()) {
            fail(
                work.gates
                    .as_ref()
                    .map_or(Promise::FiresOnce, |_| Promise::Once),
                "a second time",
            );
        } else if let Some(promise) = work.ruled_out.get(minion) {
            fail(*promise, "although an operator was told that it would not");
        } else if work.is_cancelled
            && !work.sent.contains(minion)
            && !work.sent.contains(minion.holder())
        {
            fail(
                Promise::Cancelled,
                "in a step that began after the cancel had returned",
            );
        }
        work.at_work.retain(|_, process| process.is_alive());
        work.at_work.insert(minion.clone(), process);
        if let Some(gates) = &work.gates {
            let (all, window) = (work.at_work.len(), gates.size.of(0));
            let alike = work
                .at_work
                .keys()
                .filter(|other| other.is_local() == minion.is_local())
                .count();
            if all > window || gates.per_group.is_some_and(|most| alike > most) {
                fail(Promise::Window, "while its window is full");
            } else if all == window {
                trace::count(Seen::WindowFull);
            }
        }
    };
    with_work(number, judge).is_some() || number == CHECK
}

pub(crate) fn finished(number: u8, minion: &FleetPath) {
    with_work(number, |work| work.at_work.remove(minion));
}

/// Whether the action has begun on every target, or a clock's leap has ended its deadline.
pub(crate) fn has_fired(number: u8) -> bool {
    with(|truth| {
        let work = &truth.held[&number];
        let has_begun = |minion| work.started.contains(minion) || work.interrupted.contains(minion);
        Some(work.planned) <= truth.clocks.last_leap || work.targets.iter().flatten().all(has_begun)
    })
}

pub(crate) fn reported(number: u8, minion: &FleetPath, outcome: &Outcome) {
    with_work(number, |work| {
        let told = describe(outcome);
        note!("work {number} is reported on {minion} as {told}");
        let (promise, has_started) = match outcome {
            Outcome::Returned(returned) if returned.retcode == 0 => (Promise::Accounted, true),
            Outcome::Offline(_) => (Promise::Accounted, false),
            Outcome::Cancelled => (Promise::Cancelled, false),
            Outcome::Skipped => {
                trace::count(Seen::Skipped);
                (Promise::Accounted, false)
            }
            _ => return,
        };
        if has_started != work.started.contains(minion) {
            fail(
                promise,
                format!("work {number} is reported on {minion} as {told}, which is not true"),
            );
        } else if !has_started {
            work.ruled_out.insert(minion.clone(), promise);
        }
    });
}

/// Whether the report of a rollout that has ended names every target. One that may yet get the job is not named.
pub(crate) fn is_accounted_for(number: u8, named: &[FleetPath]) -> bool {
    trace::count(Seen::RolloutEnded);
    with(|truth| {
        truth.held[&number]
            .targets
            .iter()
            .flatten()
            .all(|minion| named.contains(minion))
    })
}
