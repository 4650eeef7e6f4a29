//! Which of the keys that match a change applies to.

use std::collections::HashSet;

use brine_protocol::FleetPath;
use brine_protocol::keys::KeyState::{Accepted, Denied, Pending, Rejected};
use brine_protocol::keys::{KeyAction, KeyRef, KeyState};

pub const EVERY_STATE: &[KeyState] = &[Pending, Accepted, Rejected, Denied];

/// Widens an accept or a reject beyond the pending keys, or narrows a delete.
#[derive(Clone, Copy, Debug, Default)]
pub struct Include {
    pub accepted: bool,
    pub rejected: bool,
    pub denied: bool,
    pub only_denied: bool,
}

#[derive(Debug, PartialEq)]
pub struct KeyFilter {
    action: KeyAction,
    states: Vec<KeyState>,
}

#[derive(Debug, PartialEq)]
pub struct Chosen {
    pub keys: Vec<KeyRef>,
    /// Ids whose denied key is left out, as accepting it would replace another chosen key.
    pub passed_over: Vec<FleetPath>,
}

impl KeyFilter {
    pub fn new(action: KeyAction, include: Include) -> Self {
        let applies = |state: &KeyState| match (action, state) {
            (KeyAction::Delete, state) => *state == Denied || !include.only_denied,
            (_, Pending) => true,
            (_, Denied) => include.denied,
            (KeyAction::Accept, Rejected) => include.rejected,
            (KeyAction::Reject, Accepted) => include.accepted,
            (KeyAction::Accept, Accepted) | (KeyAction::Reject, Rejected) => false,
        };
        let states = EVERY_STATE.iter().copied().filter(applies).collect();
        Self { action, states }
    }

    pub fn action(&self) -> KeyAction {
        self.action
    }

    /// The states that the change applies to, in the order of [`EVERY_STATE`].
    pub fn states(&self) -> &[KeyState] {
        &self.states
    }

    pub fn admits(&self, key: &KeyRef) -> bool {
        self.states.contains(&key.state)
    }

    /// Removes the branches that a change meant for minions leaves alone, and returns those that it
    /// would otherwise have changed. An accept leaves every branch alone. Another change leaves one
    /// that has a minion's name, unless `matches_path` holds for its path.
    pub fn take_unmeant_branches(
        &self,
        matching: &mut Vec<KeyRef>,
        matches_path: impl Fn(&str) -> bool,
    ) -> Vec<FleetPath> {
        let ids = matching.iter().map(|key| key.id.clone());
        let minions: HashSet<_> = ids.filter(|id| !id.is_branch()).collect();
        let is_meant = |branch: &FleetPath| {
            self.action != KeyAction::Accept
                && (!minions.contains(branch.name()) || matches_path(branch.as_str()))
        };
        let unmeant = matching.extract_if(.., |key| key.id.is_branch() && !is_meant(&key.id));
        unmeant
            .filter(|key| self.admits(key))
            .map(|key| key.id)
            .collect()
    }

    /// The keys that it admits, with at most one to accept for each id.
    pub fn choose(&self, matching: impl IntoIterator<Item = KeyRef>) -> Chosen {
        let mut keys: Vec<_> = matching
            .into_iter()
            .filter(|key| self.admits(key))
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
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key(id: &str, state: KeyState) -> KeyRef {
        KeyRef {
            id: id.parse().unwrap(),
            state,
            fingerprint: "ab".repeat(32).parse().unwrap(),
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
        let choose = |action| KeyFilter::new(action, include).choose(keys.clone());
        let chosen = choose(KeyAction::Accept);
        assert_eq!(chosen.keys, [key("a", Pending), key("b", Denied)]);
        assert_eq!(chosen.passed_over, ["a".parse().unwrap()]);
        assert_eq!(choose(KeyAction::Delete).keys, keys);
    }
}
