//! Accounted: every target, in every tier, is named with its return or with the reason for none.
//! Each outcome that an operator is shown must also be true, and stay so.

use std::collections::BTreeMap;
use std::sync::Arc;

use brine_jobs::Job;
use brine_protocol::operator::{Publish, Response};
use brine_protocol::{FleetPath, JobId, Outcome, Return};

use super::{Promise, Truth, describe, fail, with};
use crate::master::Node;
use crate::trace::{self, Seen, note};
use crate::workload::{self, Task};

/// One master's answer to one request, as the operator reads it.
pub(crate) struct Answer {
    job: JobId,
    kind: Kind,
    /// The job that the master answers for, once its heading has come.
    version: Option<Arc<Job>>,
    named: BTreeMap<FleetPath, Outcome>,
    chunks: Vec<u8>,
}

#[derive(PartialEq)]
enum Kind {
    /// The operator waits only until the job is published.
    Publish,
    Follow,
    Lookup,
    /// A lookup after the run, which must show every return that was ever confirmed.
    LastLookup,
}

/// A master is about to answer for this version of a job.
pub(crate) fn drafted(node: &Node, version: &Arc<Job>) {
    with(|truth| {
        let job = &truth.jobs[&version.id];
        let standing = truth.keys.accepted_before(job.submitted);
        // While there are faults, the upper cluster may not have heard who is in the branch.
        let mut meant = standing.filter(|path| {
            workload::matches(&version.target, path)
                && (path.is_local() || job.is_last)
                && !version.allow_stale
        });
        if let Some(missing) = meant.find(|path| version.since(path).is_none()) {
            fail(
                Promise::Accounted,
                format!("{missing} is no target of job {}", job.number()),
            );
        }
        drop(meant);
        (truth.job(version.id).answering).insert(node.machine.name.clone(), version.clone());
    });
}

impl Answer {
    pub(crate) fn to_publish(publish: &Publish) -> Self {
        Self::new(
            publish.job,
            publish.timeout.map_or(Kind::Publish, |_| Kind::Follow),
        )
    }

    pub(crate) fn to_lookup(job: JobId, is_last: bool) -> Self {
        Self::new(
            job,
            if is_last {
                Kind::LastLookup
            } else {
                Kind::Lookup
            },
        )
    }

    fn new(job: JobId, kind: Kind) -> Self {
        Self {
            job,
            kind,
            version: None,
            named: BTreeMap::new(),
            chunks: Vec::new(),
        }
    }

    pub(crate) fn take(&mut self, node: &Node, response: Response) {
        let (master, number) = (&node.machine.name, self.job.0[0]);
        with(|truth| match response {
            Response::Job { .. } => {
                self.version = truth.job(self.job).answering.get(master).cloned();
                if matches!(self.kind, Kind::Publish | Kind::Follow) {
                    note!("{master} reports job {number} as published");
                    trace::count(Seen::JobStored);
                    truth.confirm(self.job);
                }
            }
            Response::Chunk(_, chunk) => self.chunks.extend(chunk.bytes),
            Response::Outcomes(outcomes) => {
                for (minion, outcome) in outcomes {
                    note!(
                        "{master} reports job {number} on {minion}: {}",
                        describe(&outcome)
                    );
                    if let Err(untruth) = self.judge(truth, &minion, outcome) {
                        let promise = if self.kind == Kind::LastLookup {
                            Promise::Kept
                        } else {
                            Promise::Accounted
                        };
                        fail(
                            promise,
                            format!("{master} reports job {number} on {minion} {untruth}"),
                        );
                    }
                }
            }
            Response::Error(failure) => {
                note!("{master} fails job {number}: {:?}", failure.kind);
                trace::count(Seen::JobRefused);
            }
            Response::Done => self.check_complete(truth),
            _ => {}
        });
    }

    fn judge(
        &mut self,
        truth: &mut Truth,
        minion: &FleetPath,
        outcome: Outcome,
    ) -> Result<(), String> {
        let version = self.version.clone().ok_or("before its heading")?;
        let is_unknown = version.matched.unknown.contains(minion);
        if !is_unknown && version.since(minion).is_none() {
            return Err("though that is no target".into());
        }
        let before = self.named.insert(minion.clone(), outcome.clone());
        if before.is_some_and(|before| before.is_final()) {
            return Err("after its final outcome".into());
        }
        let is_revoked = truth.jobs[&self.job]
            .versions
            .iter()
            .any(|version| truth.keys.is_revoked(version, minion));
        let told = describe(&outcome);
        let job = truth.job(self.job);
        let (has_effects, is_called_off) = (job.has_effects(), job.is_called_off);
        let on_minion = job.on(minion);
        let (seen, is_true) = match outcome {
            Outcome::Returned(returned) if returned.retcode == 0 => {
                self.check_value(&version, minion, returned)?;
                (Seen::Returned, on_minion.starts > 0)
            }
            Outcome::Returned(failure) => {
                let cause = failure
                    .value()
                    .map_err(|error| error.to_string())?
                    .to_string();
                let kinds = [
                    ("did not start", Seen::DidNotStart),
                    ("needs level", Seen::Outdated),
                ];
                let kind = kinds.into_iter().find(|(words, _)| cause.contains(words));
                (kind.ok_or(format!("with the failure {cause}"))?.1, true)
            }
            Outcome::Offline(_) => (Seen::Offline, true),
            Outcome::Running => (Seen::Running, on_minion.received_under.is_some()),
            Outcome::Unreachable(_) => (Seen::Unreachable, true),
            Outcome::Interrupted => (Seen::Interrupted, on_minion.was_interrupted),
            Outcome::Revoked => (Seen::Revoked, is_revoked),
            Outcome::Unknown => (Seen::Unknown, is_unknown),
            Outcome::Unheard => (Seen::Unheard, is_unknown),
            Outcome::Cancelled => (Seen::Cancelled, is_called_off),
            Outcome::Skipped => return Err("as skipped, and it is no rollout".into()),
            Outcome::Refused => return Err("as refused, and no branch refuses a job".into()),
        };
        trace::count(seen);
        // Masters do not wait to record to whom a read-only job goes, so this holds for no other.
        if has_effects
            && matches!(
                seen,
                Seen::Offline | Seen::Outdated | Seen::DidNotStart | Seen::Cancelled
            )
        {
            if on_minion.starts > 0 {
                return Err(format!("as {told}, though it has started there"));
            }
            let promise = if seen == Seen::Cancelled {
                Promise::Cancelled
            } else {
                Promise::Accounted
            };
            on_minion.ruled_out = Some((promise, told.clone()));
        }
        is_true
            .then_some(())
            .ok_or(format!("as {told}, which is not true"))
    }

    fn check_value(
        &mut self,
        job: &Job,
        minion: &FleetPath,
        mut returned: Return,
    ) -> Result<(), String> {
        if !minion.is_local() {
            trace::count(Seen::ReturnedFromBranch);
        }
        if returned.chunks() > 0 {
            trace::count(Seen::ReturnedInChunks);
            returned.join(std::mem::take(&mut self.chunks));
        }
        match returned.value() {
            Ok(value) if value == Task::of(&job.call).result(minion) => Ok(()),
            Ok(_) => Err("with another value than it returned".into()),
            // A master that cannot reach a chunk just now says so, and a later lookup shows it.
            Err(_) if returned.chunks() > 0 && self.kind != Kind::LastLookup => Ok(()),
            Err(error) => Err(format!("with a value that cannot be read: {error}")),
        }
    }

    fn check_complete(&self, truth: &Truth) {
        let (job, number) = (&truth.jobs[&self.job], self.job.0[0]);
        let Some(version) = &self.version else {
            return fail(
                Promise::Accounted,
                format!("the answer on job {number} has no heading"),
            );
        };
        let has_completed = |minion: &&FleetPath| {
            matches!(
                self.named.get(*minion),
                Some(Outcome::Returned(_) | Outcome::Interrupted)
            )
        };
        if self.kind == Kind::LastLookup
            && let Some(minion) = truth.owed_by(job).find(|minion| !has_completed(minion))
        {
            fail(
                Promise::Kept,
                format!("a majority does not show the return of job {number} on {minion}"),
            );
        }
        if self.kind == Kind::Follow {
            let targets = version.matched.targets.iter().map(|target| &target.path);
            let mut all = targets.chain(&version.matched.unknown);
            if let Some(minion) =
                all.find(|minion| matches!(self.named.get(*minion), None | Some(Outcome::Running)))
            {
                fail(
                    Promise::Accounted,
                    format!("the answer on job {number} ends without an outcome for {minion}"),
                );
            }
        }
    }
}
