//! Finds entries: by feed for other masters, and by job for operators.

use std::sync::Arc;

use brine_protocol::roster::RosterEntry;
use brine_protocol::{Chunk, FleetPath, Jid, JobId, Timestamp};

use crate::key::{self, JobRow};
use crate::store::Result;
use crate::{Body, Cursors, Entry, Fact, FeedId, History, Job, Lane};

/// What another master asks for.
pub struct Wanted<'a> {
    /// What it holds.
    pub cursors: &'a Cursors,
    pub except: &'a [FeedId],
    /// `None` for every lane.
    pub lane: Option<Lane>,
}

#[derive(Debug, Default)]
pub struct Page {
    pub entries: Vec<Entry>,
    /// Whether there may be more.
    pub is_full: bool,
    bytes: usize,
}

impl Page {
    /// A page ends once it holds this many bytes.
    pub const MOST_BYTES: usize = 4 << 20;

    fn push(&mut self, entry: Entry, bytes: usize, most_bytes: usize) {
        self.entries.push(entry);
        self.bytes += bytes;
        self.is_full = self.bytes >= most_bytes.min(Self::MOST_BYTES);
    }

    pub fn into_facts(self) -> impl Iterator<Item = Fact> {
        self.entries
            .into_iter()
            .filter_map(|entry| match entry.body {
                Body::Fact(_, fact) => Some(fact),
                Body::Roster(_) | Body::Register(_) => None,
            })
    }
}

impl History {
    /// The wanted feeds that have more here, each with the other master's cursor. It reads no disk.
    pub fn feeds_ahead(&self, wanted: &Wanted) -> Vec<(FeedId, u64)> {
        let ours = wanted
            .lane
            .map_or_else(|| self.cursors(), |lane| self.cursors_in(lane));
        let ahead = ours.into_iter().filter_map(|(feed, last)| {
            let theirs = wanted.cursors.get(&feed).copied().unwrap_or(0);
            (theirs < last && !wanted.except.contains(&feed)).then_some((feed, theirs))
        });
        ahead.collect()
    }

    /// How far a master must have come in the bulk feeds, to hold all that is here of the job.
    pub fn bulk_of(&self, job: JobId) -> Result<Cursors> {
        let cursor = |row: Result<crate::Row>| {
            let (key, number) = row?;
            Ok((key::number_of(&key), self.decode(&number)?))
        };
        self.scan_all(&key::bulk_of(job)).map(cursor).collect()
    }

    /// The first page of what the other master lacks.
    pub fn entries_after(&self, wanted: &Wanted, most_bytes: usize) -> Result<Page> {
        let mut page = Page::default();
        let mut ahead = self.feeds_ahead(wanted);
        // Others can pass on the rest, and only this master has its newest entries.
        ahead.sort_by_key(|(feed, _)| !self.own_feeds().contains(feed));
        for (feed, theirs) in ahead {
            for row in self.scan(&key::feed(feed), theirs + 1) {
                let (pointer, location) = row?;
                // It may have expired or been replaced since the scan began.
                if let Some(bytes) = self.get_bytes(&location)? {
                    let entry: Entry = self.decode(&bytes)?;
                    if (entry.feed, entry.number) == (feed, key::number_of(&pointer)) {
                        page.push(entry, bytes.len(), most_bytes);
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
            page.push(self.decode(&bytes)?, bytes.len(), Page::MOST_BYTES);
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

    /// How many of the minion's chunks are here, before the first that is missing.
    pub fn leading_chunks(&self, job: JobId, minion: &FleetPath) -> Result<u32> {
        let mut count = 0;
        while self
            .scan(&key::chunk(job, minion, count), 0)
            .next()
            .transpose()?
            .is_some()
        {
            count += 1;
        }
        Ok(count)
    }

    /// The entry that holds the job itself.
    pub fn publication(&self, id: JobId) -> Result<Option<Entry>> {
        match self.get_bytes(&key::published(id))? {
            Some(location) => self.get(&location),
            None => Ok(None),
        }
    }

    /// The job, and when it was published.
    pub fn job(&self, id: JobId) -> Result<Option<(Arc<Job>, Timestamp)>> {
        Ok(match self.publication(id)? {
            Some(Entry {
                body: Body::Fact(_, Fact::Published(job)),
                appended_at,
                ..
            }) => Some((job, appended_at)),
            _ => None,
        })
    }

    /// The jobs with this jid, this cluster's own first. The waves of a batch run above share one.
    pub fn jobs_labelled(&self, jid: Jid) -> Result<Vec<(Arc<Job>, Timestamp)>> {
        let mut jobs = Vec::new();
        for id in self.ids_under(&key::jid(jid))? {
            jobs.extend(self.job(id)?);
        }
        jobs.sort_by_key(|(job, _)| job.slack.is_some());
        Ok(jobs)
    }

    /// The job with this jid. If one from the tier above shares it, this cluster's own is returned.
    pub fn job_labelled(&self, jid: Jid) -> Result<Option<(Arc<Job>, Timestamp)>> {
        Ok(self.jobs_labelled(jid)?.into_iter().next())
    }

    /// In the order of their jids.
    pub fn all_jobs(&self) -> Result<Vec<JobId>> {
        self.ids_under(key::JIDS)
    }

    /// The latest first.
    pub fn jobs_before(&self, end: Option<Jid>) -> Result<Vec<JobId>> {
        let (end, mut ids) = (end.map(key::jid), Vec::new());
        for row in self.scan_all(key::JIDS) {
            let (key, id) = row?;
            if end.as_ref().is_some_and(|end| key[..] >= end[..]) {
                break;
            }
            ids.push(self.decode(&id)?);
        }
        ids.reverse();
        Ok(ids)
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
