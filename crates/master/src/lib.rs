//! The daemon that authenticates minions and publishes jobs.
//!
//! [`startup`] takes a master through its stages. Minions come in through [`login`] and are
//! then served by [`dispatch`]; operators come in through [`operator`], as far as [`access`] lets them,
//! and other masters through [`peers`].
//! [`keys`] is the replicated ledger, and [`feeds`] the replicated job history, which also
//! carries the [`roster`]. [`branches`] speaks to the tier below, and [`uplink`] to the one above.
//! [`ca`] serves Puppet agents from the ledger.

mod access;
mod branches;
mod ca;
mod chores;
mod clock;
mod clones;
mod contact;
mod dispatch;
mod events;
mod feeds;
mod formation;
mod keys;
mod listen;
mod login;
mod master;
mod metrics;
mod open_files;
mod operator;
mod pace;
mod peers;
mod policy;
mod rescue;
mod root_key;
mod roster;
mod seat;
mod startup;
mod storage;
mod uplink;
mod waiters;

use std::path::Path;
use std::process::ExitCode;

use brine_config::{Loaded, LogLevel, MasterConfig};
use brine_os::files::{About, FolderLock};
use brine_os::{log, process};

/// Runs until it is told to stop, or can no longer keep its promises.
pub fn run(config_dir: &Path, log_level: Option<LogLevel>) -> anyhow::Result<ExitCode> {
    // The caller prints an error; this is for the log file.
    let serve = async |config| {
        let threads = startup::Threads::start()?;
        let outcome = startup::run(config, &threads).await;
        tokio::task::block_in_place(|| drop(threads));
        outcome.inspect_err(|error| tracing::error!(target: log::FILE_ONLY, "{error:#}"))
    };
    as_the_master(config_dir, log_level, serve).map(|()| ExitCode::SUCCESS)
}

/// Compiles the access lists, which the config holds as text. Returns the warnings on them.
pub fn check_grants(config_dir: &Path) -> anyhow::Result<Vec<String>> {
    let access = access::Access::new(&MasterConfig::load(config_dir)?.config)?;
    Ok(access.warnings().cloned().collect())
}

/// Restores a backup into an empty master, and returns a report for the operator.
pub fn restore(config_dir: &Path, file: &Path, passphrase: Option<&str>) -> anyhow::Result<String> {
    // Opened first, as the master's user may not be able to read it.
    let backup = std::fs::File::open(file).about("read", file)?;
    as_the_master(config_dir, None, async |config| {
        rescue::restore(&config, file, backup, passphrase).await
    })
}

/// Makes a stopped master a cluster of one, if `confirm` accepts the warning that it is shown.
/// Returns a report for the operator.
pub fn recover(
    config_dir: &Path,
    confirm: impl FnOnce(&str) -> anyhow::Result<()>,
) -> anyhow::Result<String> {
    as_the_master(config_dir, None, async |config| {
        rescue::recover(&config, confirm).await
    })
}

/// Does `work` as the master's user, and as the only process on its data.
fn as_the_master<T>(
    config_dir: &Path,
    log_level: Option<LogLevel>,
    work: impl AsyncFnOnce(MasterConfig) -> anyhow::Result<T>,
) -> anyhow::Result<T> {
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
    log::start(daemon, log_level, log_file, &warnings);
    let _only_master = FolderLock::take(&config.data_dir)?;
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .enable_all()
        .build()?;
    runtime.block_on(work(config))
}

#[cfg(fuzzing)]
pub fn fuzz(bytes: &[u8]) {
    use brine_protocol::codec::fuzz;
    fuzz::<(brine_raft::NodeId, peers::Request)>(bytes);
    fuzz::<Option<peers::Response>>(bytes);
    fuzz::<formation::Intent>(bytes);
    fuzz::<clock::Mark>(bytes);
    drop(ca::routes::wish(bytes));
    fuzz::<root_key::RootKey>(bytes).map(root_key::RootKey::next_incarnation);
}

#[cfg(fuzzing)]
pub use policy::fuzz as fuzz_name_list;
