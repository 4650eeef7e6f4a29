//! Keeps the history within its age and size.

use std::time::Duration;

use brine_protocol::Timestamp;

use crate::key::{self, JobRow};
use crate::store::Result;
use crate::{Entry, Fact, History};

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
                    && !is_older(row.born, keep.max(row.ttl.unwrap_or_default()))
                {
                    return Ok(false);
                }
                for stored in self.scan(&key::entries(row.job), 0) {
                    let (entry_key, bytes) = stored?;
                    let entry: Entry = self.decode(&bytes)?;
                    if let Fact::Published(job) = &entry.fact {
                        batch.delete(key::jid(job.jid));
                    }
                    batch.delete(key::numbered(&key::feed(entry.feed), entry.number));
                    batch.delete(entry_key);
                    header.bytes = header.bytes.saturating_sub(bytes.len() as u64);
                }
                batch.delete(key::published(row.job));
                batch.delete(&row_key);
                // The cursors of long-ended feeds go too, or every restart would add one for good.
                let ended = keep.saturating_add(brine_protocol::operator::MAX_TTL);
                header
                    .feeds
                    .retain(|feed, (_, at)| *feed == self.own_feed() || !is_older(*at, ended));
                Ok(true)
            })?;
            if !dropped {
                break;
            }
        }
        Ok(())
    }
}
