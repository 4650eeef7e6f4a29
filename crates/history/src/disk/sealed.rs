//! A disk whose values are sealed. Its keys and indexes stay in clear: they hold the ids of jobs and the names of minions.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use super::{Batch, Damage, Disk, DiskError, Rows};

/// Starts a sealed value. Any other starts with its format, which is far lower.
const MARK: u8 = 0xF1;

pub trait Sealer: Send + Sync {
    /// `None` while values must stay readable to an earlier release.
    fn seal(&self, value: &[u8]) -> Option<Vec<u8>>;
    fn open(&self, sealed: &[u8]) -> Option<Vec<u8>>;
}

pub(crate) struct Sealed<D>(pub(crate) D, pub(crate) Arc<dyn Sealer>);

impl<D> Sealed<D> {
    fn read(&self, value: Vec<u8>) -> Result<Vec<u8>, DiskError> {
        match value.split_first() {
            Some((&MARK, sealed)) => self.1.open(sealed).ok_or_else(|| {
                Damage("a value is not sealed under this cluster's root key".into()).into()
            }),
            _ => Ok(value),
        }
    }
}

impl<D: Disk> Disk for Sealed<D> {
    fn path(&self) -> &Path {
        self.0.path()
    }

    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, DiskError> {
        self.0.get(key)?.map(|value| self.read(value)).transpose()
    }

    fn scan(&self, keys: Range<Vec<u8>>) -> Rows<'_> {
        Box::new(
            self.0
                .scan(keys)
                .map(|row| row.and_then(|(key, value)| Ok((key, self.read(value.into())?.into())))),
        )
    }

    fn write(&self, mut batch: Batch, sync: bool) -> Result<(), DiskError> {
        let secret = batch
            .iter_mut()
            .filter(|(key, _)| !crate::key::is_index(key));
        for value in secret
            .filter_map(|(_, value)| value.as_mut())
            .filter(|value| !value.is_empty())
        {
            if let Some(sealed) = self.1.seal(value) {
                *value = [&[MARK][..], &sealed].concat();
            }
        }
        self.0.write(batch, sync)
    }
}
