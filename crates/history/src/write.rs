//! Adds entries, and keeps the indexes in step with them.

use brine_protocol::{JobId, Timestamp, codec};

use crate::Job;
use crate::key::{self, Header, JobRow};
use crate::store::Result;
use crate::{Batch, Body, Entry, Fact, History, Lane};

/// A write in the making, which reads what it has written.
struct Writing<'a> {
    history: &'a History,
    header: &'a mut Header,
    rows: &'a mut Batch,
}

impl History {
    /// Adds to this master's feeds. Returns the entries that were kept.
    pub fn append(
        &self,
        bodies: Vec<(Lane, Body)>,
        durable: bool,
        appended_at: Timestamp,
    ) -> Result<Vec<Entry>> {
        self.write(durable, |header, batch| {
            let mut numbers = Lane::ALL.map(|lane| {
                let last = header.feeds.get(&lane.feed(self.own_feed()));
                last.map_or(0, |(number, _)| *number)
            });
            let entries = bodies.into_iter().map(|(lane, body)| {
                numbers[lane as usize] += 1;
                Entry {
                    feed: lane.feed(self.own_feed()),
                    number: numbers[lane as usize],
                    appended_at,
                    durable,
                    body,
                    lane,
                }
            });
            self.add(entries, appended_at, header, batch)
        })
    }

    /// Adds entries of other feeds, as [`History::entries_after`] gave them. Returns the new ones.
    pub fn absorb(&self, entries: Vec<Entry>, now: Timestamp) -> Result<Vec<Entry>> {
        let durable = entries.iter().any(|entry| entry.durable);
        self.write(durable, |header, batch| {
            self.add(entries.into_iter(), now, header, batch)
        })
    }

    fn add(
        &self,
        entries: impl Iterator<Item = Entry>,
        now: Timestamp,
        header: &mut Header,
        batch: &mut Batch,
    ) -> Result<Vec<Entry>> {
        let mut writing = Writing {
            history: self,
            header,
            rows: batch,
        };
        let mut added = Vec::new();
        for entry in entries {
            if writing.add(&entry, now)? {
                added.push(entry);
            }
        }
        Ok(added)
    }
}

impl Writing<'_> {
    fn add(&mut self, entry: &Entry, now: Timestamp) -> Result<bool> {
        let feeds = &mut self.header.feeds;
        if feeds
            .get(&entry.feed)
            .is_some_and(|(last, _)| *last >= entry.number)
        {
            return Ok(false);
        }
        feeds.insert(entry.feed, (entry.number, now));
        if !entry.lane.is_prompt() {
            self.header.lanes.insert(entry.feed, entry.lane);
        }
        self.header.arrivals += 1;

        let bytes = codec::encode_leveled(entry);
        let location = match &entry.body {
            new if !self.replace_older(new)? => return Ok(false),
            Body::Roster(new) => key::roster_entry(&new.path),
            Body::Register(new) => key::register(&new.name),
            Body::Fact(job, fact) => {
                self.header.bytes += bytes.len() as u64;
                self.index(entry, *job, fact)?
            }
        };
        self.put(pointer(entry), location.clone());
        self.put(location, bytes);
        Ok(true)
    }

    /// Takes the roster entry or the register that `new` replaces out of its feed. Returns false if
    /// the held one is at least as new.
    fn replace_older(&mut self, new: &Body) -> Result<bool> {
        let location = match new {
            Body::Roster(new) => key::roster_entry(&new.path),
            Body::Register(new) => key::register(&new.name),
            Body::Fact(..) => return Ok(true),
        };
        if let Some(held) = self.entry(&location)? {
            let is_outdated = match (&held.body, new) {
                (Body::Roster(held), Body::Roster(new)) => held.version >= new.version,
                (Body::Register(held), Body::Register(new)) => held.version >= new.version,
                _ => false,
            };
            if is_outdated {
                return Ok(false);
            }
            self.rows.insert(pointer(&held), None);
        }
        Ok(true)
    }

    /// Returns the key of the entry.
    fn index(&mut self, entry: &Entry, job: JobId, fact: &Fact) -> Result<Vec<u8>> {
        let arrival = self.header.arrivals;
        let (mut location, published) = (key::entry(job, arrival), self.get(&key::published(job))?);
        if entry.lane == Lane::Bulk {
            self.put(
                key::numbered(&key::bulk_of(job), entry.feed),
                codec::encode(&entry.number),
            );
        }
        let mut ttl = None;
        match fact {
            Fact::Published(new) => {
                // Every master picks the same of several publications, whichever came first.
                let rival = published
                    .as_ref()
                    .map(|location| self.entry(location))
                    .transpose()?
                    .flatten();
                if rival.is_none_or(|rival| entry.feed < rival.feed) {
                    self.put(key::published(job), location.clone());
                }
                if !new.lineage.is_wave {
                    self.put(key::of_job(&key::jid(new.jid), job), codec::encode(&job));
                }
                if published.is_none() {
                    self.index_work(entry, new)?;
                }
                ttl = Some(new.ttl);
            }
            Fact::Sent(recipients) => {
                for branch in recipients.iter().filter(|to| to.is_branch()) {
                    if self
                        .get(&key::of_job(&key::settled(branch), job))?
                        .is_none()
                    {
                        self.put(
                            key::of_job(&key::unsettled(branch), job),
                            codec::encode(&job),
                        );
                    }
                }
            }
            Fact::Settled(branch) => {
                self.put(key::of_job(&key::settled(branch), job), Vec::new());
                self.rows
                    .insert(key::of_job(&key::unsettled(branch), job), None);
            }
            Fact::Chunk(minion, chunk) => {
                location = key::numbered(&key::chunk(job, minion, chunk.index), arrival)
            }
            Fact::Cancelled(_) => self.put(
                key::of_job(key::CANCELLED, job),
                codec::encode(&(job, entry.feed, entry.number)),
            ),
            Fact::Ended => {
                self.put(
                    key::of_job(key::ENDED, job),
                    codec::encode(&entry.appended_at),
                );
                self.rows.insert(key::of_job(key::OPEN, job), None);
            }
            Fact::Heard(_)
            | Fact::Outdated(_)
            | Fact::Paused(..)
            | Fact::Log(_)
            | Fact::Event(_) => {}
        }
        // Every job needs a row by which it expires, also one whose publication is lost.
        if published.is_none() {
            self.put(
                key::numbered(key::JOBS, arrival),
                codec::encode(&JobRow {
                    job,
                    appended_at: entry.appended_at,
                    ttl,
                }),
            );
        }
        Ok(location)
    }

    fn index_work(&mut self, entry: &Entry, job: &Job) -> Result<()> {
        if let Some(record) = job.lineage.within.last() {
            self.put(
                key::numbered(&key::steps(*record), self.header.arrivals),
                codec::encode(&job.id),
            );
        }
        // Whoever fetches all of a record gets the publications of its steps too.
        for record in job
            .lineage
            .within
            .iter()
            .filter(|_| entry.lane == Lane::Bulk)
        {
            self.put(
                key::numbered(&key::bulk_of(*record), entry.feed),
                codec::encode(&entry.number),
            );
        }
        let is_driven = job
            .plan
            .as_ref()
            .is_some_and(|plan| plan.starter().is_some());
        if is_driven && self.get(&key::of_job(key::ENDED, job.id))?.is_none() {
            self.put(
                key::of_job(key::OPEN, job.id),
                codec::encode(&(job.id, &job.who)),
            );
        }
        Ok(())
    }

    fn put(&mut self, key: Vec<u8>, value: Vec<u8>) {
        self.rows.insert(key, Some(value));
    }

    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        self.rows
            .get(key)
            .map_or_else(|| self.history.get_bytes(key), |value| Ok(value.clone()))
    }

    fn entry(&self, key: &[u8]) -> Result<Option<Entry>> {
        self.get(key)?
            .map(|bytes| self.history.decode(&bytes))
            .transpose()
    }
}

/// The key by which its feed finds an entry.
pub(crate) fn pointer(entry: &Entry) -> Vec<u8> {
    key::numbered(&key::feed(entry.feed), entry.number)
}
