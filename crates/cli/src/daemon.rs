//! The command line of `brine-master` and `brine-minion`.

use std::path::Path;
use std::process::ExitCode;

use brine_config::LogLevel;
use clap::{CommandFactory, Parser};

use crate::program::{self, ConfigDir};

#[derive(Debug, Parser)]
struct Options {
    #[command(flatten)]
    config_dir: ConfigDir,
    /// How much to log on stderr: quiet, error, warning, info, debug or trace
    #[arg(short, long, value_name = "LEVEL")]
    log_level: Option<LogLevel>,
}

/// Calls `run` with the config folder and the log level, and prints its error as one line.
pub fn main(
    name: &'static str,
    about: &'static str,
    run: impl FnOnce(&Path, Option<LogLevel>) -> anyhow::Result<ExitCode>,
) -> ExitCode {
    let command = Options::command().name(name).about(about);
    program::run(command, |options: Options| {
        run(&options.config_dir.path, options.log_level)
    })
}
