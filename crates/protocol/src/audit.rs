//! What can be asked of the audit log.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::Timestamp;

/// The most entries that one search gives of one cluster.
pub const MAX_FOUND: usize = 100_000;

/// Unless it says otherwise, each is answered by [`crate::operator::Response::Document`].
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub enum AuditRequest {
    /// Of this cluster and of every branch below, oldest first.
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

/// The number of a segment, and that of an entry in it. Both count from 1.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd, Serialize, Deserialize)]
pub struct Place(pub u64, pub u64);

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.0, self.1)
    }
}

impl FromStr for Place {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let read =
            |(segment, entry): (&str, &str)| Some(Self(segment.parse().ok()?, entry.parse().ok()?));
        text.trim()
            .split_once('-')
            .and_then(read)
            .ok_or("expected the `id` of an entry, such as 12-3")
    }
}
