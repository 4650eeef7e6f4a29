//! What can be asked of the audit log.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::Timestamp;
use crate::revision::Digest;

/// The most entries that one search gives of one cluster.
pub const MAX_FOUND: usize = 100_000;

pub const KINDS: [&str; 8] = [
    "job",
    "cancel",
    "key",
    "certificate",
    "revision",
    "cluster",
    "login",
    "refusal",
];

/// Unless it says otherwise, each is answered by [`crate::operator::Response::Document`].
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub enum AuditRequest {
    /// Of this cluster and of every branch below, oldest first. A document is a page of entries, or a sentence on what is left out.
    Search(Box<Query>),
    /// The entries of the next segment that has any after this place.
    Read {
        after: Option<Place>,
        /// Whether to include what has happened since the last segment.
        seals: bool,
    },
    /// What each master finds of its copy.
    Verify,
    /// For a backup. Answered by [`crate::operator::Response::AuditSegment`].
    Segments,
    /// From the API, which has been given a wrong password. It has no answer.
    NoteRefusedLogin { name: String, from: String },
}

/// An entry must match one glob of each list that is not empty.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Query {
    pub minions: Vec<String>,
    pub users: Vec<String>,
    pub actions: Vec<String>,
    pub kinds: Vec<String>,
    pub jids: Vec<String>,
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
    /// Only the latest so many.
    pub limit: usize,
    /// The path of the branch that is asked, as the tier that began the search has it.
    pub within: String,
}

/// The id of an entry.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Place {
    /// It counts from 1, and so does `entry`.
    pub segment: u64,
    pub entry: u64,
    /// The start of the segment's digest. After a restore, another segment can have the same number.
    mark: u32,
}

impl Place {
    /// The `entry` of a place that passes over its whole segment.
    pub const PAST_ALL: u64 = u64::MAX;

    pub fn new(segment: u64, digest: Digest, entry: u64) -> Self {
        let mark = digest
            .0
            .first_chunk()
            .copied()
            .map_or(0, u32::from_be_bytes);
        Self {
            segment,
            entry,
            mark,
        }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}-{:08x}", self.segment, self.entry, self.mark)
    }
}

impl FromStr for Place {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let read = || {
            let mut parts = text.trim().splitn(3, '-');
            Some(Self {
                segment: parts.next()?.parse().ok()?,
                entry: parts.next()?.parse().ok()?,
                mark: u32::from_str_radix(parts.next()?, 16).ok()?,
            })
        };
        read().ok_or("expected the `id` of an entry, such as 12-3-5f0a91c7")
    }
}
