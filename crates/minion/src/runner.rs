//! Gives the runner this machine's clock, journal and functions.

use std::sync::Arc;
use std::time::Duration;

use brine_config::MinionConfig;
use brine_delivery::minion::{Assignment, ChunkFile, Event, Host, JournalEntry, Outbox, Runner};
use brine_modules::Context;
use brine_os::process::uptime;
use brine_protocol::{Call, JobId, Return};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::time::{interval, timeout};

use crate::journal::{Journal, JournalError};

const SWEEP_EVERY: Duration = Duration::from_secs(60);

pub(crate) struct Machine {
    context: Arc<Context>,
    max_return_bytes: usize,
    journal: Journal,
    slots: Arc<Semaphore>,
}

/// Takes up what an earlier process left in the journal. A job with side effects takes one of the
/// `slots` while it runs.
pub(crate) fn resume(
    context: Arc<Context>,
    journal: Journal,
    outbox: Arc<Outbox>,
    slots: Arc<Semaphore>,
    config: &MinionConfig,
) -> Result<Runner<Machine>, JournalError> {
    let entries = journal.read_all()?;
    let machine = Machine {
        context,
        max_return_bytes: config.max_return_bytes,
        journal,
        slots,
    };
    Ok(Runner::resume(machine, outbox, entries))
}

/// Returns when no more events can come.
pub(crate) async fn run(mut runner: Runner<Machine>, mut events: mpsc::Receiver<Event>) {
    let mut sweep = interval(SWEEP_EVERY);
    loop {
        tokio::select! {
            event = events.recv() => match event {
                Some(event) => runner.handle(event),
                None => return,
            },
            _ = sweep.tick() => runner.sweep(),
        }
    }
}

impl Host for Machine {
    type Error = anyhow::Error;
    type Slot = OwnedSemaphorePermit;

    fn now(&self) -> Duration {
        uptime()
    }

    fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn(task);
    }

    /// A function that controls other jobs needs no slot, so that it can end those that hold them.
    async fn slot(&self, call: &Call, patience: Duration) -> Option<Self::Slot> {
        let needed = u32::from(!brine_modules::controls_jobs(call));
        let slots = self.slots.clone().acquire_many_owned(needed);
        timeout(patience, slots).await.ok()?.ok()
    }

    async fn call(&self, assignment: &Assignment, limit: usize) -> Return {
        let Assignment {
            call,
            jid,
            revisions,
            ..
        } = assignment;
        let reply = brine_modules::run_job(&self.context, call, *jid, revisions.clone()).await;
        let limit = limit.min(self.max_return_bytes);
        Return::new(&reply.value, reply.retcode, limit)
    }

    async fn write_entry(&self, job: JobId, entry: &JournalEntry) -> anyhow::Result<()> {
        self.journal.write(job, entry).await
    }

    async fn write_chunks(
        &self,
        job: JobId,
        chunks: Vec<u8>,
    ) -> anyhow::Result<Box<dyn ChunkFile>> {
        Ok(Box::new(self.journal.write_chunks(job, chunks).await?))
    }

    fn open_chunks(&self, job: JobId) -> Option<Box<dyn ChunkFile>> {
        Some(Box::new(self.journal.open_chunks(job)?))
    }

    fn forget_chunks(&self, job: JobId) -> anyhow::Result<()> {
        Ok(self.journal.forget_chunks(job)?)
    }

    fn forget(&self, job: JobId) -> anyhow::Result<()> {
        Ok(self.journal.forget(job)?)
    }
}
