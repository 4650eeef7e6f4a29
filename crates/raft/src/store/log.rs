use std::fmt::Debug;
use std::io;
use std::ops::{Bound, RangeBounds};

use brine_protocol::codec;
use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::{LogState, RaftLogReader};
use rocksdb::{IteratorMode, WriteBatch};
use tokio::sync::mpsc;

use super::{Flush, Record, Store, format, key};
use crate::types::{Entry, LogId, Types, Vote};

/// How many appends may wait for the disk. One sync covers them all.
const MAX_UNFLUSHED: usize = 1024;

pub(crate) struct LogStore {
    store: Store,
    unflushed: mpsc::Sender<IOFlushed<Types>>,
}

impl LogStore {
    pub(crate) fn new(store: Store) -> Self {
        let (unflushed, waiting) = mpsc::channel(MAX_UNFLUSHED);
        tokio::spawn(flush(store.clone(), waiting));
        Self { store, unflushed }
    }
}

/// Syncs apart from Raft's main loop, so that a slow disk delays no heartbeat.
async fn flush(store: Store, mut waiting: mpsc::Receiver<IOFlushed<Types>>) {
    let mut callbacks = Vec::new();
    while waiting.recv_many(&mut callbacks, MAX_UNFLUSHED).await > 0 {
        let synced = store
            .blocking(|store| {
                Ok(store
                    .db
                    .flush_wal(true)
                    .map_err(|error| store.failed(error))?)
            })
            .await;
        for callback in callbacks.drain(..) {
            let outcome = synced
                .as_ref()
                .map_err(|error| io::Error::other(error.to_string()));
            callback.io_completed(outcome.copied());
        }
    }
}

impl Store {
    fn entry(&self, stored: Record) -> io::Result<Entry> {
        self.decode::<format::Entry>(&stored.bytes)?.try_into()
    }
}

/// openraft's reader trait names its own types, so it goes on a type that stays in this crate.
pub(crate) struct LogReader(Store);

impl RaftLogReader<Types> for LogReader {
    async fn try_get_log_entries<R: RangeBounds<u64> + Clone + Debug + Send>(
        &mut self,
        range: R,
    ) -> io::Result<Vec<Entry>> {
        let first = match range.start_bound() {
            Bound::Included(index) => *index,
            Bound::Excluded(index) => index.saturating_add(1),
            Bound::Unbounded => 0,
        };
        self.0
            .scan(key::ENTRY, first..=u64::MAX, IteratorMode::Start)
            .take_while(|row| row.as_ref().map_or(true, |row| range.contains(&row.index)))
            .map(|row| self.0.entry(row?))
            .collect()
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<Entry>> {
        if start >= end {
            return Ok(Vec::new());
        }
        let page = self.0.page(key::ENTRY, start..=end - 1)?;
        page.into_iter().map(|row| self.0.entry(row)).collect()
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(self.0.get::<format::Vote>(key::VOTE)?.map(Into::into))
    }
}

impl RaftLogStorage<Types> for LogStore {
    type LogReader = LogReader;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let last_purged_log_id = self
            .store
            .get::<format::LogId>(key::PURGED)?
            .map(Into::into);
        let last = self
            .store
            .scan(key::ENTRY, 0..=u64::MAX, IteratorMode::End)
            .next();
        let last = last.map(|row| self.store.entry(row?)).transpose()?;
        let last_log_id = last.map(|entry| entry.log_id).or(last_purged_log_id);
        Ok(LogState {
            last_purged_log_id,
            last_log_id,
        })
    }

    async fn get_log_reader(&mut self) -> LogReader {
        LogReader(self.store.clone())
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        let vote = format::Vote::from(*vote);
        self.store
            .blocking(move |store| Ok(store.put_durably(key::VOTE, &vote)?))
            .await
    }

    async fn save_committed(&mut self, committed: Option<LogId>) -> io::Result<()> {
        let mut batch = WriteBatch::default();
        batch.put(
            key::COMMITTED,
            codec::encode(&committed.map(format::LogId::from)),
        );
        Ok(self.store.write(batch, Flush::WithTheNext)?)
    }

    async fn read_committed(&mut self) -> io::Result<Option<LogId>> {
        let committed = self.store.get::<Option<format::LogId>>(key::COMMITTED)?;
        Ok(committed.flatten().map(Into::into))
    }

    async fn append<I>(&mut self, entries: I, callback: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = Entry> + Send,
    {
        let mut batch = WriteBatch::default();
        for entry in entries.into_iter().map(format::Entry::from) {
            batch.put(
                key::numbered(key::ENTRY, entry.id.index),
                codec::encode(&entry),
            );
        }
        self.store.write(batch, Flush::WithTheNext)?;
        let queued = self.unflushed.send(callback).await;
        queued.map_err(|_| io::Error::other("the log's flusher has stopped"))
    }

    async fn truncate_after(&mut self, last_kept: Option<LogId>) -> io::Result<()> {
        let first = last_kept.map_or(0, |id| id.index + 1);
        let mut batch = WriteBatch::default();
        batch.delete_range(
            key::numbered(key::ENTRY, first),
            key::numbered(key::ENTRY, u64::MAX),
        );
        Ok(self.store.write(batch, Flush::WithTheNext)?)
    }

    async fn purge(&mut self, last: LogId) -> io::Result<()> {
        let mut batch = WriteBatch::default();
        batch.put(key::PURGED, codec::encode(&format::LogId::from(last)));
        batch.delete_range(
            key::numbered(key::ENTRY, 0),
            key::numbered(key::ENTRY, last.index + 1),
        );
        Ok(self.store.write(batch, Flush::WithTheNext)?)
    }
}
