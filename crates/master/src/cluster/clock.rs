//! The master's steady clock, with its mark on disk, and the tokio runtime that runs by it.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use brine_config::MasterConfig;
use brine_jobflow::Runtime;
use brine_jobflow::clock::Clock;
use brine_os::files::{self, Readers};
use brine_os::process::uptime;
use brine_protocol::{Timestamp, codec};
use futures_util::future::BoxFuture;

use super::storage;

#[derive(Clone, Copy)]
pub(crate) struct SteadyClock(Clock);

pub(super) fn mark_file(config: &MasterConfig) -> PathBuf {
    storage::history_folder(config).join("clock")
}

fn this_boot() -> String {
    std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default()
}

impl SteadyClock {
    /// `last_job` is when the youngest job in the history was published.
    pub(crate) fn start(
        config: &MasterConfig,
        last_job: Option<Timestamp>,
    ) -> anyhow::Result<Self> {
        let path = mark_file(config);
        let mark = files::read(&path)?
            .map(|bytes| codec::decode(&bytes))
            .transpose();
        let mark = mark.with_context(|| format!("cannot use {}", path.display()))?;
        let wall = Clock {
            reading: Timestamp::now(),
            uptime: uptime(),
        };
        let clock = Clock::resume(mark, &this_boot(), wall);
        Ok(Self(clock.not_before(last_job, wall.uptime)))
    }

    pub(crate) fn now(self) -> Timestamp {
        self.0.at(uptime())
    }

    /// Where a past time of the wall clock lies on this one.
    pub(crate) fn translate_wall(self, wall: Timestamp) -> Timestamp {
        self.now()
            .minus(Timestamp::now().since(wall).unwrap_or_default())
    }

    /// Stores the reading of this moment.
    pub(crate) async fn mark(self, config: &MasterConfig) -> anyhow::Result<()> {
        let path = mark_file(config);
        let mark = codec::encode(&self.0.mark(this_boot(), uptime()));
        tokio::task::spawn_blocking(move || files::replace(&path, &mark, Readers::Owner))
            .await?
            .context(storage::STOPPED)
    }
}

impl Runtime for SteadyClock {
    fn now(&self) -> Timestamp {
        Self::now(*self)
    }

    fn sleep(&self, span: Duration) -> BoxFuture<'static, ()> {
        Box::pin(tokio::time::sleep(span))
    }

    fn spawn(&self, task: BoxFuture<'static, ()>) {
        tokio::spawn(task);
    }

    fn spawn_blocking(&self, work: Box<dyn FnOnce() + Send>) {
        tokio::task::spawn_blocking(work);
    }
}
