//! Finds records, their steps, cancels and registers.

use std::sync::Arc;

use brine_jobs::Register;
use brine_protocol::{JobId, Timestamp};

use crate::store::Result;
use crate::{Body, Entry, FeedId, History, Job, key};

impl History {
    /// The records that the cluster drives and that have not ended, each with who started it.
    pub fn open_records(&self) -> Result<Vec<(JobId, String)>> {
        self.scan_all(key::OPEN)
            .map(|row| self.decode(&row?.1))
            .collect()
    }

    pub fn is_open(&self, record: JobId) -> Result<bool> {
        Ok(self.get_bytes(&key::of_job(key::OPEN, record))?.is_some())
    }

    pub fn ended_at(&self, record: JobId) -> Result<Option<Timestamp>> {
        self.get(&key::of_job(key::ENDED, record))
    }

    /// A record's steps in the order of their arrival, from `position` on, which it moves past them.
    /// The first is 0.
    pub fn steps_of(
        &self,
        record: JobId,
        position: &mut u64,
    ) -> Result<Vec<(Arc<Job>, Timestamp)>> {
        let mut steps = Vec::new();
        for row in self.scan(&key::steps(record), *position) {
            let (key, id) = row?;
            *position = key::number_of(&key) + 1;
            steps.extend(self.job(self.decode(&id)?)?);
        }
        Ok(steps)
    }

    /// Each cancelled job, with the feed and the number of an entry that says so.
    pub fn cancels(&self) -> Result<Vec<(JobId, FeedId, u64)>> {
        self.scan_all(key::CANCELLED)
            .map(|row| self.decode(&row?.1))
            .collect()
    }

    pub fn register(&self, name: &str) -> Result<Option<Register>> {
        Ok(match self.get(&key::register(name))? {
            Some(Entry {
                body: Body::Register(register),
                ..
            }) => Some(register),
            _ => None,
        })
    }

    /// The outermost record that the job is, or is a step of.
    pub(crate) fn outermost(&self, job: JobId) -> Result<JobId> {
        let outer = self
            .job(job)?
            .and_then(|(job, _)| job.lineage.within.first().copied());
        Ok(outer.unwrap_or(job))
    }
}
