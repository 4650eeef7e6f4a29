use std::path::{Path, PathBuf};

use brine_protocol::Timestamp;
use brine_protocol::codec::{self, DecodeError};
use parking_lot::{Mutex, RwLock};
use rocksdb::{
    DB, DBRecoveryMode, IterateBounds, IteratorMode, Options, ReadOptions, WriteBatch, WriteOptions,
};
use serde::de::DeserializeOwned;

use crate::key::{self, FORMAT, Header};
use crate::{Cursors, FeedId};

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
        options.set_write_buffer_size(8 << 20);
        let mut tables = rocksdb::BlockBasedOptions::default();
        // The kernel caches the files too.
        tables.set_block_cache(&rocksdb::Cache::new_lru_cache(2 << 20));
        options.set_block_based_table_factory(&tables);
        options.set_max_open_files(256);
        options.set_keep_log_file_num(4);
        // The default drops everything after a damaged record, acknowledged or not.
        options.set_wal_recovery_mode(DBRecoveryMode::TolerateCorruptedTailRecords);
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

    /// What the jobs take.
    pub fn bytes(&self) -> u64 {
        self.header.read().bytes
    }

    /// A new history may stand in the place of one that was lost, so all before `now` counts as
    /// forgotten. One that has begun stays as it is.
    pub fn begin(&self, now: Timestamp) -> Result<()> {
        self.write(true, |header, batch| {
            if header.forgotten_until.is_none() {
                header.forgotten_until = Some(now);
                batch.put(key::HEADER, codec::encode(header));
            }
            Ok(())
        })
    }

    /// Jobs that were born until then may have been here, and be gone.
    pub fn forgotten_until(&self) -> Option<Timestamp> {
        self.header.read().forgotten_until
    }

    /// The keys that begin with `start`.
    pub(crate) fn scan_all(&self, start: &[u8]) -> impl Iterator<Item = Result<Row>> + use<'_> {
        self.scan_range(rocksdb::PrefixRange(start.to_vec()))
    }

    /// The keys that are `start` and then a number, from `first` on.
    pub(crate) fn scan(
        &self,
        start: &[u8],
        first: u64,
    ) -> impl Iterator<Item = Result<Row>> + use<'_> {
        self.scan_range(key::numbered(start, first)..key::numbered(start, u64::MAX))
    }

    fn scan_range<R: IterateBounds>(
        &self,
        range: R,
    ) -> impl Iterator<Item = Result<Row>> + use<'_, R> {
        let mut options = ReadOptions::default();
        options.set_iterate_range(range);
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
        if !batch.is_empty() || header.arrivals != self.header.read().arrivals {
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

    pub(crate) fn get_bytes(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        self.db.get(key).map_err(|error| self.failed(error))
    }

    pub(crate) fn get<T: DeserializeOwned>(&self, key: &[u8]) -> Result<Option<T>> {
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
