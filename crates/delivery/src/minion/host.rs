//! What the runner needs of the machine that it runs on.

use std::fmt::Display;
use std::time::Duration;

use brine_protocol::{Call, JobId, Return};

use super::{Assignment, JournalEntry};

/// The chunks of one large return, which take no memory while they wait to be sent.
pub trait ChunkFile: Send {
    /// Reads [`brine_protocol::CHUNK_BYTES`] bytes.
    fn read_chunk(&self, index: u32) -> std::io::Result<Vec<u8>>;
}

/// A minion's clock, tasks, functions and journal.
pub trait Host: Send + Sync + 'static {
    /// Printed with `{:#}`, it names all its causes.
    type Error: Display + Send;
    /// The right to run one job with side effects, until it is dropped.
    type Slot: Send;

    /// The monotonic clock.
    fn now(&self) -> Duration;

    fn spawn(&self, task: impl Future<Output = ()> + Send + 'static);

    /// Waits for a free slot, for at most `patience`.
    fn slot(
        &self,
        call: &Call,
        patience: Duration,
    ) -> impl Future<Output = Option<Self::Slot>> + Send;

    /// Runs a function. A result of over `limit` bytes becomes a failure.
    fn call(&self, assignment: &Assignment, limit: usize) -> impl Future<Output = Return> + Send;

    /// Replaces the job's entry. The new one survives a power cut once this returns.
    fn write_entry(
        &self,
        job: JobId,
        entry: &JournalEntry,
    ) -> impl Future<Output = Result<(), Self::Error>> + Send;

    /// The chunks survive a power cut once this returns.
    fn write_chunks(
        &self,
        job: JobId,
        chunks: Vec<u8>,
    ) -> impl Future<Output = Result<Box<dyn ChunkFile>, Self::Error>> + Send;

    fn open_chunks(&self, job: JobId) -> Option<Box<dyn ChunkFile>>;

    fn forget_chunks(&self, job: JobId) -> Result<(), Self::Error>;

    /// Removes the job's entry and its chunks.
    fn forget(&self, job: JobId) -> Result<(), Self::Error>;
}
