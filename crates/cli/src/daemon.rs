//! The command line of `brine-master` and `brine-minion`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use brine_config::{LogLevel, MasterConfig, MinionConfig};
use brine_host::log;
use clap::{CommandFactory, Parser};

use crate::console;
use crate::program::{self, ConfigDir};

#[derive(Debug, Parser)]
struct Options {
    #[command(flatten)]
    config_dir: ConfigDir,
    /// How much to log on stderr: quiet, error, warning, info, debug or trace
    #[arg(short, long, value_name = "LEVEL")]
    log_level: Option<LogLevel>,
    /// Log to this file, and not to the config's
    #[arg(long, value_name = "FILE")]
    log_file: Option<PathBuf>,
    /// Read the config, print what is wrong with it, and start nothing
    #[arg(long)]
    check_config: bool,
}

/// Calls `run` with the config folder and the log level, and prints its error as one line.
pub fn main(
    name: &'static str,
    about: &'static str,
    run: impl FnOnce(&Path, Option<LogLevel>) -> anyhow::Result<ExitCode>,
) -> ExitCode {
    let command = Options::command().name(name).about(about);
    program::run(command, |options: Options| {
        if options.check_config {
            return check(name, &options.config_dir.path);
        }
        if let Some(path) = options.log_file {
            log::redirect(path);
        }
        run(&options.config_dir.path, options.log_level)
    })
}

/// Every daemon but the minion reads the master's files.
fn check(daemon: &str, dir: &Path) -> anyhow::Result<ExitCode> {
    let warnings = match daemon {
        "brine-minion" => MinionConfig::load(dir)?.warnings,
        _ => MasterConfig::load(dir)?.warnings,
    };
    for warning in &warnings {
        console::note(&format!("warning: {warning}"));
    }
    console::print(&match warnings.len() {
        0 => "The config is usable.\n".to_owned(),
        1 => "The config is usable, with 1 warning.\n".to_owned(),
        count => format!("The config is usable, with {count} warnings.\n"),
    })?;
    Ok(ExitCode::SUCCESS)
}
