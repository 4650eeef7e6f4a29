//! Kept: a job and its returns outlive any minority of the masters, and a cut between tiers.
//!
//! Whenever someone is told that the masters hold something, it must be on a majority of their
//! disks, and synced there. What is synced stays until the history expires, so one look is enough.

use brine_history::History;
use brine_jobs::Fact;
use brine_protocol::{FleetPath, JobId, Outcome};

use super::{JobTruth, Promise, Truth, fail, with};
use crate::minion::Minion;
use crate::tier::Tier;
use crate::trace::note;

const READABLE: &str = "the history reads what it wrote";

fn majority(tier: &Tier) -> usize {
    tier.masters.len() / 2 + 1
}

fn on_majority(tier: &Tier, holds: impl Fn(&History) -> bool) -> bool {
    let copies = tier.masters.iter().map(|master| master.disk.synced());
    copies.filter(holds).take(majority(tier)).count() == majority(tier)
}

/// The number of chunks of the minion's completion, if the history has that.
fn completion(history: &History, job: JobId, minion: &FleetPath) -> Option<u32> {
    let mut position = 0;
    loop {
        let (page, next) = history.entries_of(job, position).expect(READABLE);
        let is_full = page.is_full;
        for fact in page.into_facts() {
            let Fact::Heard(heard) = fact else { continue };
            match heard.into_iter().find(|(who, _)| who == minion) {
                Some((_, Outcome::Returned(returned))) => return Some(returned.chunks()),
                Some((_, Outcome::Interrupted)) => return Some(0),
                _ => {}
            }
        }
        position = is_full.then_some(next)?;
    }
}

/// Whether a majority holds the completion, and a majority each of its chunks.
fn is_return_kept(tier: &Tier, job: JobId, minion: &FleetPath) -> bool {
    let chunks = std::cell::Cell::new(0);
    let has_completion = |history: &History| {
        completion(history, job, minion)
            .map(|count| chunks.set(count))
            .is_some()
    };
    on_majority(tier, has_completion)
        && (0..chunks.get()).all(|index| {
            on_majority(tier, |history| {
                history.chunk(job, minion, index).expect(READABLE).is_some()
            })
        })
}

impl JobTruth {
    /// Read-only jobs are not synced and have no late returns, and `allow_stale` gives Kept up.
    fn is_kept(&self) -> bool {
        self.has_effects() && !self.publish.allow_stale
    }
}

impl Truth {
    /// An operator is told that the job is published.
    pub(super) fn confirm(&mut self, id: JobId) {
        let job = &self.jobs[&id];
        let holds = |history: &History| history.job(id).expect(READABLE).is_some();
        let is_held = if job.has_effects() {
            on_majority(&self.upper, holds)
        } else {
            // It is not synced, so a master can acknowledge it and then lose it to a power cut.
            job.stored_by.len() >= majority(&self.upper)
        };
        if !job.publish.allow_stale && !is_held {
            fail(
                Promise::Kept,
                format!(
                    "job {} is reported as published, and no majority holds it",
                    job.number()
                ),
            );
        }
        self.job(id).is_confirmed = true;
    }

    /// A minion gets the job. A master that finds it on no majority would have the return dropped.
    pub(super) fn check_held(&self, id: JobId, minion: &FleetPath) {
        let job = &self.jobs[&id];
        let holds = |history: &History| history.job(id).expect(READABLE).is_some();
        let is_owed = job.is_kept() && !self.has_history_expired;
        // A confirmed job has been looked for already.
        if is_owed && !job.is_confirmed && !on_majority(&self.upper, holds) {
            fail(
                Promise::Kept,
                format!(
                    "{minion} gets job {}, and no majority holds it",
                    job.number()
                ),
            );
        }
    }

    /// The minions whose return of the job the upper cluster must come to hold.
    pub(super) fn owed_by<'a>(&'a self, job: &'a JobTruth) -> impl Iterator<Item = &'a FleetPath> {
        let released = job
            .minions
            .iter()
            .filter(|(_, minion)| minion.is_released && job.is_kept());
        released.filter_map(|(path, minion)| {
            let is_meant = job.versions.iter().all(|version| {
                version.since(path) == minion.received_under && !self.keys.is_revoked(version, path)
            });
            is_meant.then_some(path)
        })
    }

    pub(super) fn owed_return(&self) -> Option<String> {
        self.jobs.iter().find_map(|(id, job)| {
            let mut from_branch = self.owed_by(job).filter(|minion| !minion.is_local());
            let minion = from_branch.find(|minion| !is_return_kept(&self.upper, *id, minion))?;
            Some(format!(
                "no majority above holds the return of job {} on {minion}",
                job.number()
            ))
        })
    }
}

/// A minion drops its return, as its master has told it to.
pub(crate) fn released(id: JobId, minion: &Minion) {
    let (path, number) = (&minion.path, id.0[0]);
    note!("{path} drops its return of job {number}");
    if !super::is_submitted(id) {
        return;
    }
    with(|truth| {
        let on_minion = truth.job(id).on(path);
        on_minion.is_released = true;
        let since = on_minion.received_under.expect("the minion got the job");
        // A return is not wanted from a key that was deleted meanwhile.
        let is_owed = truth.jobs[&id].is_kept()
            && !truth.keys.is_deleted(path, since)
            && !truth.has_history_expired;
        if is_owed && !is_return_kept(&minion.tier, id, &minion.id) {
            fail(
                Promise::Kept,
                format!("{path} drops its return of job {number}, and no majority holds it"),
            );
        }
    });
}

/// The jobs that every majority of the upper masters must be able to show.
pub(crate) fn kept_jobs() -> Vec<JobId> {
    with(|truth| {
        let is_owed = |job: &JobTruth| {
            job.is_kept() && (job.is_confirmed || truth.owed_by(job).next().is_some())
        };
        let kept = truth.jobs.iter().filter(|(_, job)| is_owed(job));
        kept.map(|(id, _)| *id).collect()
    })
}

pub(crate) fn history_expired() {
    with(|truth| truth.has_history_expired = true);
}
