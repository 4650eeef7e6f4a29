//! The daemon that runs jobs.

mod automation;
mod chores;
mod diskless;
mod journal;
mod renewal;
mod runner;

use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;

use brine_config::{Loaded, LogLevel, MinionConfig};
use brine_delivery::minion::Outbox;
use brine_modules::Context;
use brine_os::files::FolderLock;
use brine_os::process::{self, StopSignals};
use brine_os::{log, minion_key};
use brine_protocol::MinionKey;
use brine_protocol::roster::Grains;
use brine_upstream::{Settings, Upstream};
use tokio::sync::{Semaphore, mpsc};

pub use self::diskless::Diskless;
use self::journal::Journal;

/// `EX_NOPERM`, with which a rejected Salt minion exits too.
const REJECTED: u8 = 77;

/// How many events may wait for the runner. Past that, the minion stops reading from its master.
const EVENT_QUEUE: usize = 64;

/// Runs until it is told to stop, or its key is rejected.
pub fn run(config_dir: &Path, log_level: Option<LogLevel>) -> anyhow::Result<ExitCode> {
    let Loaded { config, warnings } = MinionConfig::load(config_dir)?;
    let daemon = &config.daemon;
    let log_file = log::open(&daemon.log_file)?;
    // Read before `user` takes effect, as only root may be able to.
    let borrowed_key = config
        .key_file
        .as_deref()
        .map(minion_key::borrow)
        .transpose()?;
    process::settle(
        daemon.user.as_deref(),
        &[&daemon.pki_dir, &daemon.cachedir, &config.state_dir],
    )?;
    log::start(daemon, log_level, log_file, &warnings);
    let _only_minion = FolderLock::take(&config.state_dir)?;
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    // The caller prints an error; this is for the log file.
    runtime
        .block_on(serve(config, borrowed_key))
        .inspect_err(|error| tracing::error!(target: log::FILE_ONLY, "{error:#}"))
}

async fn serve(config: MinionConfig, borrowed_key: Option<MinionKey>) -> anyhow::Result<ExitCode> {
    log::on_hang_up(|| ())?;
    if config.open_mode {
        tracing::warn!("OPEN MODE: this minion obeys ANY master that it reaches");
    }
    let generate = || minion_key::load_or_generate(&config.daemon.pki_dir, config.keysize);
    let settings = Settings::of_minion(&config, borrowed_key.map_or_else(generate, Ok)?);

    let (outbox, (sender, events)) = (Arc::new(Outbox::default()), mpsc::channel(EVENT_QUEUE));
    let upstream = Upstream::new(settings, outbox.clone(), sender);
    let context = Arc::new(Context::new(&config).with_masters(upstream.files()));
    let journal = Journal::open(config.state_dir.join("jobs"))?;
    let slots = Arc::new(Semaphore::new(config.process_count_max));
    let runner = runner::resume(context.clone(), journal, outbox.clone(), slots, &config)?;
    report_grains(&context, &outbox).await;
    let watch_grains = async {
        loop {
            context.grains_changed().await;
            report_grains(&context, &outbox).await;
        }
    };

    let mut stop = StopSignals::listen()?;
    tokio::select! {
        never = chores::run(&context, &config, upstream.welcomes()) => match never {},
        never = automation::run(&context, &config, upstream.files(), upstream.welcomes()) => match never {},
        never = renewal::run(&context, &config) => match never {},
        rejected = upstream.run() => {
            tracing::error!("{rejected}");
            Ok(ExitCode::from(REJECTED))
        }
        () = runner::run(runner, events) => anyhow::bail!("the connection to the masters ended"),
        never = watch_grains => never,
        () = stop.received() => Ok(ExitCode::SUCCESS),
    }
}

async fn report_grains(context: &Context, outbox: &Outbox) {
    match Grains::new(&context.grains().await) {
        grains if grains.size() <= Grains::MAX_BYTES => outbox.set_grains(grains),
        grains => tracing::error!(
            "the grains take {} bytes, and the limit is {}; grain targets will not see them",
            grains.size(),
            Grains::MAX_BYTES
        ),
    }
}

#[cfg(fuzzing)]
pub fn fuzz(bytes: &[u8]) {
    brine_protocol::codec::fuzz::<brine_delivery::minion::JournalEntry>(bytes);
    automation::fuzz(bytes);
}
