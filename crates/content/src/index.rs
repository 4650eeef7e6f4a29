//! Remembers the digests of a master's files, so that an unchanged one is not read again.

use std::collections::BTreeMap;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, SystemTime};

use brine_protocol::revision::Digest;
use serde::{Deserialize, Serialize};

/// Device, inode, size, and the time of the last change. It differs once a file has been written to.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Stamp(u64, u64, u64, i64, i64);

impl Stamp {
    pub(crate) fn of(file: &Metadata) -> Self {
        Self(
            file.dev(),
            file.ino(),
            file.len(),
            file.ctime(),
            file.ctime_nsec(),
        )
    }

    /// A file's clock moves in ticks. A second write within the tick of the first leaves no trace.
    fn is_settled(self, now: SystemTime) -> bool {
        let Self(.., seconds, nanoseconds) = self;
        let tick = Duration::from_millis(if nanoseconds == 0 { 2000 } else { 20 });
        let changed = Duration::new(seconds.unsigned_abs(), nanoseconds as u32);
        now.duration_since(SystemTime::UNIX_EPOCH)
            .is_ok_and(|now| changed + tick < now)
    }
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Index(BTreeMap<Stamp, Digest>);

impl Index {
    pub(crate) fn get(&self, file: &Metadata) -> Option<Digest> {
        self.0.get(&Stamp::of(file)).copied()
    }

    /// `read_at` is from before the file was read.
    pub(crate) fn note(&mut self, file: &Metadata, digest: Digest, read_at: SystemTime) {
        let stamp = Stamp::of(file);
        if stamp.is_settled(read_at) {
            self.0.insert(stamp, digest);
        }
    }
}
