//! The lifecycle of one key, and what each command claims about it.

use std::fmt;

use serde::{Deserialize, Serialize};

use self::KeyState::{Absent, Accepted, Pending, Rejected};
use crate::{Act, Change, Command, Effect, Time};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum KeyState {
    Absent,
    Pending,
    Accepted,
    Rejected,
}

impl KeyState {
    pub(crate) const ALL: [Self; 4] = [Absent, Pending, Accepted, Rejected];

    /// The one change that needs no operator: a minion without a key offers its own.
    pub(crate) fn unprompted(self) -> Option<Self> {
        (self == Absent).then_some(Pending)
    }

    /// The state after an event of the ledger, if the event can happen in this one.
    pub(crate) fn after(self, event: &str) -> Option<Self> {
        if event == "KeyRequested" {
            return self.unprompted();
        }
        let action = Action::ALL.into_iter().find(|one| one.event() == event)?;
        action.applies_to().has(self).then_some(action.goal())
    }
}

/// As `brine-key --include-all` does it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    Accept,
    Reject,
    Delete,
}

impl Action {
    pub(crate) const ALL: [Self; 3] = [Self::Accept, Self::Reject, Self::Delete];

    pub(crate) fn goal(self) -> KeyState {
        match self {
            Self::Accept => Accepted,
            Self::Reject => Rejected,
            Self::Delete => Absent,
        }
    }

    pub(crate) fn event(self) -> &'static str {
        match self {
            Self::Accept => "KeyAccepted",
            Self::Reject => "KeyRejected",
            Self::Delete => "KeyDeleted",
        }
    }

    fn applies_to(self) -> States {
        States::of(&[Absent, self.goal()]).others()
    }

    /// A delete goes ahead whatever became of the key. The others need it as it was listed, or
    /// as they would leave it.
    fn succeeds_in(self, saw: KeyState) -> States {
        match self {
            Self::Delete => States::of(&KeyState::ALL),
            _ => States::of(&[saw, self.goal()]),
        }
    }
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct States(u8);

impl States {
    pub(crate) fn of(states: &[KeyState]) -> Self {
        Self(states.iter().fold(0, |set, one| set | 1 << *one as u8))
    }

    pub(crate) fn others(self) -> Self {
        Self(!self.0 & Self::of(&KeyState::ALL).0)
    }

    pub(crate) fn has(self, state: KeyState) -> bool {
        self.0 & 1 << state as u8 != 0
    }
}

impl fmt::Display for States {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let held = KeyState::ALL.into_iter().filter(|state| self.has(*state));
        let names: Vec<_> = held.map(|state| format!("{state:?}")).collect();
        match &names[..] {
            [] => f.write_str("in no state"),
            names => f.write_str(&names.join(" or ").to_lowercase()),
        }
    }
}

/// A claim that, at one instant between two times, the key was in one of some states.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Step<'a> {
    pub(crate) command: &'a Command,
    /// `None` if it may happen at any time after the command's start, or never.
    pub(crate) end: Option<Time>,
    pub(crate) needs: States,
    pub(crate) leaves: Option<KeyState>,
    /// Whether it must come after the step before it in the list.
    pub(crate) is_second: bool,
}

impl<'a> Step<'a> {
    pub(crate) fn read(command: &'a Command, needs: States) -> Self {
        Self {
            command,
            end: Some(command.end),
            needs,
            leaves: None,
            is_second: false,
        }
    }
}

/// What the commands of `brine-key` claim about one key.
pub(crate) fn steps<'a>(commands: &'a [Command], key: &str) -> Vec<Step<'a>> {
    let of_command = |command: &'a Command| match &command.act {
        Act::List(Some(keys)) => {
            let state = keys.get(key).copied().unwrap_or(Absent);
            vec![Step::read(command, States::of(&[state]))]
        }
        Act::Change(change) if change.key == key => of_change(command, change),
        _ => Vec::new(),
    };
    commands.iter().flat_map(of_command).collect()
}

/// A change is two operations: it lists the key, and then changes what it listed.
fn of_change<'a>(command: &'a Command, change: &Change) -> Vec<Step<'a>> {
    let Change { action, effect, .. } = *change;
    let Some(saw) = change.saw else {
        return match effect {
            Effect::NoMatch => vec![Step::read(command, action.applies_to().others())],
            Effect::Never | Effect::Unknown => Vec::new(),
            Effect::Done | Effect::Refused => vec![Step::read(command, States::of(&[]))],
        };
    };
    let listing = Step::read(
        command,
        States(States::of(&[saw]).0 & action.applies_to().0),
    );
    let write = Step {
        needs: action.succeeds_in(saw),
        leaves: Some(action.goal()),
        is_second: true,
        ..listing
    };
    let second = match effect {
        Effect::Done => write,
        Effect::Unknown => Step { end: None, ..write },
        Effect::Refused => Step {
            needs: write.needs.others(),
            leaves: None,
            ..write
        },
        Effect::NoMatch | Effect::Never => return vec![listing],
    };
    vec![listing, second]
}
