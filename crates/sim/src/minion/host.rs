//! The clock, the journal and the functions of a simulated minion.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use brine_delivery::minion::{Assignment, ChunkFile, Host, JournalEntry};
use brine_protocol::{CHUNK_BYTES, Call, JobId, Return};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::Minion;
use crate::executor::{self, Process};
use crate::trace::{self, Seen};
use crate::workload::Task;
use crate::{checker, dice, network};

pub(super) struct SimulatedHost {
    minion: Arc<Minion>,
    process: Process,
    slots: Arc<Semaphore>,
}

struct Chunks(Arc<Vec<u8>>);

impl ChunkFile for Chunks {
    fn read_chunk(&self, index: u32) -> std::io::Result<Vec<u8>> {
        let chunk = self.0.chunks_exact(CHUNK_BYTES).nth(index as usize);
        Ok(chunk.ok_or(std::io::ErrorKind::UnexpectedEof)?.to_vec())
    }
}

impl SimulatedHost {
    pub(super) fn new(minion: Arc<Minion>, process: Process) -> Self {
        Self {
            minion,
            process,
            slots: Arc::new(Semaphore::new(*dice::pick(&[1, 2, 100]))),
        }
    }

    /// A crash can come before the change, or between the change and the return.
    async fn write(&self, change: impl FnOnce(&mut super::State)) {
        executor::sleep(network::disk_latency()).await;
        change(&mut self.minion.state.lock());
        executor::sleep(dice::millis(0..=20)).await;
    }
}

impl Host for SimulatedHost {
    type Error = Infallible;
    type Slot = OwnedSemaphorePermit;

    fn now(&self) -> Duration {
        self.minion.machine.uptime()
    }

    fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.process.spawn(task);
    }

    async fn slot(&self, _: &Call, patience: Duration) -> Option<Self::Slot> {
        executor::within(patience, self.slots.clone().acquire_owned())
            .await?
            .ok()
    }

    async fn call(&self, Assignment { call, .. }: &Assignment, limit: usize) -> Return {
        let task = Task::of(call);
        let (number, path) = (task.job.0[0], &self.minion.path);
        if !checker::held::started(number, path, self.process) {
            checker::started(task.job, path);
        }
        executor::sleep(task.duration).await;
        if self.minion.tier.plant != Some(crate::Plant::ReturnsComeEarly) {
            checker::held::finished(number, path);
        }
        Return::new(&task.result(&self.minion.path), 0, limit)
    }

    async fn write_entry(&self, job: JobId, entry: &JournalEntry) -> Result<(), Infallible> {
        self.write(|state| drop(state.journal.insert(job, entry.clone())))
            .await;
        Ok(())
    }

    async fn write_chunks(
        &self,
        job: JobId,
        chunks: Vec<u8>,
    ) -> Result<Box<dyn ChunkFile>, Infallible> {
        let chunks = Arc::new(chunks);
        self.write(|state| drop(state.chunks.insert(job, chunks.clone())))
            .await;
        Ok(Box::new(Chunks(chunks)))
    }

    fn open_chunks(&self, job: JobId) -> Option<Box<dyn ChunkFile>> {
        let chunks = self.minion.state.lock().chunks.get(&job)?.clone();
        Some(Box::new(Chunks(chunks)))
    }

    fn forget_chunks(&self, job: JobId) -> Result<(), Infallible> {
        self.minion.state.lock().chunks.remove(&job);
        Ok(())
    }

    fn forget(&self, job: JobId) -> Result<(), Infallible> {
        trace::count(Seen::JournalSwept);
        self.minion.state.lock().journal.remove(&job);
        self.forget_chunks(job)
    }
}
