//! Which keys a change applies to.

use std::collections::HashSet;

use brine_protocol::FleetPath;
use brine_protocol::keys::KeyState::{Accepted, Denied, Pending, Rejected};
use brine_protocol::keys::{KeyAction, KeyRef, KeyState};
use clap::Args;

use super::globs::Globs;

pub(super) const EVERY_STATE: &[KeyState] = &[Pending, Accepted, Rejected, Denied];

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
    pub(super) action: KeyAction,
    pub(super) globs: Globs,
    states: Vec<KeyState>,
}

#[derive(Debug, PartialEq)]
pub(super) struct Chosen {
    pub(super) keys: Vec<KeyRef>,
    /// Ids whose denied key is left out, as accepting it would replace another chosen key.
    pub(super) passed_over: Vec<FleetPath>,
}

impl Selection {
    pub(super) fn new(action: KeyAction, globs: Globs, include: Include) -> Self {
        let applies = |state: &KeyState| match (action, state) {
            (KeyAction::Delete, state) => *state == Denied || !include.only_denied,
            (_, Pending) => true,
            (_, Denied) => include.denied,
            (KeyAction::Accept, Rejected) => include.rejected || include.all,
            (KeyAction::Reject, Accepted) => include.accepted || include.all,
            (KeyAction::Accept, Accepted) | (KeyAction::Reject, Rejected) => false,
        };
        let states = EVERY_STATE.iter().copied().filter(applies).collect();
        Self {
            action,
            globs,
            states,
        }
    }

    /// Takes out the branches that a change without `--as-syndic` leaves alone: any for an accept,
    /// and otherwise one that matched only by a name which a minion has too.
    pub(super) fn take_unmeant_branches(&self, matching: &mut Vec<KeyRef>) -> Vec<FleetPath> {
        let minions: HashSet<_> = matching
            .iter()
            .map(|key| key.id.clone())
            .filter(|id| !id.is_branch())
            .collect();
        let is_meant = |branch: &FleetPath| {
            self.action != KeyAction::Accept
                && (!minions.contains(branch.name()) || self.globs.matches(branch.as_str()))
        };
        let unmeant = matching.extract_if(.., |key| key.id.is_branch() && !is_meant(&key.id));
        unmeant
            .filter(|key| self.states.contains(&key.state))
            .map(|key| key.id)
            .collect()
    }

    /// Narrows down the keys that match the globs.
    pub(super) fn choose(&self, matching: impl IntoIterator<Item = KeyRef>) -> Chosen {
        let mut keys: Vec<_> = matching
            .into_iter()
            .filter(|key| self.states.contains(&key.state))
            .collect();
        let mut passed_over = Vec::new();
        if self.action == KeyAction::Accept {
            let holders = keys.iter().filter(|key| key.state != Denied);
            let holders: HashSet<_> = holders.map(|key| key.id.clone()).collect();
            let rivals =
                keys.extract_if(.., |key| key.state == Denied && holders.contains(&key.id));
            passed_over.extend(rivals.map(|key| key.id));
        }
        Chosen { keys, passed_over }
    }

    pub(super) fn no_match(&self) -> String {
        let names: Vec<_> = self.states.iter().copied().map(state_name).collect();
        self.globs.no_match(&match &names[..] {
            _ if self.states == EVERY_STATE => String::new(),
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

    #[test]
    fn a_denied_key_is_accepted_only_without_a_chosen_rival() {
        let keys = [
            key("a", Pending),
            key("a", Denied),
            key("b", Accepted),
            key("b", Denied),
        ];
        let include = Include {
            denied: true,
            ..Include::default()
        };
        let chosen = selection(Accept, include).choose(keys.clone());
        assert_eq!(chosen.keys, [key("a", Pending), key("b", Denied)]);
        assert_eq!(chosen.passed_over, ["a".parse().unwrap()]);
        assert_eq!(selection(Delete, include).choose(keys.clone()).keys, keys);
    }
}
