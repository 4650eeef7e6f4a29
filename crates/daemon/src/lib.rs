//! The command line of the daemons.
//!
//! The commands are built on the same [`program`] and [`console`], so that every program treats
//! `--version`, a usage error and a question alike.

pub mod console;
pub mod passphrase;
pub mod program;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use brine_config::{Loaded, LogLevel, MasterConfig, MinionConfig};
use brine_os::{log, minion_key};
use clap::{CommandFactory, Parser};

use self::console::Answer;
use self::program::ConfigDir;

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
    program::run(command, |options: Options, _| options.start(name, run))
}

#[derive(Debug, Parser)]
struct MasterOptions {
    #[command(flatten)]
    daemon: Options,
    /// Restore a backup into this master, which must be empty, and exit
    #[arg(long, value_name = "FILE", conflicts_with_all = ["recover", "check_config"])]
    restore: Option<PathBuf>,
    /// Let no minion or branch log in until `brine-cluster release-logins`, so that keys can be deleted again first
    #[arg(long, requires = "restore")]
    hold_logins: bool,
    /// The file whose first line opens the backup, or - for standard input
    #[arg(long, value_name = "FILE", requires = "restore")]
    passphrase_file: Option<PathBuf>,
    /// Make this master a cluster of one, when a majority is lost for good, and exit
    #[arg(long, conflicts_with = "check_config")]
    recover: bool,
    /// Do not ask before a recovery
    #[arg(short, long)]
    yes: bool,
}

/// Shows a warning, and fails unless the operator goes on.
pub type Confirm<'a> = &'a dyn Fn(&str) -> anyhow::Result<()>;

/// As [`main`], with `--restore` and `--recover`, each of which returns a report to print.
pub fn master_main(
    about: &'static str,
    run: impl FnOnce(&Path, Option<LogLevel>) -> anyhow::Result<ExitCode>,
    check_grants: impl FnOnce(&Path) -> anyhow::Result<Vec<String>>,
    restore: impl FnOnce(&Path, &Path, Option<&str>, bool) -> anyhow::Result<String>,
    recover: impl FnOnce(&Path, Confirm<'_>) -> anyhow::Result<String>,
) -> ExitCode {
    const NAME: &str = "brine-master";
    program::run(
        MasterOptions::command().name(NAME).about(about),
        |options: MasterOptions, _| {
            let dir = &options.daemon.config_dir.path;
            let confirm = |warning: &str| {
                console::print(warning)?;
                anyhow::ensure!(
                    options.yes || console::confirm(Answer::No)? == Answer::Yes,
                    "nothing was changed"
                );
                Ok(())
            };
            let report = match &options.restore {
                Some(file) => restore(
                    dir,
                    file,
                    passphrase::read(options.passphrase_file.as_deref())?
                        .as_ref()
                        .map(|text| text.as_str()),
                    options.hold_logins,
                )?,
                None if options.recover => recover(dir, &confirm)?,
                None if options.daemon.check_config => return check(NAME, dir, check_grants(dir)?),
                None => return options.daemon.start(NAME, run),
            };
            console::print(&report).map(|()| ExitCode::SUCCESS)
        },
    )
}

impl Options {
    fn start(
        self,
        name: &str,
        run: impl FnOnce(&Path, Option<LogLevel>) -> anyhow::Result<ExitCode>,
    ) -> anyhow::Result<ExitCode> {
        if self.check_config {
            return check(name, &self.config_dir.path, Vec::new());
        }
        if let Some(path) = self.log_file {
            log::redirect(path);
        }
        run(&self.config_dir.path, self.log_level)
    }
}

/// Every daemon but the minion reads the master's files.
fn check(daemon: &str, dir: &Path, more_warnings: Vec<String>) -> anyhow::Result<ExitCode> {
    let (mut warnings, key_file) = match daemon {
        "brine-minion" => {
            let Loaded { config, warnings } = MinionConfig::load(dir)?;
            (warnings, config.key_file)
        }
        _ => (MasterConfig::load(dir)?.warnings, None),
    };
    warnings.extend(more_warnings);
    for warning in &warnings {
        console::note(&format!("warning: {warning}"));
    }
    key_file.as_deref().map(minion_key::borrow).transpose()?;
    console::print(&match warnings.len() {
        0 => "The config is usable.\n".to_owned(),
        1 => "The config is usable, with 1 warning.\n".to_owned(),
        count => format!("The config is usable, with {count} warnings.\n"),
    })?;
    Ok(ExitCode::SUCCESS)
}
