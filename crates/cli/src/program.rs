//! What all commands do alike: their shared options, their runtime, and their way to the master.

mod flags;

use std::path::Path;
use std::process::ExitCode;

use anyhow::Context;
use brine_client::{Connection, Error};
use brine_config::MasterConfig;
pub(crate) use brine_daemon::program::UsageError;
use brine_daemon::program::{self, ConfigDir, VERSION};
use clap::{Args, Parser};

use self::flags::Flags;
use crate::console;
use crate::output::Style;

/// What a shell reports of a program that SIGINT ended.
pub(crate) const CANCELLED: u8 = 130;

/// The options of every command.
#[derive(Debug, Args)]
pub(crate) struct Shared {
    #[command(flatten)]
    pub(crate) config_dir: ConfigDir,
    #[command(flatten)]
    pub(crate) style: Style,
}

/// Runs a command on one thread, which starts sooner than a pool.
pub(crate) fn command<O: Parser>(
    body: impl AsyncFnOnce(O) -> anyhow::Result<ExitCode>,
) -> ExitCode {
    program::run(Flags::add_to(O::command()), |options, matches| {
        Flags::apply(matches)?;
        tracing::debug!(
            "{} {VERSION} starts",
            program::typed_name().unwrap_or_default()
        );
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build();
        let ran = runtime.context("cannot start")?.block_on(body(options));
        ran.map_err(|error| match error.downcast_ref() {
            Some(Error::Invalid(cause)) => UsageError(cause.clone()).into(),
            _ => error,
        })
    })
}

/// The way to the master that has this config folder. Its notices go to stderr.
pub(crate) fn connect(config_dir: &Path) -> anyhow::Result<Connection> {
    let config = MasterConfig::load_for_command(config_dir)?;
    let master = Connection::new(&config, config_dir, |notice| {
        console::note(&notice.to_string())
    });
    Ok(master.with_sudo_user(std::env::var("SUDO_USER").ok()))
}
