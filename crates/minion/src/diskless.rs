//! A minion that keeps nothing on disk, so that one process can hold thousands.

use std::path::PathBuf;
use std::sync::Arc;

use brine_config::MinionConfig;
use brine_delivery::minion::Outbox;
use brine_modules::Context;
use brine_protocol::MinionKey;
use brine_protocol::roster::Grains;
use brine_upstream::{Settings, Trust, Upstream};
use tokio::sync::{Semaphore, mpsc};

use crate::EVENT_QUEUE;
use crate::journal::Journal;
use crate::runner;

/// For load tests only: it has no journal, so after a restart it may start a job again.
pub struct Diskless {
    pub config: MinionConfig,
    pub key: MinionKey,
    /// What it reports, for as long as it runs.
    pub grains: Grains,
    /// Where its cluster's key is pinned.
    pub pin_file: PathBuf,
    /// Bounds the jobs with side effects that run at once, on all minions that share it.
    pub slots: Arc<Semaphore>,
}

impl Diskless {
    /// Runs until its key is rejected.
    pub async fn run(self) -> anyhow::Result<()> {
        let config = self.config;
        let settings = Settings {
            trust: Trust::Pinned {
                first: Ok(None),
                file: self.pin_file,
                finger: config.master_finger,
            },
            masters_file: None,
            ..Settings::of_minion(&config, self.key)
        };
        let (outbox, (sender, events)) = (Arc::new(Outbox::default()), mpsc::channel(EVENT_QUEUE));
        let upstream = Upstream::new(settings, outbox.clone(), sender);
        let context = Arc::new(Context::new(&config).with_masters(upstream.files()));
        let runner = runner::resume(
            context,
            Journal::DISKLESS,
            outbox.clone(),
            self.slots,
            &config,
        )?;
        outbox.set_grains(self.grains);
        tokio::select! {
            rejected = upstream.run() => Err(rejected.into()),
            () = runner::run(runner, events) => anyhow::bail!("the connection to the masters ended"),
        }
    }
}
