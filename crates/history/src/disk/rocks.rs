//! The disk of a real master.

use std::ops::Range;
use std::path::Path;

use rocksdb::{DB, DBRecoveryMode, IteratorMode, Options, ReadOptions, WriteBatch, WriteOptions};

use super::{Batch, Damage, Disk, DiskError, Rows};

pub(crate) struct Rocks(DB);

impl Rocks {
    pub(crate) fn open(path: &Path) -> Result<Self, DiskError> {
        let mut options = Options::default();
        options.create_if_missing(true);
        options.set_write_buffer_size(8 << 20);
        let mut tables = rocksdb::BlockBasedOptions::default();
        // The cache is small because the kernel caches the files too.
        tables.set_block_cache(&rocksdb::Cache::new_lru_cache(2 << 20));
        // Each new job and event is first looked for, in vain.
        tables.set_bloom_filter(10.0, false);
        options.set_block_based_table_factory(&tables);
        options.set_max_open_files(brine_os::database::open_files());
        options.set_keep_log_file_num(4);
        // The default mode drops everything after a damaged record, acknowledged or not.
        options.set_wal_recovery_mode(DBRecoveryMode::TolerateCorruptedTailRecords);
        options.set_compression_type(rocksdb::DBCompressionType::Lz4);
        let opened = brine_os::database::open(path, || DB::open(&options, path), is_corrupt);
        opened.map(Self).map_err(classify)
    }
}

fn is_corrupt(error: &rocksdb::Error) -> bool {
    error.kind() == rocksdb::ErrorKind::Corruption
}

fn classify(error: rocksdb::Error) -> DiskError {
    if is_corrupt(&error) {
        Damage(error.into()).into()
    } else {
        error.into()
    }
}

impl Disk for Rocks {
    fn path(&self) -> &Path {
        self.0.path()
    }

    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, DiskError> {
        self.0.get(key).map_err(classify)
    }

    fn scan(&self, keys: Range<Vec<u8>>) -> Rows<'_> {
        let mut options = ReadOptions::default();
        options.set_iterate_range(keys);
        let rows = self.0.iterator_opt(IteratorMode::Start, options);
        Box::new(rows.map(|row| row.map_err(classify)))
    }

    fn write(&self, batch: Batch, sync: bool) -> Result<(), DiskError> {
        let mut rows = WriteBatch::default();
        for (key, value) in batch {
            match value {
                Some(value) => rows.put(key, value),
                None => rows.delete(key),
            }
        }
        let mut options = WriteOptions::default();
        options.set_sync(sync);
        self.0.write_opt(rows, &options).map_err(classify)
    }
}
