//! Keeps the history within its age and size.

use std::time::Duration;

use brine_protocol::operator::MAX_TTL;
use brine_protocol::roster::RosterEntry;
use brine_protocol::{JobId, Timestamp};
use rocksdb::WriteBatch;

use crate::key::{self, Header, JobRow};
use crate::store::Result;
use crate::write::pointer;
use crate::{Body, Entry, Fact, History};

impl History {
    /// Drops whole jobs, in the order in which they arrived, until the first that remains is
    /// younger than `keep` or may still start, and all take at most `max_bytes`.
    pub fn expire(&self, now: Timestamp, keep: Duration, max_bytes: u64) -> Result<()> {
        let is_older = |then, span| now.since(then).is_some_and(|age| age > span);
        for row in self.scan(key::JOBS, 0) {
            let (row_key, row) = row?;
            let row: JobRow = self.decode(&row)?;
            let dropped = self.write(false, |header, batch| {
                if header.bytes <= max_bytes
                    && !is_older(row.appended_at, keep.max(row.ttl.unwrap_or_default()))
                {
                    return Ok(false);
                }
                self.drop_job(row.job, header, batch)?;
                batch.delete(&row_key);
                header.forgotten_until = header.forgotten_until.max(Some(row.appended_at));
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

    fn drop_job(&self, job: JobId, header: &mut Header, batch: &mut WriteBatch) -> Result<()> {
        for stored in self
            .scan_all(&key::entries(job))
            .chain(self.scan_all(&key::chunks(job)))
        {
            let (place, bytes) = stored?;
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
                batch.delete(key::of_job(&index, job));
            }
            batch.delete(pointer(&entry));
            batch.delete(place);
            header.bytes = header.bytes.saturating_sub(bytes.len() as u64);
        }
        batch.delete(key::published(job));
        Ok(())
    }

    /// Drops the notes that `is_dead` picks, given each one's birth, and returns them.
    pub fn drop_notes(
        &self,
        is_dead: impl Fn(&RosterEntry, Timestamp) -> bool,
    ) -> Result<Vec<RosterEntry>> {
        let mut dropped = Vec::new();
        for row in self.scan_all(key::NOTES) {
            let (place, bytes) = row?;
            let entry: Entry = self.decode(&bytes)?;
            if let Body::Roster(note) = &entry.body
                && is_dead(note, entry.appended_at)
            {
                self.write(false, |_, batch| {
                    // Unless it was replaced since the scan began.
                    if self.get_bytes(&place)?.as_deref() == Some(&bytes) {
                        batch.delete(pointer(&entry));
                        batch.delete(&place);
                        dropped.push(note.clone());
                    }
                    Ok(())
                })?;
            }
        }
        Ok(dropped)
    }
}
