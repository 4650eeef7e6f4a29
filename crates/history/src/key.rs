//! The layout of the database. Numbers in keys are big-endian, so that they sort.

use std::collections::BTreeMap;
use std::time::Duration;

use brine_protocol::{FleetPath, Jid, JobId, Timestamp};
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
    /// Of all jobs. Notes do not count.
    pub(crate) bytes: u64,
    /// The birth of the youngest job that was dropped.
    pub(crate) forgotten_until: Option<Timestamp>,
    /// Each feed's last entry, and when that arrived.
    pub(crate) feeds: BTreeMap<FeedId, (u64, Timestamp)>,
}

/// With an arrival's number, to a [`JobRow`].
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

/// With a job's id, to that id. Jobs of different tiers can share a jid.
pub(crate) fn jid(jid: Jid) -> Vec<u8> {
    [JIDS, jid.to_string().as_bytes()].concat()
}

pub(crate) const JIDS: &[u8] = b"j";

/// The start of the keys of a job's chunks. They stand apart, so that its entries read quickly.
pub(crate) fn chunks(job: JobId) -> Vec<u8> {
    [b"c", &job.0[..]].concat()
}

/// With an arrival's number, to an `Entry`.
pub(crate) fn chunk(job: JobId, minion: &FleetPath, index: u32) -> Vec<u8> {
    [
        &chunks(job),
        minion.as_str().as_bytes(),
        b"\0",
        &index.to_be_bytes(),
    ]
    .concat()
}

/// With a job's id, to that id: the jobs that were sent to a branch, and are not settled.
pub(crate) fn unsettled(branch: &FleetPath) -> Vec<u8> {
    [b"u", branch.as_str().as_bytes()].concat()
}

/// To nothing. It keeps a late copy of the delivery from opening the job again.
pub(crate) fn settled(branch: &FleetPath) -> Vec<u8> {
    [b"s", branch.as_str().as_bytes()].concat()
}

pub(crate) fn of_job(start: &[u8], job: JobId) -> Vec<u8> {
    [start, &job.0].concat()
}

/// To an `Entry`.
pub(crate) fn note(path: &FleetPath) -> Vec<u8> {
    [NOTES, path.as_str().as_bytes()].concat()
}

pub(crate) const NOTES: &[u8] = b"n";

pub(crate) fn numbered(start: &[u8], number: u64) -> Vec<u8> {
    [start, &number.to_be_bytes()].concat()
}

pub(crate) fn number_of(key: &[u8]) -> u64 {
    key.last_chunk()
        .map_or(0, |number| u64::from_be_bytes(*number))
}
