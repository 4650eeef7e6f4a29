//! The layout of the database. Numbers in keys are big-endian, so that they sort.

use std::collections::BTreeMap;
use std::time::Duration;

use brine_protocol::{FleetPath, Jid, JobId, Timestamp};
use serde::{Deserialize, Serialize};

use crate::FeedId;

/// The layout that this release writes, and the newest that it opens.
pub(crate) const FORMAT: u32 = 1;

/// Holds the [`Header`].
pub(crate) const HEADER: &[u8] = b"!header";

/// Read before the header, whose shape a later format may change.
pub(crate) const FORMAT_KEY: &[u8] = b"!format";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Header {
    /// How many entries have arrived here, from all feeds. It orders the entries of a job.
    pub(crate) arrivals: u64,
    /// The size of all jobs' entries. Roster entries do not count.
    pub(crate) bytes: u64,
    /// See [`crate::History::forgotten_until`].
    pub(crate) forgotten_until: Option<Timestamp>,
    /// Each feed's last entry, and when that arrived.
    pub(crate) feeds: BTreeMap<FeedId, (u64, Timestamp)>,
    /// The lane of each feed that is not a prompt one.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) lanes: BTreeMap<FeedId, crate::Lane>,
}

/// Followed by an arrival's number, this holds a [`JobRow`].
pub(crate) const JOBS: &[u8] = b"o";

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct JobRow {
    pub(crate) job: JobId,
    #[serde(rename = "born")]
    pub(crate) appended_at: Timestamp,
    /// `None` for a row made by a fact that came before its job.
    pub(crate) ttl: Option<Duration>,
}

/// The start of the keys of a job's entries.
pub(crate) fn entries(job: JobId) -> Vec<u8> {
    [b"e", &job.0[..]].concat()
}

/// Holds an `Entry`.
pub(crate) fn entry(job: JobId, arrival: u64) -> Vec<u8> {
    numbered(&entries(job), arrival)
}

/// Followed by an entry's number, this holds the key of that entry.
pub(crate) fn feed(feed: FeedId) -> Vec<u8> {
    numbered(b"f", feed)
}

/// Followed by a bulk feed's id, this holds the number of the job's last entry in that feed.
pub(crate) fn bulk_of(job: JobId) -> Vec<u8> {
    [b"b", &job.0[..]].concat()
}

/// Holds the key of the entry that published the job.
pub(crate) fn published(job: JobId) -> Vec<u8> {
    [b"p", &job.0[..]].concat()
}

/// Followed by a job's id, this holds that id. Jobs of different tiers can share a jid.
pub(crate) fn jid(jid: Jid) -> Vec<u8> {
    [JIDS, jid.to_string().as_bytes()].concat()
}

pub(crate) const JIDS: &[u8] = b"j";

/// The start of the keys of a job's chunks. They stand apart, so that its entries read quickly.
pub(crate) fn chunks(job: JobId) -> Vec<u8> {
    [b"c", &job.0[..]].concat()
}

/// Followed by an arrival's number, this holds an `Entry`.
pub(crate) fn chunk(job: JobId, minion: &FleetPath, index: u32) -> Vec<u8> {
    [
        &chunks(job),
        minion.as_str().as_bytes(),
        b"\0",
        &index.to_be_bytes(),
    ]
    .concat()
}

/// Followed by a job's id, this holds that id while the job is sent to the branch and not settled.
pub(crate) fn unsettled(branch: &FleetPath) -> Vec<u8> {
    [b"u", branch.as_str().as_bytes()].concat()
}

/// Followed by a job's id, this marks the job as settled, so that a late copy of its delivery does
/// not open it again.
pub(crate) fn settled(branch: &FleetPath) -> Vec<u8> {
    [b"s", branch.as_str().as_bytes()].concat()
}

pub(crate) fn of_job(start: &[u8], job: JobId) -> Vec<u8> {
    [start, &job.0].concat()
}

/// Holds an `Entry`.
pub(crate) fn roster_entry(path: &FleetPath) -> Vec<u8> {
    [ROSTER, path.as_str().as_bytes()].concat()
}

pub(crate) const ROSTER: &[u8] = b"n";

/// Whether the row holds only keys, ids, numbers and times, which the keys of other rows give away too.
#[cfg(feature = "rocksdb")]
pub(crate) fn is_index(key: &[u8]) -> bool {
    matches!(key, [b'f' | b'p' | b'b' | b'o' | b'j' | b'k', ..])
}

pub(crate) fn numbered(start: &[u8], number: u64) -> Vec<u8> {
    [start, &number.to_be_bytes()].concat()
}

/// The first key that sorts after all that begin with `start`. No start is made of 0xFF alone.
pub(crate) fn after_all(start: &[u8]) -> Vec<u8> {
    let mut end = start.to_vec();
    while end.pop_if(|byte| *byte == u8::MAX).is_some() {}
    if let Some(last) = end.last_mut() {
        *last += 1;
    }
    end
}

pub(crate) fn number_of(key: &[u8]) -> u64 {
    key.last_chunk()
        .map_or(0, |number| u64::from_be_bytes(*number))
}

/// Holds an `Entry`.
pub(crate) fn register(name: &str) -> Vec<u8> {
    [b"r", name.as_bytes()].concat()
}

/// Followed by an arrival's number, this holds the id of one of the record's steps.
pub(crate) fn steps(record: JobId) -> Vec<u8> {
    of_job(b"k", record)
}

/// Followed by the id of a record that the cluster drives, this holds that id and who started it.
pub(crate) const OPEN: &[u8] = b"w";

/// Followed by a record's id, this holds when it ended.
pub(crate) const ENDED: &[u8] = b"z";

/// Followed by a job's id, this holds that id, and the feed and the number of an entry that cancels it.
pub(crate) const CANCELLED: &[u8] = b"x";
