//! One RocksDB database holds the Raft log, the records and the state around them. They share a
//! write-ahead log, so a crash keeps a prefix of the writes to all of them.

pub(crate) mod format;
mod log;
mod machine;
mod rebuild;

use std::io;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use brine_protocol::codec::{self, DecodeError};
use rocksdb::{DB, DBRecoveryMode, IteratorMode, Options, ReadOptions, WriteBatch, WriteOptions};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub(crate) use self::log::LogStore;
pub(crate) use self::machine::StateMachine;
use crate::{NodeId, Record};

/// The layout that this release writes, and the newest that it opens.
const FORMAT: u32 = 1;

/// A page of entries or records ends once it holds this many bytes.
const PAGE_BYTES: usize = 1 << 20;

/// The first byte of a key. The numbered kinds go on with a big-endian log index.
mod key {
    pub(super) const ENTRY: u8 = b'e';
    pub(super) const RECORD: u8 = b'r';
    pub(super) const FORMAT: &[u8] = b"!format";
    pub(super) const NODE_ID: &[u8] = b"!node";
    pub(super) const CAUGHT_UP: &[u8] = b"!caught-up";
    pub(super) const VOTE: &[u8] = b"!vote";
    pub(super) const COMMITTED: &[u8] = b"!committed";
    pub(super) const PURGED: &[u8] = b"!purged";
    pub(super) const APPLIED: &[u8] = b"!applied";
    pub(super) const SNAPSHOT: &[u8] = b"!snapshot";

    pub(super) fn numbered(kind: u8, index: u64) -> [u8; 9] {
        let mut key = [kind; 9];
        key[1..].copy_from_slice(&index.to_be_bytes());
        key
    }
}

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("cannot use the database in {}", .0.display())]
    Database(PathBuf, #[source] rocksdb::Error),
    #[error("cannot read a value in the database in {}", .0.display())]
    Value(PathBuf, #[source] DecodeError),
    #[error(
        "the database in {path} has format {1}, and this release opens format {FORMAT}; upgrade \
         this master",
        path = .0.display()
    )]
    Format(PathBuf, u32),
}

impl StoreError {
    /// Whether a later release wrote the database, which then is not damaged.
    pub fn is_newer(&self) -> bool {
        match self {
            Self::Database(..) => false,
            Self::Value(_, cause) => cause.is_newer(),
            Self::Format(..) => true,
        }
    }
}

impl From<StoreError> for io::Error {
    fn from(error: StoreError) -> Self {
        // openraft keeps only an error's own text, so the cause goes into it.
        match std::error::Error::source(&error) {
            Some(cause) => Self::other(format!("{error}: {cause}")),
            None => Self::other(error),
        }
    }
}

#[derive(Clone)]
pub struct Store {
    db: Arc<DB>,
    node_id: NodeId,
}

impl Store {
    pub fn open(path: &Path) -> Result<Self, StoreError> {
        let mut options = Options::default();
        options.create_if_missing(true);
        options.set_write_buffer_size(4 << 20);
        let mut tables = rocksdb::BlockBasedOptions::default();
        // The kernel caches the files too.
        tables.set_block_cache(&rocksdb::Cache::new_lru_cache(2 << 20));
        options.set_block_based_table_factory(&tables);
        options.set_max_open_files(brine_os::database::open_files());
        options.set_keep_log_file_num(4);
        // The default drops everything after a damaged record, acknowledged or not.
        options.set_wal_recovery_mode(DBRecoveryMode::TolerateCorruptedTailRecords);
        let is_corrupt = |error: &rocksdb::Error| error.kind() == rocksdb::ErrorKind::Corruption;
        let db = brine_os::database::open(path, || DB::open(&options, path), is_corrupt);
        let db = db.map_err(|e| StoreError::Database(path.to_owned(), e))?;
        let mut store = Self {
            db: Arc::new(db),
            node_id: rand::random(),
        };

        match store.get(key::FORMAT)? {
            Some(FORMAT) => {}
            Some(other) => return Err(StoreError::Format(path.to_owned(), other)),
            None => store.put_durably(key::FORMAT, &FORMAT)?,
        }
        match store.get(key::NODE_ID)? {
            Some(node_id) => store.node_id = node_id,
            None => store.put_durably(key::NODE_ID, &store.node_id)?,
        }
        Ok(store)
    }

    /// The index of the last entry that is applied on disk.
    pub fn applied_index(&self) -> Result<u64, StoreError> {
        let position = self.get::<format::Position>(key::APPLIED)?;
        Ok(position
            .and_then(|position| position.applied)
            .map_or(0, |id| id.index))
    }

    /// The other members, as last applied.
    pub fn other_members(&self) -> Result<Vec<crate::Contact>, StoreError> {
        let membership = self
            .get::<format::Position>(key::APPLIED)?
            .and_then(|position| position.membership);
        let nodes = membership
            .into_iter()
            .flat_map(|(_, members)| members.nodes);
        Ok(nodes
            .filter(|(id, _)| *id != self.node_id)
            .map(|(_, info)| info.contact)
            .collect())
    }

    /// Every record up to `last`, in order.
    pub fn all_records(&self, last: u64) -> impl Iterator<Item = Result<Record, StoreError>> {
        self.scan(key::RECORD, 0..=last, IteratorMode::Start)
    }

    pub fn node_id(&self) -> NodeId {
        self.node_id
    }

    /// Whether this node has never taken part in a cluster.
    pub fn is_empty(&self) -> Result<bool, StoreError> {
        let voted = self.get::<format::Vote>(key::VOTE)?.is_some();
        Ok(!voted
            && self
                .scan(key::ENTRY, 0..=u64::MAX, IteratorMode::Start)
                .next()
                .is_none())
    }

    /// Whether this node has, at some time, been a voter that knew all that was committed.
    pub fn has_caught_up(&self) -> Result<bool, StoreError> {
        Ok(self.get(key::CAUGHT_UP)?.unwrap_or(false))
    }

    pub fn set_caught_up(&self) -> Result<(), StoreError> {
        self.put_durably(key::CAUGHT_UP, &true)
    }

    /// The first page of the records in `range`. It is empty only if the range is.
    pub fn records(&self, range: RangeInclusive<u64>) -> Result<Vec<Record>, StoreError> {
        self.page(key::RECORD, range)
    }

    /// Keeps records that arrive ahead of their snapshot. They are committed, so they are right
    /// whether or not the snapshot follows, and nothing reads past the applied index.
    pub(crate) async fn stage(&self, records: Vec<Record>) -> io::Result<()> {
        let mut batch = WriteBatch::default();
        for record in records {
            batch.put(key::numbered(key::RECORD, record.index), record.bytes);
        }
        self.blocking(|store| Ok(store.write(batch, Flush::Now)?))
            .await
    }

    fn page(&self, kind: u8, range: RangeInclusive<u64>) -> Result<Vec<Record>, StoreError> {
        let (mut page, mut size) = (Vec::new(), 0);
        for record in self.scan(kind, range, IteratorMode::Start) {
            let record = record?;
            size += record.bytes.len();
            page.push(record);
            if size >= PAGE_BYTES {
                break;
            }
        }
        Ok(page)
    }

    fn scan(
        &self,
        kind: u8,
        range: RangeInclusive<u64>,
        from: IteratorMode<'_>,
    ) -> impl Iterator<Item = Result<Record, StoreError>> {
        let mut options = ReadOptions::default();
        options.set_iterate_lower_bound(key::numbered(kind, *range.start()));
        options.set_iterate_upper_bound([&key::numbered(kind, *range.end())[..], &[0]].concat());
        self.db.iterator_opt(from, options).map(|row| {
            let (key, value) = row.map_err(|error| self.failed(error))?;
            let index = key
                .last_chunk()
                .map_or(0, |index| u64::from_be_bytes(*index));
            Ok(Record {
                index,
                bytes: value.into(),
            })
        })
    }

    fn get<T: DeserializeOwned>(&self, key: &[u8]) -> Result<Option<T>, StoreError> {
        let bytes = self
            .db
            .get_pinned(key)
            .map_err(|error| self.failed(error))?;
        bytes.map(|bytes| self.decode(&bytes)).transpose()
    }

    fn decode<T: DeserializeOwned>(&self, bytes: &[u8]) -> Result<T, StoreError> {
        codec::decode(bytes).map_err(|error| StoreError::Value(self.db.path().to_owned(), error))
    }

    fn put_durably<T: Serialize>(&self, key: &[u8], value: &T) -> Result<(), StoreError> {
        let mut batch = WriteBatch::default();
        batch.put(key, codec::encode(value));
        self.write(batch, Flush::Now)
    }

    fn write(&self, batch: WriteBatch, flush: Flush) -> Result<(), StoreError> {
        let mut options = WriteOptions::default();
        options.set_sync(matches!(flush, Flush::Now));
        self.db
            .write_opt(batch, &options)
            .map_err(|error| self.failed(error))
    }

    fn failed(&self, error: rocksdb::Error) -> StoreError {
        StoreError::Database(self.db.path().to_owned(), error)
    }

    /// Runs `work`, which waits for the disk, off the async threads.
    pub(crate) async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let store = self.clone();
        tokio::task::spawn_blocking(move || work(&store)).await?
    }
}

#[derive(Clone, Copy)]
enum Flush {
    Now,
    WithTheNext,
}

#[cfg(test)]
mod tests;
