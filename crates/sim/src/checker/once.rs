//! Once: a job with side effects starts at most once on a minion, and does start if the minion is
//! reachable before the deadline.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use brine_jobs::Job;
use brine_protocol::{FleetPath, JobId, Timestamp};

use super::{Promise, Truth, fail, with};
use crate::executor;
use crate::machine::Machine;
use crate::trace::{self, Seen, note};
use crate::workload::LONG_TTL;

/// A master whose clock leaps by less at a reboot still has most of a long ttl left.
const HARMLESS_LEAP: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct Clocks {
    /// How far each master's steady clock was ahead of true time at its last start, in microseconds.
    ahead: BTreeMap<String, i64>,
    /// When a master last rebooted with a wall clock so far ahead that its deadlines all passed.
    pub(super) last_leap: Option<Duration>,
}

pub(crate) fn clock_started(machine: &Machine, reading: Timestamp) {
    let ahead = reading.minus(executor::now()).micros();
    with(|truth| {
        let before = truth.clocks.ahead.insert(machine.name.clone(), ahead);
        let leap = ahead - before.unwrap_or(ahead);
        note!(
            "the steady clock of {} has leapt by {leap} microseconds",
            machine.name
        );
        if leap > HARMLESS_LEAP.as_micros() as i64 {
            truth.clocks.last_leap = Some(executor::now());
        }
    });
}

/// A job's function begins to run.
pub(crate) fn started(job: JobId, minion: &FleetPath) {
    with(|truth| {
        let job = truth.job(job);
        let (number, has_effects) = (job.number(), job.has_effects());
        note!("{minion} runs job {number}");
        trace::count(Seen::JobStarted);
        let on_minion = job.on(minion);
        on_minion.starts += 1;
        if has_effects && on_minion.starts > 1 {
            fail(
                Promise::Once,
                format!("job {number} starts a second time on {minion}"),
            );
        }
        if let Some((promise, told)) = &on_minion.ruled_out {
            fail(
                *promise,
                format!("job {number} starts on {minion}, which was reported as {told}"),
            );
        }
    });
}

/// A minion has restarted, and its journal holds the job as started.
pub(crate) fn interrupted(job: JobId, minion: &FleetPath) {
    if super::is_submitted(job) {
        with(|truth| truth.job(job).on(minion).was_interrupted = true);
    } else {
        super::held::interrupted(job, minion);
    }
}

impl Truth {
    /// A start that is owed: the job's deadline is far off, and the minion is reachable now.
    pub(super) fn owed_start(&self) -> Option<String> {
        let patient = self.jobs.values().filter(|job| {
            job.publish.ttl == LONG_TTL
                && job.is_confirmed
                && !job.is_called_off
                && Some(job.submitted) > self.clocks.last_leap
        });
        for job in patient {
            let targets = job
                .versions
                .iter()
                .flat_map(|version| &version.matched.targets);
            for target in targets {
                let names_it = |version: &Arc<Job>| {
                    version.since(&target.path) == Some(target.since)
                        && !self.keys.is_revoked(version, &target.path)
                };
                // A branch keeps to the first publication of a job that reaches it.
                let is_meant = match target.path.is_local() {
                    true => job.versions.iter().any(names_it),
                    false => job.versions.iter().all(names_it),
                };
                let has_begun = (job.minions.get(&target.path))
                    .is_some_and(|minion| minion.starts > 0 || minion.was_interrupted);
                if is_meant && job.able.contains(&target.path) && !has_begun {
                    return Some(format!(
                        "job {} has not started on {}",
                        job.number(),
                        target.path
                    ));
                }
            }
        }
        None
    }
}
