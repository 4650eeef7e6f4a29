//! The flags that scripts pass to any of Salt's commands. They act on the whole process, so no
//! command has to know of them.

use std::path::PathBuf;

use brine_config::LogLevel;
use brine_os::log;
use clap::{Arg, ArgMatches, Args, Command, FromArgMatches};

use crate::console::{self, Setup};

#[derive(Debug, Args)]
pub(super) struct Flags {
    /// Write the output to a file that only its owner can read, and not to stdout
    #[arg(long, alias = "output-file", value_name = "FILE", global = true)]
    out_file: Option<PathBuf>,
    /// Add to the end of --out-file, and do not replace it
    #[arg(long, alias = "output-file-append", global = true)]
    out_file_append: bool,
    /// How much to log on stderr: quiet, error, warning, info, debug or trace
    #[arg(long, value_name = "LEVEL", global = true)]
    log_level: Option<LogLevel>,
    /// Add the log, and every message on stderr, to a file
    #[arg(long, value_name = "FILE", global = true)]
    log_file: Option<PathBuf>,
}

impl Flags {
    pub(super) fn add_to(command: Command) -> Command {
        let short = (!has_arg(&command, &|arg| arg.get_short() == Some('l'))).then_some('l');
        let flags = Self::augment_args(Command::new("flags"));
        // In the help, they follow the command's own options.
        let flags = flags.get_arguments().zip(900..);
        command
            .next_help_heading(None)
            .args(flags.map(|(arg, order)| arg.clone().display_order(order)))
            .mut_arg("log_level", |arg| arg.short(short))
    }

    /// Opens the output files before the command acts, so that a bad path cannot lose a result.
    pub(super) fn apply(matches: &ArgMatches) -> anyhow::Result<()> {
        let flags = Self::from_arg_matches(matches)?;
        let log_file = flags.log_file.as_deref().map(log::open).transpose()?;
        let logs_notes = log_file.is_some();
        if logs_notes || flags.log_level.is_some() {
            log::start_for_command(flags.log_level.unwrap_or_default().filter(), log_file);
        }
        let out_file = flags.out_file.as_deref();
        console::set_up(Setup {
            out_file: out_file.map(|path| (path, flags.out_file_append)),
            logs_notes,
        })
    }
}

/// Whether the command, or one below it, has such an argument.
fn has_arg(command: &Command, is_it: &dyn Fn(&Arg) -> bool) -> bool {
    command.get_arguments().any(is_it) || command.get_subcommands().any(|sub| has_arg(sub, is_it))
}
