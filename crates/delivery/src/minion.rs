//! What a minion starts, keeps and sends.
//!
//! An [`Exchange`] turns the messages of one session into [`Event`]s, and the [`Runner`] acts on
//! them. The runner's answers wait in the [`Outbox`], from which the current session sends them.
//! All times are readings of the minion's monotonic clock.

mod attachment;
mod exchange;
mod host;
mod journal;
mod master_clock;
mod outbox;
mod runner;
mod send_credit;
mod uplink;

use std::sync::Arc;
use std::time::Duration;

use brine_protocol::revision::Layers;
use brine_protocol::{Call, Jid, JobId};

pub use self::exchange::{Exchange, Silent};
pub use self::host::{ChunkFile, Host};
pub use self::journal::{JournalEntry, Stage};
pub use self::outbox::Outbox;
pub use self::runner::Runner;

#[derive(Debug, PartialEq)]
pub enum Event {
    /// The same job may come more than once.
    Job(Assignment),
    /// The masters hold the job's completion, or will never want it.
    Stored(JobId),
}

#[derive(Debug, PartialEq)]
pub struct Assignment {
    /// The files and pillar that it reads, if the masters have any.
    pub revisions: Layers,
    pub job: JobId,
    pub jid: Jid,
    pub call: Arc<Call>,
    /// As the order says. A read-only job is not journaled, and may run more than once.
    pub is_read_only: bool,
    /// The last moment at which the job may start.
    pub start_by: Duration,
}
