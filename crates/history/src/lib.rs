//! Jobs, returns and the roster on disk, as feeds that masters copy from each other.
//!
//! Each run of a master appends what it learns first-hand to a **feed** of its own. Other masters
//! copy the feed in order, from that master or from any that has it, so one number per feed says
//! all that a master holds. Facts never conflict, which is why none of this needs Raft.

mod disk;
mod expiry;
mod key;
mod read;
mod store;
mod work;
mod write;

#[cfg(feature = "rocksdb")]
pub use crate::disk::sealed::Sealer;
use brine_jobs::{Body, Cursors, Entry, Fact, FeedId, Job, Lane};
pub use disk::{Batch, Disk, DiskError, Row, Rows};
pub use expiry::Activity;
pub use read::{Page, Wanted};
pub use store::{History, HistoryError};

#[cfg(test)]
mod tests;

#[cfg(fuzzing)]
pub fn fuzz(bytes: &[u8]) {
    use brine_protocol::codec::fuzz;
    fuzz::<Entry>(bytes);
    fuzz::<key::Header>(bytes);
    fuzz::<key::JobRow>(bytes);
}
