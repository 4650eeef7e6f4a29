//! What happens during a request, though nothing fails.

use std::fmt;
use std::sync::Arc;

use brine_protocol::{Address, Jid};

/// The most minions that one notice names.
const MAX_NAMED: usize = 5;

/// A command shows these on stderr, and the API logs them.
#[derive(Clone, Debug, PartialEq)]
pub enum Notice {
    /// A whole sentence.
    FromMaster(String),
    WaitingForRestart,
    LookingForMaster,
    ResumedAt(Address),
    /// The labels of minions that are still at work after the timeout.
    StillRunning {
        jid: Jid,
        minions: Vec<String>,
    },
    /// A lookup has left out this minion, as it has no return.
    NotReturned {
        minion: String,
        cause: String,
    },
    /// A lookup has left out this many more.
    MoreNotReturned(usize),
}

pub(crate) type NoticeHandler = Arc<dyn Fn(Notice) + Send + Sync>;

impl fmt::Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::FromMaster(sentence) => f.write_str(sentence),
            Self::WaitingForRestart => {
                f.write_str("brine-master has just stopped; waiting for it to start again.")
            }
            Self::LookingForMaster => f.write_str("Lost the master; looking for another."),
            Self::ResumedAt(address) => write!(f, "Carrying on at {address}."),
            Self::StillRunning { jid, minions } => {
                let (named, others) = minions.split_at(minions.len().min(MAX_NAMED));
                write!(f, "Job {jid} is still running on {}", named.join(", "))?;
                match others.len() {
                    0 => f.write_str("."),
                    more => write!(f, " and {more} more."),
                }
            }
            Self::NotReturned { minion, cause } => write!(f, "{minion}: {cause}"),
            Self::MoreNotReturned(more) => {
                write!(
                    f,
                    "{more} more have not returned; missing=True shows them all."
                )
            }
        }
    }
}
