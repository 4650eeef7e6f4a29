//! Keeps the history within its age and size.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use brine_protocol::operator::MAX_TTL;
use brine_protocol::roster::RosterEntry;
use brine_protocol::{JobId, Timestamp};

use crate::key::{self, Header, JobRow};
use crate::store::Result;
use crate::write::pointer;
use crate::{Batch, Body, Entry, Fact, History};

/// When a job is dropped early, for its size, this much time after its publication counts as
/// forgotten too. Its ticket was issued a little later, and by another clock, and must not pass for
/// that of a job which was never recorded.
const TICKET_MARGIN: Duration = Duration::from_secs(60);

/// What the caller knows of a job.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Activity {
    Running,
    /// It may be running where no master can see it. It is spared if a recipient has yet to complete it.
    Unknown,
    Ended,
}

/// The jobs of one user, oldest first.
#[derive(Default)]
struct Holdings {
    /// Of all the user's jobs.
    bytes: u64,
    jobs: VecDeque<(Box<[u8]>, JobRow, u64)>,
}

impl History {
    /// Drops whole jobs: those that are older than `keep` and may no longer start, and then more
    /// until all take at most `max_bytes`. `activity` is given when a job came, and its ttl.
    pub fn expire(
        &self,
        now: Timestamp,
        keep: Duration,
        max_bytes: u64,
        activity: impl Fn(JobId, Timestamp, Duration) -> Activity,
    ) -> Result<()> {
        let is_spared =
            |row: &JobRow| match activity(row.job, row.appended_at, row.ttl.unwrap_or_default()) {
                Activity::Running => Ok(true),
                _ if self.is_open(row.job)? || self.is_open(self.outermost(row.job)?)? => Ok(true),
                Activity::Unknown => self.awaits_a_recipient(row.job),
                Activity::Ended => Ok(false),
            };
        let is_older = |then, span| now.since(then).is_some_and(|age| age > span);
        for row in self.scan(key::JOBS, 0) {
            let (row_key, row) = row?;
            let row: JobRow = self.decode(&row)?;
            if !is_older(row.appended_at, keep.max(row.ttl.unwrap_or_default())) {
                break;
            }
            // The age of a record and of its steps counts from its end.
            let ended_at = self.ended_at(self.outermost(row.job)?)?;
            if ended_at.is_none_or(|then| is_older(then, keep)) && !is_spared(&row)? {
                self.drop_row(&row_key, &row, Duration::ZERO)?;
            }
        }
        let hoarders = match self.bytes() > max_bytes {
            true => self.shrink(max_bytes, is_spared)?,
            false => Vec::new(),
        };
        *self.overfilled_by.lock() = hoarders;
        // The cursors of long-ended feeds go too, or every restart would add some for good.
        self.write(false, |header, batch| {
            let before = header.feeds.len();
            header.feeds.retain(|feed, (_, at)| {
                self.own_feeds().contains(feed)
                    || !is_older(*at, keep.saturating_add(MAX_TTL))
                    || self.scan(&key::feed(*feed), 0).next().is_some()
            });
            if header.feeds.len() < before {
                header
                    .lanes
                    .retain(|feed, _| header.feeds.contains_key(feed));
                batch.insert(
                    key::HEADER.to_vec(),
                    Some(brine_protocol::codec::encode(header)),
                );
            }
            Ok(())
        })
    }

    /// The users whose running jobs kept the history above its limit at the last [`Self::expire`].
    pub fn overfilled_by(&self) -> Vec<String> {
        self.overfilled_by.lock().clone()
    }

    /// Whether the job went to a minion or a branch that may still return something.
    fn awaits_a_recipient(&self, job: JobId) -> Result<bool> {
        let (mut sent, mut done) = (BTreeSet::new(), BTreeSet::new());
        for row in self.scan_all(&key::entries(job)) {
            let Body::Fact(_, fact) = self.decode::<Entry>(&row?.1)?.body else {
                continue;
            };
            match fact {
                // A job without side effects has no late returns.
                Fact::Published(job) if job.is_read_only() => return Ok(false),
                Fact::Sent(recipients) => sent.extend(recipients),
                Fact::Settled(branch) => done.extend([branch]),
                Fact::Heard(heard) => {
                    let completed = heard.into_iter().filter(|(_, outcome)| outcome.is_final());
                    done.extend(completed.map(|(minion, _)| minion));
                }
                _ => {}
            }
        }
        Ok(!sent.is_subset(&done))
    }

    /// Drops the oldest job of whichever user holds the most, again and again. So nobody can push out
    /// the jobs of a user who holds less. Weighing reads the whole history, so up to a tenth more is
    /// dropped, which puts the next time off.
    ///
    /// If the history stays too large, this returns the users who hold more than an equal part.
    fn shrink(
        &self,
        max_bytes: u64,
        is_spared: impl Fn(&JobRow) -> Result<bool>,
    ) -> Result<Vec<String>> {
        let mut users = BTreeMap::<String, Holdings>::new();
        let mut weighed = BTreeSet::new();
        for row in self.scan(key::JOBS, 0) {
            let (row_key, row) = row?;
            let row: JobRow = self.decode(&row)?;
            let who = self.job(row.job)?.map(|(job, _)| job.who.clone());
            // Facts that came before their job have rows of their own.
            let bytes = if weighed.insert(row.job) {
                self.bytes_of(row.job)?
            } else {
                0
            };
            let holdings = users.entry(who.unwrap_or_default()).or_default();
            holdings.bytes += bytes;
            holdings.jobs.push_back((row_key, row, bytes));
        }
        while let Some(heaviest) = users.values_mut().max_by_key(|user| user.bytes)
            // If all of that user's jobs run, the history stays too large until they end.
            && let Some((row_key, row, bytes)) = heaviest.jobs.pop_front()
            && (self.bytes() > max_bytes || self.bytes().saturating_sub(bytes) >= max_bytes / 10 * 9)
        {
            if !is_spared(&row)? {
                self.drop_row(&row_key, &row, TICKET_MARGIN)?;
                heaviest.bytes -= bytes;
            }
        }
        let equal_part = max_bytes / users.len().max(1) as u64;
        users.retain(|_, user| self.bytes() > max_bytes && user.bytes > equal_part);
        Ok(users.into_keys().collect())
    }

    fn bytes_of(&self, job: JobId) -> Result<u64> {
        let (entries, chunks) = (key::entries(job), key::chunks(job));
        let rows = self.scan_all(&entries).chain(self.scan_all(&chunks));
        rows.map(|row| Ok(row?.1.len() as u64)).sum()
    }

    fn drop_row(&self, row_key: &[u8], row: &JobRow, margin: Duration) -> Result<()> {
        self.write(false, |header, batch| {
            self.drop_job(row.job, header, batch)?;
            batch.insert(row_key.to_vec(), None);
            let until = row.appended_at.plus(margin);
            header.forgotten_until = header.forgotten_until.max(Some(until));
            Ok(())
        })
    }

    fn drop_job(&self, job: JobId, header: &mut Header, batch: &mut Batch) -> Result<()> {
        for stored in self
            .scan_all(&key::entries(job))
            .chain(self.scan_all(&key::chunks(job)))
        {
            let (location, bytes) = stored?;
            let entry: Entry = self.decode(&bytes)?;
            let indexes = match &entry.body {
                Body::Fact(_, Fact::Published(job)) => vec![key::jid(job.jid)],
                Body::Fact(_, Fact::Sent(recipients)) => recipients
                    .iter()
                    .filter(|to| to.is_branch())
                    .map(key::unsettled)
                    .collect(),
                Body::Fact(_, Fact::Settled(branch)) => vec![key::settled(branch)],
                _ => Vec::new(),
            };
            for index in indexes {
                batch.insert(key::of_job(&index, job), None);
            }

            batch.insert(pointer(&entry), None);
            batch.insert(location.to_vec(), None);
            header.bytes = header.bytes.saturating_sub(bytes.len() as u64);
        }
        for index in [key::steps(job), key::bulk_of(job)] {
            for row in self.scan_all(&index) {
                batch.insert(row?.0.into(), None);
            }
        }
        for index in [key::OPEN, key::ENDED, key::CANCELLED] {
            batch.insert(key::of_job(index, job), None);
        }
        batch.insert(key::published(job), None);
        Ok(())
    }

    /// Drops the roster entries that `is_dead` picks, given when each was appended, and returns them.
    pub fn drop_roster_entries(
        &self,
        is_dead: impl Fn(&RosterEntry, Timestamp) -> bool,
    ) -> Result<Vec<RosterEntry>> {
        let mut dropped = Vec::new();
        for row in self.scan_all(key::ROSTER) {
            let (location, bytes) = row?;
            let entry: Entry = self.decode(&bytes)?;
            if let Body::Roster(listed) = &entry.body
                && is_dead(listed, entry.appended_at)
            {
                self.write(false, |_, batch| {
                    // An entry that was replaced since the scan began stays.
                    if self.get_bytes(&location)?.as_deref() == Some(&bytes) {
                        batch.insert(pointer(&entry), None);
                        batch.insert(location.to_vec(), None);
                        dropped.push(listed.clone());
                    }
                    Ok(())
                })?;
            }
        }
        Ok(dropped)
    }
}
