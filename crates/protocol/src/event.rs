//! Events that are stored by themselves, and a reader's place among all events.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Call, Jid, JobId, LogIndex, Map, Return, Timestamp, Value, codec};

pub const MAX_TAG_BYTES: usize = 1024;

/// The most that an event's data may take, encoded, and how deeply it may nest.
pub const MAX_DATA_BYTES: usize = 64 << 10;
const MAX_DATA_DEPTH: usize = 64;

/// The most events in one message of a minion or a branch.
pub const MAX_EVENTS: usize = 256;

/// The most that the return of a minion's scheduled job may take.
pub const MAX_SCHEDULED_RETURN_BYTES: usize = 1 << 20;

/// An event that is neither a job's nor a key's. Names are permanent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StoredEvent {
    pub tag: String,
    pub data: Map<String, Value>,
    /// By the wall clock of the master that first took it.
    pub at: Timestamp,
    /// How many reactions in a row have led to it.
    pub depth: u8,
}

/// An event as a minion or a branch sends it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SentEvent {
    /// The same if it is sent again.
    pub id: JobId,
    pub tag: String,
    pub data: Map<String, Value>,
    pub source: Source,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Source {
    /// A function, and the job that called it.
    Function(Option<Jid>),
    Beacon,
    /// A branch passes on what it has stored.
    Branch {
        at: Timestamp,
        depth: u8,
    },
}

/// What came of a job that a minion's schedule started.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ScheduledRun {
    /// The same if it is sent again.
    pub id: JobId,
    pub entry: String,
    pub call: Call,
    pub metadata: Map<String, Value>,
    /// How long ago it started.
    pub age: Duration,
    pub returned: Return,
}

/// Refuses an event that is past a limit, or whose tag could break a line of output.
pub fn check(tag: &str, data: &Map<String, Value>) -> Result<(), String> {
    if tag.is_empty() || tag.len() > MAX_TAG_BYTES || tag.contains(char::is_control) {
        Err(format!("a tag is one line of 1 to {MAX_TAG_BYTES} bytes"))
    } else if data.values().any(|value| depth(value) >= MAX_DATA_DEPTH) {
        Err(format!(
            "an event's data nests at most {MAX_DATA_DEPTH} levels deep"
        ))
    } else if codec::encode(data).len() > MAX_DATA_BYTES {
        Err(format!(
            "an event's data takes at most {MAX_DATA_BYTES} bytes"
        ))
    } else {
        Ok(())
    }
}

/// How many lists and mappings stand inside each other.
pub fn depth(value: &Value) -> usize {
    let below = match value {
        Value::Array(items) => items.iter().map(depth).max(),
        Value::Object(fields) => fields.values().map(depth).max(),
        _ => None,
    };
    below.map_or(0, |depth| depth + 1)
}

/// How far a reader has come. It means the same at every master of the cluster.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Cursor {
    /// The last entry that was read of each feed of the job history.
    pub feeds: BTreeMap<u64, u64>,
    pub ledger: LogIndex,
    /// How many events were read of a feed's next entry. `None` stands for the ledger.
    pub begun: BTreeMap<Option<u64>, u32>,
}

/// One word that starts with a letter, so that no command line takes it for a number.
impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "c{}",
            hex::encode(codec::encode(&(&self.feeds, self.ledger, &self.begun)))
        )
    }
}

impl FromStr for Cursor {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let bytes = text
            .trim()
            .strip_prefix('c')
            .and_then(|digits| hex::decode(digits).ok());
        let parts = bytes.and_then(|bytes| codec::decode(&bytes).ok());
        let (feeds, ledger, begun) =
            parts.ok_or("this is no cursor; give one that an event had, or `now`")?;
        Ok(Self {
            feeds,
            ledger,
            begun,
        })
    }
}
