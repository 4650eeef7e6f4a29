//! The daemon that authenticates minions and publishes jobs.
//!
//! Its modules stand in layers, and each imports only from those before it:
//!
//! 1. [`cluster`]: Raft and the ledger, the root key, the stores, and calls to other masters.
//! 2. [`access`] and [`events`]: who may do what, and the cluster's events.
//! 3. [`minions`], [`branches`], [`ca`] and [`revisions`]: each with a handle of that name.
//! 4. [`automation`]: orchestrations, the reactor, the schedule and presence. [`audit`]: the audit log.
//! 5. [`serve`]: the listeners. Only here are all handles together, as `Master`.
//! 6. [`maintenance`] and [`restore`].
//! 7. [`startup`], which wires them up.
//!
//! The work on jobs is in `brine-jobflow`, where the simulation can run it.

mod access;
mod audit;
mod automation;
mod branches;
mod ca;
mod cluster;
mod events;
mod maintenance;
mod minions;
mod restore;
mod revisions;
mod serve;
mod startup;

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
        let outcome = startup::run(config, config_dir, &threads).await;
        tokio::task::block_in_place(|| drop(threads));
        outcome.inspect_err(|error| tracing::error!(target: log::FILE_ONLY, "{error:#}"))
    };
    as_the_master(config_dir, log_level, serve).map(|()| ExitCode::SUCCESS)
}

/// Compiles the access lists, which the config holds as text. Returns the warnings on them.
pub fn check_grants(config_dir: &Path) -> anyhow::Result<Vec<String>> {
    let lists = access::Lists::new(&MasterConfig::load(config_dir)?.config)?;
    Ok(lists.warnings().cloned().collect())
}

/// Restores a backup into an empty master, and returns a report for the operator.
pub fn restore(
    config_dir: &Path,
    file: &Path,
    passphrase: Option<&str>,
    holds_logins: bool,
) -> anyhow::Result<String> {
    // Opened first, as the master's user may not be able to read it.
    let backup = std::fs::File::open(file).about("read", file)?;
    as_the_master(config_dir, None, async |config| {
        restore::restore(&config, file, backup, passphrase, holds_logins).await
    })
}

/// Makes a stopped master a cluster of one, if `confirm` accepts the warning that it is shown.
/// Returns a report for the operator.
pub fn recover(
    config_dir: &Path,
    confirm: impl FnOnce(&str) -> anyhow::Result<()>,
) -> anyhow::Result<String> {
    as_the_master(config_dir, None, async |config| {
        restore::recover(&config, confirm).await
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
    use cluster::{formation, peers, root_key};
    fuzz::<peers::Envelope>(bytes);
    fuzz::<Option<peers::Response>>(bytes);
    fuzz::<formation::Intent>(bytes);
    fuzz::<brine_jobflow::clock::Mark>(bytes);
    drop(ca::routes::wish(bytes));
    audit::fuzz(bytes);
    fuzz::<root_key::RootKey>(bytes).map(root_key::RootKey::next_incarnation);
}

#[cfg(fuzzing)]
pub use access::policy::fuzz as fuzz_name_list;
#[cfg(fuzzing)]
pub use automation::fuzz as fuzz_actions;
