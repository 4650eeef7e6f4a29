//! A change of keys, as the command line gives it.

use brine_client::keys::{self, EVERY_STATE, KeyFilter};
use brine_protocol::keys::KeyState::{Accepted, Denied, Pending, Rejected};
use brine_protocol::keys::{KeyAction, KeyState};
use clap::Args;

use super::globs::Globs;

/// The flags that widen or narrow a change.
#[derive(Clone, Copy, Debug, Default, Args)]
pub(super) struct Include {
    /// Both --include-accepted and --include-rejected
    #[arg(long = "include-all")]
    all: bool,
    /// Also reject accepted keys
    #[arg(long = "include-accepted")]
    accepted: bool,
    /// Also accept rejected keys
    #[arg(long = "include-rejected")]
    rejected: bool,
    /// Also accept or reject denied keys; an accepted one replaces the key that holds its id
    #[arg(long = "include-denied")]
    denied: bool,
    /// With -d or -D, delete only denied keys
    #[arg(long, requires = "deletion")]
    only_denied: bool,
}

#[derive(Debug, PartialEq)]
pub(super) struct Selection {
    pub(super) globs: Globs,
    pub(super) filter: KeyFilter,
}

impl Selection {
    pub(super) fn new(action: KeyAction, globs: Globs, flags: Include) -> Self {
        let include = keys::Include {
            accepted: flags.accepted || flags.all,
            rejected: flags.rejected || flags.all,
            denied: flags.denied,
            only_denied: flags.only_denied,
        };
        let filter = KeyFilter::new(action, include);
        Self { globs, filter }
    }

    pub(super) fn no_match(&self) -> String {
        let states = self.filter.states();
        let names: Vec<_> = states.iter().copied().map(state_name).collect();
        self.globs.no_match(&match &names[..] {
            _ if states == EVERY_STATE => String::new(),
            [most @ .., last] if !most.is_empty() => format!("{} or {last}", most.join(", ")),
            one => one.concat(),
        })
    }
}

pub(crate) fn state_name(state: KeyState) -> &'static str {
    match state {
        Accepted => "accepted",
        Denied => "denied",
        Pending => "unaccepted",
        Rejected => "rejected",
    }
}

#[cfg(test)]
pub(super) mod tests {
    use brine_protocol::keys::KeyAction::{Accept, Delete, Reject};
    use brine_protocol::keys::KeyRef;

    use super::*;

    pub(in crate::key) fn key(id: &str, state: KeyState) -> KeyRef {
        let fingerprint = "ab".repeat(32).parse().unwrap();
        KeyRef {
            id: id.parse().unwrap(),
            state,
            fingerprint,
        }
    }

    fn selection(action: KeyAction, include: Include) -> Selection {
        Selection::new(action, Globs::all(), include)
    }

    #[test]
    fn flags_decide_which_states_are_searched() {
        let none = Include::default();
        let all = Include { all: true, ..none };
        for (action, include, searched) in [
            (Accept, none, "unaccepted keys"),
            (Accept, all, "unaccepted or rejected keys"),
            (
                Accept,
                Include {
                    accepted: true,
                    ..none
                },
                "unaccepted keys",
            ),
            (Reject, all, "unaccepted or accepted keys"),
            (
                Reject,
                Include {
                    denied: true,
                    ..all
                },
                "unaccepted, accepted or denied keys",
            ),
            (Delete, none, "keys"),
            (
                Delete,
                Include {
                    only_denied: true,
                    ..none
                },
                "denied keys",
            ),
        ] {
            let expected = format!("The key glob '*' does not match any {searched}.");
            assert_eq!(selection(action, include).no_match(), expected);
        }
    }
}
