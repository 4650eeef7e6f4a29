//! The layout of the database. Numbers in keys are big-endian, so that they sort.

use std::collections::BTreeMap;
use std::time::Duration;

use brine_protocol::{Jid, JobId, Timestamp};
use serde::{Deserialize, Serialize};

use crate::FeedId;

/// The layout that this release writes, and the newest that it opens.
pub(crate) const FORMAT: u32 = 1;

/// To a [`Header`].
pub(crate) const HEADER: &[u8] = b"!header";

/// Read before the header, whose shape a later format may change.
pub(crate) const FORMAT_KEY: &[u8] = b"!format";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Header {
    /// How many entries have arrived here, from all feeds. It orders the entries of a job.
    pub(crate) arrivals: u64,
    pub(crate) bytes: u64,
    /// Each feed's last entry, and when that arrived.
    pub(crate) feeds: BTreeMap<FeedId, (u64, Timestamp)>,
}

/// With an arrival's number, to a [`JobRow`].
pub(crate) const JOBS: &[u8] = b"o";

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct JobRow {
    pub(crate) job: JobId,
    pub(crate) born: Timestamp,
    /// `None` for a row made by a fact that came before its job.
    pub(crate) ttl: Option<Duration>,
}

/// The start of the keys of a job's entries.
pub(crate) fn entries(job: JobId) -> Vec<u8> {
    [b"e", &job.0[..]].concat()
}

/// To an `Entry`.
pub(crate) fn entry(job: JobId, arrival: u64) -> Vec<u8> {
    numbered(&entries(job), arrival)
}

/// With an entry's number, to the key of that entry.
pub(crate) fn feed(feed: FeedId) -> Vec<u8> {
    numbered(b"f", feed)
}

/// To the key of the entry that published the job.
pub(crate) fn published(job: JobId) -> Vec<u8> {
    [b"p", &job.0[..]].concat()
}

/// To a `JobId`.
pub(crate) fn jid(jid: Jid) -> Vec<u8> {
    [b"j", jid.to_string().as_bytes()].concat()
}

pub(crate) fn numbered(start: &[u8], number: u64) -> Vec<u8> {
    [start, &number.to_be_bytes()].concat()
}

pub(crate) fn number_of(key: &[u8]) -> u64 {
    key.last_chunk()
        .map_or(0, |number| u64::from_be_bytes(*number))
}
