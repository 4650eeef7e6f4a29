use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use brine_protocol::codec::{self, DecodeError};
use brine_protocol::{Jid, JobId, Timestamp};
use parking_lot::{Mutex, RwLock};
use rocksdb::{DB, IteratorMode, Options, ReadOptions, WriteBatch, WriteOptions};
use serde::de::DeserializeOwned;

use crate::key::{self, FORMAT, Header, JobRow};
use crate::{Cursors, Entry, Fact, FeedId, Job};

/// A page of entries ends once it holds this many bytes.
const PAGE_BYTES: usize = 4 << 20;

#[derive(Debug, thiserror::Error)]
pub enum HistoryError {
    #[error("cannot use the job history in {}", .0.display())]
    Database(PathBuf, #[source] rocksdb::Error),
    #[error("cannot read a value in the job history in {}", .0.display())]
    Value(PathBuf, #[source] DecodeError),
    #[error(
        "the job history in {path} has format {1}, and this release opens format {FORMAT}; \
         upgrade this master",
        path = .0.display()
    )]
    Format(PathBuf, u32),
}

pub(crate) type Result<T> = std::result::Result<T, HistoryError>;
pub(crate) type Row = (Box<[u8]>, Box<[u8]>);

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
}

/// Every method but [`History::cursors`] may wait for the disk.
pub struct History {
    pub(crate) db: DB,
    feed: FeedId,
    /// As written. Readers never wait for a write.
    header: RwLock<Header>,
    writing: Mutex<()>,
}

impl History {
    pub fn open(path: &Path) -> Result<Self> {
        let mut options = Options::default();
        options.create_if_missing(true);
        options.set_write_buffer_size(16 << 20);
        options.set_max_open_files(256);
        options.set_keep_log_file_num(4);
        options.set_compression_type(rocksdb::DBCompressionType::Lz4);
        let db =
            DB::open(&options, path).map_err(|e| HistoryError::Database(path.to_owned(), e))?;
        let history = Self {
            db,
            feed: rand::random(),
            header: RwLock::default(),
            writing: Mutex::default(),
        };
        match history.get(key::FORMAT_KEY)? {
            Some(FORMAT) => {}
            Some(other) => return Err(HistoryError::Format(path.to_owned(), other)),
            None => history
                .db
                .put(key::FORMAT_KEY, codec::encode(&FORMAT))
                .map_err(|e| history.failed(e))?,
        }
        *history.header.write() = history.get(key::HEADER)?.unwrap_or_default();
        Ok(history)
    }

    /// The feed that [`History::append`] writes.
    pub fn own_feed(&self) -> FeedId {
        self.feed
    }

    pub fn cursors(&self) -> Cursors {
        self.header
            .read()
            .feeds
            .iter()
            .map(|(feed, (number, _))| (*feed, *number))
            .collect()
    }

    /// Adds facts to this master's feed.
    pub fn append(
        &self,
        facts: Vec<(JobId, Fact)>,
        durable: bool,
        now: Timestamp,
    ) -> Result<Vec<Entry>> {
        self.write(durable, |header, batch| {
            let mut number = header.feeds.get(&self.feed).map_or(0, |(last, _)| *last);
            let entries = facts.into_iter().map(|(job, fact)| {
                number += 1;
                Entry {
                    feed: self.feed,
                    number,
                    born: now,
                    durable,
                    job,
                    fact,
                }
            });
            self.add(entries, now, header, batch)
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
        batch: &mut WriteBatch,
    ) -> Result<Vec<Entry>> {
        let (mut added, mut seen) = (Vec::new(), HashSet::new());
        for entry in entries {
            if header
                .feeds
                .get(&entry.feed)
                .is_some_and(|(last, _)| *last >= entry.number)
            {
                continue;
            }
            header.feeds.insert(entry.feed, (entry.number, now));
            header.arrivals += 1;
            let (job, born) = (entry.job, entry.born);
            let entry_key = key::entry(job, header.arrivals);

            // Every job needs a row by which it expires, also one whose publication is lost.
            let row = match &entry.fact {
                Fact::Published(published) => {
                    batch.put(key::published(job), &entry_key);
                    batch.put(key::jid(published.jid), codec::encode(&job));
                    Some(JobRow {
                        job,
                        born,
                        ttl: Some(published.ttl),
                    })
                }
                _ if seen.contains(&job) || self.get_bytes(&key::published(job))?.is_some() => None,
                _ => Some(JobRow {
                    job,
                    born,
                    ttl: None,
                }),
            };
            if let Some(row) = row {
                batch.put(
                    key::numbered(key::JOBS, header.arrivals),
                    codec::encode(&row),
                );
            }
            seen.insert(job);

            let bytes = codec::encode(&entry);
            header.bytes += bytes.len() as u64;
            batch.put(
                key::numbered(&key::feed(entry.feed), entry.number),
                &entry_key,
            );
            batch.put(entry_key, bytes);
            added.push(entry);
        }
        Ok(added)
    }

    /// What a master with `cursors` lacks, leaving out the feeds in `except`.
    pub fn entries_after(&self, cursors: &Cursors, except: &[FeedId]) -> Result<Page> {
        let mut page = Page::default();
        for (feed, last) in self.cursors() {
            let theirs = cursors.get(&feed).copied().unwrap_or(0);
            if theirs >= last || except.contains(&feed) {
                continue;
            }
            for row in self.scan(&key::feed(feed), theirs + 1) {
                // It may have expired since the scan began.
                if let Some(bytes) = self.get_bytes(&row?.1)? {
                    page.push(self.decode(&bytes)?, bytes.len());
                }
                if page.is_full {
                    return Ok(page);
                }
            }
        }
        Ok(page)
    }

    /// A job's entries from `position` on, and the position after them. The first is 0.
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

    /// The job, and when it was published.
    pub fn job(&self, id: JobId) -> Result<Option<(Arc<Job>, Timestamp)>> {
        let Some(entry_key) = self.get_bytes(&key::published(id))? else {
            return Ok(None);
        };
        Ok(match self.get(&entry_key)? {
            Some(Entry {
                fact: Fact::Published(job),
                born,
                ..
            }) => Some((job, born)),
            _ => None,
        })
    }

    pub fn job_labelled(&self, jid: Jid) -> Result<Option<(Arc<Job>, Timestamp)>> {
        self.get(&key::jid(jid))?
            .map_or(Ok(None), |id| self.job(id))
    }

    /// The jobs that may still start. After a step back of the clock, a job's age is unknown and
    /// it counts as too old.
    pub fn startable_jobs(&self, now: Timestamp) -> Result<Vec<(Arc<Job>, Timestamp)>> {
        let mut jobs = Vec::new();
        for row in self.scan(key::JOBS, 0) {
            let row: JobRow = self.decode(&row?.1)?;
            if now
                .since(row.born)
                .zip(row.ttl)
                .is_some_and(|(age, ttl)| age < ttl)
            {
                jobs.extend(self.job(row.job)?);
            }
        }
        Ok(jobs)
    }

    /// The keys that are `start` and then a number, from `first` on.
    pub(crate) fn scan(
        &self,
        start: &[u8],
        first: u64,
    ) -> impl Iterator<Item = Result<Row>> + use<'_> {
        let mut options = ReadOptions::default();
        options.set_iterate_range(key::numbered(start, first)..key::numbered(start, u64::MAX));
        let rows = self.db.iterator_opt(IteratorMode::Start, options);
        rows.map(|row| row.map_err(|error| self.failed(error)))
    }

    /// Changes the header and the rows as one.
    pub(crate) fn write<T>(
        &self,
        sync: bool,
        change: impl FnOnce(&mut Header, &mut WriteBatch) -> Result<T>,
    ) -> Result<T> {
        let _one_at_a_time = self.writing.lock();
        let (mut header, mut batch) = (self.header.read().clone(), WriteBatch::default());
        let outcome = change(&mut header, &mut batch)?;
        if !batch.is_empty() {
            batch.put(key::HEADER, codec::encode(&header));
            let mut options = WriteOptions::default();
            options.set_sync(sync);
            self.db
                .write_opt(batch, &options)
                .map_err(|error| self.failed(error))?;
            *self.header.write() = header;
        }
        Ok(outcome)
    }

    fn get_bytes(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        self.db.get(key).map_err(|error| self.failed(error))
    }

    fn get<T: DeserializeOwned>(&self, key: &[u8]) -> Result<Option<T>> {
        self.get_bytes(key)?
            .map(|bytes| self.decode(&bytes))
            .transpose()
    }

    pub(crate) fn decode<T: DeserializeOwned>(&self, bytes: &[u8]) -> Result<T> {
        codec::decode(bytes).map_err(|error| HistoryError::Value(self.db.path().to_owned(), error))
    }

    fn failed(&self, error: rocksdb::Error) -> HistoryError {
        HistoryError::Database(self.db.path().to_owned(), error)
    }
}
