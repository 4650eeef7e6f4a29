//! The cancelled jobs that a master knows of. No I/O.
//!
//! Cancelled rests on this. A job goes out only once a majority has acknowledged to whom, and each
//! acknowledgement names the cancels that its receiver lacks. So either the master that cancels
//! finds that delivery on a majority, or the master that would send the job has heard of the cancel.

use std::collections::BTreeMap;
use std::time::Duration;

use brine_jobs::{Cursors, FeedId};
use brine_protocol::operator::MAX_TTL;
use brine_protocol::{JobId, Timestamp};

/// By then the job and its steps are past their deadlines.
const REMEMBER_FOR: Duration = MAX_TTL.saturating_mul(2);

#[derive(Default)]
pub(super) struct Cancels(BTreeMap<JobId, Known>);

struct Known {
    since: Timestamp,
    /// The entry that this master holds of it, or is about to.
    entry: Option<(FeedId, u64)>,
}

impl Cancels {
    pub(super) fn note(&mut self, job: JobId, entry: Option<(FeedId, u64)>, now: Timestamp) {
        self.0
            .retain(|_, known| now < known.since.plus(REMEMBER_FOR));
        let known = self.0.entry(job).or_insert(Known { since: now, entry });
        known.entry = entry.or(known.entry);
    }

    pub(super) fn holds(&self, job: JobId) -> bool {
        self.0.contains_key(&job)
    }

    /// Those that a master with these cursors has not stored.
    pub(super) fn beyond(&self, cursors: Option<&Cursors>) -> Vec<JobId> {
        let lacks = |(feed, number)| cursors.and_then(|cursors| cursors.get(&feed)) < Some(&number);
        let lacking = self
            .0
            .iter()
            .filter(|(_, known)| known.entry.is_some_and(lacks));
        lacking.map(|(job, _)| *job).collect()
    }
}
