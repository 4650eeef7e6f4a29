//! What all programs do alike: shared options, usage errors, and how a failure ends them.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use clap::{Args, Command, FromArgMatches, Parser};

use crate::console;
use crate::output::Style;

/// `EX_USAGE` of sysexits.h.
const USAGE: u8 = 64;

/// What a shell reports of a program that SIGINT ended.
pub(crate) const CANCELLED: u8 = 130;

#[derive(Debug, Args)]
pub(crate) struct ConfigDir {
    /// The folder that holds the config files
    #[arg(short = 'c', long = "config-dir", value_name = "DIR", global = true)]
    #[arg(default_value = brine_config::DEFAULT_DIR)]
    pub(crate) path: PathBuf,
}

/// The options of every command.
#[derive(Debug, Args)]
pub(crate) struct Shared {
    #[command(flatten)]
    pub(crate) config_dir: ConfigDir,
    #[command(flatten)]
    pub(crate) style: Style,
}

/// A command line that parses, but makes no sense.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub(crate) struct UsageError(pub(crate) String);

/// Runs a command on one thread, which starts sooner than a pool.
pub(crate) fn command<O: Parser>(
    body: impl AsyncFnOnce(O) -> anyhow::Result<ExitCode>,
) -> ExitCode {
    run(O::command(), |options| {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build();
        runtime.context("cannot start")?.block_on(body(options))
    })
}

/// Reads the command line, runs `body`, and reports its error.
pub(crate) fn run<O: FromArgMatches>(
    command: Command,
    body: impl FnOnce(O) -> anyhow::Result<ExitCode>,
) -> ExitCode {
    let name = command.get_name().to_owned();
    let command = command
        .version(env!("CARGO_PKG_VERSION"))
        .args_override_self(true);
    let parsed = command
        .try_get_matches()
        .and_then(|matches| O::from_arg_matches(&matches));
    match parsed.map(body) {
        Ok(Ok(code)) => code,
        Ok(Err(error)) => {
            console::note(&format!("{name}: error: {error:#}"));
            ExitCode::from(if error.is::<UsageError>() { USAGE } else { 1 })
        }
        // To clap, --help and --version are errors too.
        Err(message) => {
            let _ = message.print();
            ExitCode::from(if message.use_stderr() { USAGE } else { 0 })
        }
    }
}
