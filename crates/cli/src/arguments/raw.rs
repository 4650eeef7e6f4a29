//! For a command whose words may be a shell's, and no call.

use brine_protocol::Call;
use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches};

use super::OptionalWords;

#[derive(Debug)]
pub(crate) enum WordsOrCommand {
    Words(Option<Call>),
    /// The words with spaces between them, as `ssh` joins them.
    Command(String),
}

impl FromArgMatches for WordsOrCommand {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        if !matches.get_flag("raw") {
            return Ok(Self::Words(OptionalWords::from_arg_matches(matches)?.0));
        }
        let words = ["function", "arguments"].map(|id| matches.get_many::<String>(id));
        let words: Vec<_> = words.into_iter().flatten().flatten().cloned().collect();
        Ok(Self::Command(words.join(" ")))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|words| *self = words)
    }
}

impl Args for WordsOrCommand {
    fn augment_args(command: Command) -> Command {
        let raw = Arg::new("raw")
            .short('r')
            .long("raw")
            .visible_alias("raw-shell")
            .action(ArgAction::SetTrue)
            .requires("function")
            .help("Run a shell command in place of a function, and copy nothing to the host");
        OptionalWords::augment_args(command).arg(raw)
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}
