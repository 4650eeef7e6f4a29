//! For commands that some flags let do without a function.

use brine_protocol::Call;
use clap::{Arg, ArgMatches, Args, Command, FromArgMatches};

use super::Words;

/// [`Words`] that may be left out. The command says when, with [`needed_unless`].
#[derive(Debug)]
pub(crate) struct OptionalWords(pub(crate) Option<Call>);

impl OptionalWords {
    /// Every word as a name to look up in a manual.
    pub(crate) fn to_names(&self) -> Vec<brine_protocol::Value> {
        let names = |call: &Call| [vec![call.function.as_str().into()], call.args.clone()].concat();
        self.0.as_ref().map(names).unwrap_or_default()
    }
}

/// For `mut_args`: lets the function be left out with one of `flags`.
pub(crate) fn needed_unless(flags: &'static [&'static str]) -> impl FnMut(Arg) -> Arg {
    move |arg| match arg.get_id().as_str() {
        "function" => arg.required(false).required_unless_present_any(flags),
        _ => arg,
    }
}

impl FromArgMatches for OptionalWords {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let words = matches
            .contains_id("function")
            .then(|| Words::from_arg_matches(matches));
        Ok(Self(words.transpose()?.map(Words::into_call)))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|words| *self = words)
    }
}

impl Args for OptionalWords {
    fn augment_args(command: Command) -> Command {
        Words::augment_args(command)
    }

    fn augment_args_for_update(command: Command) -> Command {
        Words::augment_args_for_update(command)
    }
}
