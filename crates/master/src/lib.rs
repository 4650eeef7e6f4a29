//! The daemon that authenticates minions and publishes jobs.
//!
//! [`startup`] takes a master through its stages. Minions come in through [`login`] and are
//! then served by [`dispatch`]; operators come in through [`operator`], and other masters through
//! [`peers`]. [`keys`] is the replicated ledger, and [`feeds`] the replicated job history, which also
//! carries the [`roster`]. [`branches`] speaks to the tier below, and [`uplink`] to the one above.

mod branches;
mod chores;
mod clock;
mod contact;
mod dispatch;
mod feeds;
mod formation;
mod keys;
mod listen;
mod login;
mod master;
mod operator;
mod peers;
mod policy;
mod root_key;
mod roster;
mod startup;
mod uplink;
mod waiters;

use std::path::Path;
use std::process::ExitCode;

use brine_config::{Loaded, LogLevel, MasterConfig};
use brine_host::files::FolderLock;
use brine_host::{log, process};

/// Runs until it is told to stop, or can no longer keep its promises.
pub fn run(config_dir: &Path, log_level: Option<LogLevel>) -> anyhow::Result<ExitCode> {
    let Loaded { config, warnings } = MasterConfig::load(config_dir)?;
    let daemon = &config.daemon;
    let log_file = log::open(&daemon.log_file)?;
    let folders = [
        &daemon.pki_dir,
        &daemon.cachedir,
        &config.data_dir,
        &config.sock_dir,
    ];
    process::settle(
        daemon.user.as_deref(),
        &folders.map(|folder| folder.as_path()),
    )?;
    log::start(
        log_level.unwrap_or(daemon.log_level).filter(),
        log_file,
        daemon.log_level_logfile.filter(),
        daemon.log_format,
    );
    for warning in warnings {
        tracing::warn!("{warning}");
    }
    let _only_master = FolderLock::take(&config.data_dir)?;
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .enable_all()
        .build()?;
    // The caller prints an error; this is for the log file.
    runtime
        .block_on(startup::run(config))
        .inspect_err(|error| tracing::error!(target: log::FILE_ONLY, "{error:#}"))?;
    Ok(ExitCode::SUCCESS)
}
