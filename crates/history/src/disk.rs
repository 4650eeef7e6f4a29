//! What the history needs of a disk: an ordered map of bytes, changed in atomic batches.

#[cfg(feature = "rocksdb")]
mod rocks;
#[cfg(feature = "rocksdb")]
pub(crate) mod sealed;

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;

#[cfg(feature = "rocksdb")]
pub(crate) use self::rocks::Rocks;

pub type DiskError = Box<dyn std::error::Error + Send + Sync>;

/// A [`DiskError`] that no retry can mend.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub(crate) struct Damage(DiskError);

/// A key and its value.
pub type Row = (Box<[u8]>, Box<[u8]>);

pub type Rows<'a> = Box<dyn Iterator<Item = Result<Row, DiskError>> + 'a>;

/// The new value of each key. `None` deletes the key.
pub type Batch = BTreeMap<Vec<u8>, Option<Vec<u8>>>;

pub trait Disk: Send + Sync {
    /// Names the disk in errors.
    fn path(&self) -> &Path;

    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, DiskError>;

    /// The rows in the order of their keys, as they were at the call. The caller may write while it
    /// reads them.
    fn scan(&self, keys: Range<Vec<u8>>) -> Rows<'_>;

    /// Applies all of the batch or none. With `sync`, this batch and all before it survive a power
    /// cut once the call returns.
    fn write(&self, batch: Batch, sync: bool) -> Result<(), DiskError>;
}
