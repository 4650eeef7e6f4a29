//! Opens the history, and reads and writes its rows.

use std::ops::Range;
use std::path::PathBuf;

use brine_protocol::Timestamp;
use brine_protocol::codec::{self, DecodeError};
use parking_lot::{Mutex, RwLock};
use serde::de::DeserializeOwned;

use crate::key::{self, FORMAT, Header};
use crate::{Batch, Cursors, Disk, DiskError, FeedId, Lane, Row};

#[derive(Debug, thiserror::Error)]
pub enum HistoryError {
    #[error("cannot use the job history in {}", .0.display())]
    Database(PathBuf, #[source] DiskError),
    #[error("cannot read a value in the job history in {}", .0.display())]
    Value(PathBuf, #[source] DecodeError),
    #[error(
        "the job history in {path} has format {1}, and this release opens format {FORMAT}; \
         upgrade this master",
        path = .0.display()
    )]
    Format(PathBuf, u32),
}

impl HistoryError {
    /// Whether a later release wrote what cannot be read. The history is then not damaged.
    pub fn is_newer(&self) -> bool {
        match self {
            Self::Database(..) => false,
            Self::Value(_, error) => error.is_newer(),
            Self::Format(_, format) => *format > FORMAT,
        }
    }

    /// Whether the stored bytes are at fault, and not the disk, its rights or a later release.
    pub fn is_damage(&self) -> bool {
        match self {
            Self::Database(_, error) => error.is::<crate::disk::Damage>(),
            Self::Value(..) | Self::Format(..) => !self.is_newer(),
        }
    }
}

pub(crate) type Result<T> = std::result::Result<T, HistoryError>;

/// Every method but [`History::cursors`] may wait for the disk.
pub struct History {
    pub(crate) disk: Box<dyn Disk>,
    feed: FeedId,
    /// A copy of the header on disk. It is replaced after each write, so readers never wait for one.
    header: RwLock<Header>,
    writing: Mutex<()>,
    pub(crate) overfilled_by: Mutex<Vec<String>>,
}

impl History {
    /// Opens the RocksDB database at `path`, and starts a new feed.
    #[cfg(feature = "rocksdb")]
    pub fn open(path: &std::path::Path) -> Result<Self> {
        let disk = crate::disk::Rocks::open(path)
            .map_err(|error| HistoryError::Database(path.to_owned(), error))?;
        Self::on_disk(Box::new(disk), rand::random())
    }

    /// As [`Self::open`], with the values sealed.
    #[cfg(feature = "rocksdb")]
    pub fn open_sealed(
        path: &std::path::Path,
        sealer: std::sync::Arc<dyn crate::Sealer>,
    ) -> Result<Self> {
        let disk = crate::disk::Rocks::open(path)
            .map_err(|error| HistoryError::Database(path.to_owned(), error))?;
        Self::on_disk(
            Box::new(crate::disk::sealed::Sealed(disk, sealer)),
            rand::random(),
        )
    }

    /// No master may have used `feed` before, or the two after it.
    pub fn on_disk(disk: Box<dyn Disk>, feed: FeedId) -> Result<Self> {
        let history = Self {
            disk,
            feed,
            header: RwLock::default(),
            writing: Mutex::default(),
            overfilled_by: Mutex::default(),
        };
        match history.get(key::FORMAT_KEY)? {
            Some(FORMAT) => {}
            Some(other) => return Err(HistoryError::Format(history.path(), other)),
            None => {
                let format = (key::FORMAT_KEY.to_vec(), Some(codec::encode(&FORMAT)));
                let written = history.disk.write([format].into(), false);
                written.map_err(|error| history.failed(error))?;
            }
        }
        *history.header.write() = history.get(key::HEADER)?.unwrap_or_default();
        Ok(history)
    }

    /// The feeds that [`History::append`] writes.
    pub fn own_feeds(&self) -> [FeedId; 3] {
        Lane::ALL.map(|lane| lane.feed(self.feed))
    }

    pub fn cursors_in(&self, lane: Lane) -> Cursors {
        let header = self.header.read();
        let feeds = header.feeds.iter();
        feeds
            .filter(|(feed, _)| header.lanes.get(feed).copied().unwrap_or_default() == lane)
            .map(|(feed, (number, _))| (*feed, *number))
            .collect()
    }

    /// The prompt feed of this master.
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

    /// The size of all jobs' entries.
    pub fn bytes(&self) -> u64 {
        self.header.read().bytes
    }

    /// Marks all before `now` as forgotten, because a new history may replace one that was lost.
    /// A history that has begun already stays as it is.
    pub fn begin(&self, now: Timestamp) -> Result<()> {
        self.write(true, |header, batch| {
            if header.forgotten_until.is_none() {
                header.forgotten_until = Some(now);
                batch.insert(key::HEADER.to_vec(), Some(codec::encode(header)));
            }
            Ok(())
        })
    }

    /// A job that was published until this time may have been here, and have expired.
    pub fn forgotten_until(&self) -> Option<Timestamp> {
        self.header.read().forgotten_until
    }

    /// The keys that begin with `start`.
    pub(crate) fn scan_all(&self, start: &[u8]) -> impl Iterator<Item = Result<Row>> + use<'_> {
        self.scan_range(start.to_vec()..key::after_all(start))
    }

    /// The keys that are `start` and then a number, from `first` on.
    pub(crate) fn scan(
        &self,
        start: &[u8],
        first: u64,
    ) -> impl Iterator<Item = Result<Row>> + use<'_> {
        self.scan_range(key::numbered(start, first)..key::numbered(start, u64::MAX))
    }

    fn scan_range(&self, keys: Range<Vec<u8>>) -> impl Iterator<Item = Result<Row>> + use<'_> {
        let rows = self.disk.scan(keys);
        rows.map(|row| row.map_err(|error| self.failed(error)))
    }

    /// Changes the header and the rows in one atomic write.
    pub(crate) fn write<T>(
        &self,
        sync: bool,
        change: impl FnOnce(&mut Header, &mut Batch) -> Result<T>,
    ) -> Result<T> {
        let _one_at_a_time = self.writing.lock();
        let mut header = self.header.read().clone();
        let mut batch = Batch::new();
        let outcome = change(&mut header, &mut batch)?;
        if !batch.is_empty() || header.arrivals != self.header.read().arrivals {
            batch.insert(key::HEADER.to_vec(), Some(codec::encode(&header)));
            self.disk
                .write(batch, sync)
                .map_err(|error| self.failed(error))?;
            *self.header.write() = header;
        }
        Ok(outcome)
    }

    pub(crate) fn get_bytes(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        self.disk.get(key).map_err(|error| self.failed(error))
    }

    pub(crate) fn get<T: DeserializeOwned>(&self, key: &[u8]) -> Result<Option<T>> {
        self.get_bytes(key)?
            .map(|bytes| self.decode(&bytes))
            .transpose()
    }

    pub(crate) fn decode<T: DeserializeOwned>(&self, bytes: &[u8]) -> Result<T> {
        codec::decode(bytes).map_err(|error| HistoryError::Value(self.path(), error))
    }

    fn failed(&self, error: DiskError) -> HistoryError {
        HistoryError::Database(self.path(), error)
    }

    fn path(&self) -> PathBuf {
        self.disk.path().to_owned()
    }
}
