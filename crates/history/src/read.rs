//! Finds entries: by feed for other masters, and by job for operators.

use std::sync::Arc;

use brine_protocol::roster::RosterEntry;
use brine_protocol::{Chunk, FleetPath, Jid, JobId, Timestamp};

use crate::key::{self, JobRow};
use crate::store::Result;
use crate::{Body, Cursors, Entry, Fact, FeedId, History, Job};

/// A page of entries ends once it holds this many bytes.
const PAGE_BYTES: usize = 4 << 20;

#[derive(Debug, Default)]
pub struct Page {
    pub entries: Vec<Entry>,
    /// Whether there may be more.
    pub is_full: bool,
    bytes: usize,
}

impl Page {
    fn push(&mut self, entry: Entry, bytes: usize) {
        self.entries.push(entry);
        self.bytes += bytes;
        self.is_full = self.bytes >= PAGE_BYTES;
    }

    pub fn into_facts(self) -> impl Iterator<Item = Fact> {
        self.entries
            .into_iter()
            .filter_map(|entry| match entry.body {
                Body::Fact(_, fact) => Some(fact),
                Body::Roster(_) => None,
            })
    }
}

impl History {
    /// What a master with `cursors` lacks, leaving out the feeds in `except`.
    pub fn entries_after(&self, cursors: &Cursors, except: &[FeedId]) -> Result<Page> {
        let mut page = Page::default();
        for (feed, last) in self.cursors() {
            let theirs = cursors.get(&feed).copied().unwrap_or(0);
            if theirs >= last || except.contains(&feed) {
                continue;
            }
            for row in self.scan(&key::feed(feed), theirs + 1) {
                let (pointer, location) = row?;
                // It may have expired or been replaced since the scan began.
                if let Some(bytes) = self.get_bytes(&location)? {
                    let entry: Entry = self.decode(&bytes)?;
                    if (entry.feed, entry.number) == (feed, key::number_of(&pointer)) {
                        page.push(entry, bytes.len());
                    }
                }
                if page.is_full {
                    return Ok(page);
                }
            }
        }
        Ok(page)
    }

    /// A job's entries from `position` on, without its chunks, and the position after them. The
    /// first is 0.
    pub fn entries_of(&self, job: JobId, mut position: u64) -> Result<(Page, u64)> {
        let mut page = Page::default();
        for row in self.scan(&key::entries(job), position) {
            let (key, bytes) = row?;
            page.push(self.decode(&bytes)?, bytes.len());
            position = key::number_of(&key) + 1;
            if page.is_full {
                break;
            }
        }
        Ok((page, position))
    }

    pub fn chunk(&self, job: JobId, minion: &FleetPath, index: u32) -> Result<Option<Chunk>> {
        let Some(row) = self.scan(&key::chunk(job, minion, index), 0).next() else {
            return Ok(None);
        };
        Ok(match self.decode::<Entry>(&row?.1)?.body {
            Body::Fact(_, Fact::Chunk(_, chunk)) => Some(chunk),
            _ => None,
        })
    }

    /// The job, and when it was published.
    pub fn job(&self, id: JobId) -> Result<Option<(Arc<Job>, Timestamp)>> {
        let Some(location) = self.get_bytes(&key::published(id))? else {
            return Ok(None);
        };
        Ok(match self.get(&location)? {
            Some(Entry {
                body: Body::Fact(_, Fact::Published(job)),
                appended_at,
                ..
            }) => Some((job, appended_at)),
            _ => None,
        })
    }

    /// The job with this jid. If one from the tier above shares it, this cluster's own is returned.
    pub fn job_labelled(&self, jid: Jid) -> Result<Option<(Arc<Job>, Timestamp)>> {
        let mut jobs = Vec::new();
        for id in self.ids_under(&key::jid(jid))? {
            jobs.extend(self.job(id)?);
        }
        Ok(jobs.into_iter().min_by_key(|(job, _)| job.slack.is_some()))
    }

    /// In the order of their jids.
    pub fn all_jobs(&self) -> Result<Vec<JobId>> {
        self.ids_under(key::JIDS)
    }

    /// The jobs that were sent to a branch, of which more may be heard.
    pub fn unsettled_jobs(&self, branch: &FleetPath) -> Result<Vec<JobId>> {
        self.ids_under(&key::unsettled(branch))
    }

    fn ids_under(&self, start: &[u8]) -> Result<Vec<JobId>> {
        self.scan_all(start)
            .map(|row| self.decode(&row?.1))
            .collect()
    }

    /// The jobs that may still start. After a step back of the clock, a job's age is unknown and
    /// it counts as too old.
    pub fn startable_jobs(&self, now: Timestamp) -> Result<Vec<(Arc<Job>, Timestamp)>> {
        let mut jobs = Vec::new();
        for row in self.scan(key::JOBS, 0) {
            let row: JobRow = self.decode(&row?.1)?;
            if now
                .since(row.appended_at)
                .zip(row.ttl)
                .is_some_and(|(age, ttl)| age < ttl)
            {
                jobs.extend(self.job(row.job)?);
            }
        }
        Ok(jobs)
    }

    /// When the youngest job was published. A master's clock must not restart before this time, or
    /// that job would have an unknown age.
    pub fn last_published(&self) -> Result<Option<Timestamp>> {
        let mut last = None;
        for row in self.scan(key::JOBS, 0) {
            let row: JobRow = self.decode(&row?.1)?;
            last = last.max(Some(row.appended_at));
        }
        Ok(last)
    }

    pub fn roster_entries(&self) -> Result<Vec<RosterEntry>> {
        let mut entries = Vec::new();
        for row in self.scan_all(key::ROSTER) {
            if let Body::Roster(entry) = self.decode::<Entry>(&row?.1)?.body {
                entries.push(entry);
            }
        }
        Ok(entries)
    }
}
