//! Keeps the history within its age and size.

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

impl History {
    /// Drops whole jobs, in the order in which they arrived, until the first that remains is
    /// younger than `keep` or may still start, and all take at most `max_bytes`.
    pub fn expire(&self, now: Timestamp, keep: Duration, max_bytes: u64) -> Result<()> {
        let is_older = |then, span| now.since(then).is_some_and(|age| age > span);
        for row in self.scan(key::JOBS, 0) {
            let (row_key, row) = row?;
            let row: JobRow = self.decode(&row)?;
            let dropped = self.write(false, |header, batch| {
                let is_old = is_older(row.appended_at, keep.max(row.ttl.unwrap_or_default()));
                if header.bytes <= max_bytes && !is_old {
                    return Ok(false);
                }
                self.drop_job(row.job, header, batch)?;
                batch.insert(row_key.to_vec(), None);
                let margin = if is_old {
                    Duration::ZERO
                } else {
                    TICKET_MARGIN
                };
                let until = row.appended_at.plus(margin);
                header.forgotten_until = header.forgotten_until.max(Some(until));
                // The cursors of long-ended feeds go too, or every restart would add one for good.
                header.feeds.retain(|feed, (_, at)| {
                    *feed == self.own_feed()
                        || !is_older(*at, keep.saturating_add(MAX_TTL))
                        || self.scan(&key::feed(*feed), 0).next().is_some()
                });
                Ok(true)
            })?;
            if !dropped {
                break;
            }
        }
        Ok(())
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
