//! What the masters' ledgers say at the end, against what the commands said before.

use std::collections::{BTreeMap, BTreeSet};

use super::Check;
use crate::{Act, Command, Effect, Event, History, KeyState};

const ROTATED: &str = "AesRotated";

type Keys = BTreeMap<String, KeyState>;

pub(super) fn durable(history: &History, check: &mut Check) {
    let is_done = |command: &&Command| match &command.act {
        Act::Change(change) => change.effect == Effect::Done,
        Act::Rotate(epoch) => epoch.is_some(),
        _ => false,
    };
    let done: Vec<_> = history.commands.iter().filter(is_done).collect();
    for (master, ledger) in &history.ledgers {
        if let Some(loss) = first_loss(&done, ledger) {
            check.violate(history.end, format!("the ledger of {master} lacks {loss}"));
        }
    }
    let last_fault = history.faults.iter().map(|fault| fault.start).max();
    if !history.ledgers.is_empty() {
        let is_tested = |command: &&&Command| Some(command.end) < last_fault;
        check.examined = done.iter().filter(is_tested).count();
    }
}

/// Gives each change the earliest event that it can have: one after those of all the changes that
/// had returned before it began. Concurrent changes may share an event, as the second does nothing.
fn first_loss(done: &[&Command], ledger: &[Event]) -> Option<String> {
    // After each change: the highest index of an event matched so far, and the change that has it.
    let mut furthest: Vec<(usize, &Command)> = Vec::new();
    for &command in done {
        let returned = done[..furthest.len()].partition_point(|one| one.end < command.start);
        let before = furthest[..returned].last().copied();
        let from = before.map_or(0, |(index, _)| index + 1);
        let Some(offset) = ledger[from..].iter().position(|one| records(one, command)) else {
            return Some(match before {
                Some((_, other)) => format!("{other} followed by {command}"),
                None => command.to_string(),
            });
        };
        let further = furthest.last().filter(|(index, _)| *index > from + offset);
        furthest.push(further.copied().unwrap_or((from + offset, command)));
    }
    None
}

fn records(event: &Event, command: &Command) -> bool {
    match &command.act {
        Act::Change(change) => {
            event.event == change.action.event() && event.minion.as_ref() == Some(&change.key)
        }
        Act::Rotate(epoch) => event.event == ROTATED && event.epoch == *epoch,
        _ => false,
    }
}

/// One ledger may be longer than another only because it was read later.
pub(super) fn same_state(history: &History, check: &mut Check) {
    let Some((reference, longest)) = longest(history) else {
        return;
    };
    if let Err(flaw) = replay(longest) {
        check.violate(
            history.end,
            format!("the ledger of {reference} is not legal: {flaw}"),
        );
    }
    for (master, ledger) in history.ledgers.iter().filter(|one| one.0 != reference) {
        check.examined += 1;
        if let Some((own, other)) = ledger.iter().zip(longest).find(|(a, b)| a != b) {
            check.violate(
                history.end,
                format!("{master} has {own:?} where {reference} has {other:?}"),
            );
        }
    }
}

/// A listing shows all keys at one instant.
pub(super) fn listings_are_snapshots(history: &History, check: &mut Check) {
    let Some(Ok(states)) = longest(history).map(|(_, ledger)| replay(ledger)) else {
        return;
    };
    for command in &history.commands {
        if let Act::List(Some(keys)) = &command.act
            && !states.contains(keys)
        {
            check.violate(
                command.end,
                format!("{command} shows a state that the ledger never had: {keys:?}"),
            );
        }
    }
}

fn longest(history: &History) -> Option<(&String, &Vec<Event>)> {
    history.ledgers.iter().max_by_key(|one| one.1.len())
}

/// Every state that the ledger passes through, if the model allows each event.
fn replay(ledger: &[Event]) -> Result<BTreeSet<Keys>, String> {
    let (mut keys, mut epoch, mut states) = (Keys::new(), 0, BTreeSet::new());
    for entry in ledger.chunk_by(|a, b| a.index == b.index) {
        let mut owes_rotation = false;
        for event in entry {
            if event.event == ROTATED {
                (epoch, owes_rotation) = (epoch + 1, false);
                if event.epoch != Some(epoch) {
                    return Err(format!("{event:?} should begin epoch {epoch}"));
                }
            } else if let Some(key) = &event.minion {
                let before = keys.remove(key).unwrap_or(KeyState::Absent);
                let after = before.after(&event.event);
                let after = after.ok_or_else(|| format!("{event:?} finds the key {before:?}"))?;
                owes_rotation |= before == KeyState::Accepted;
                keys.extend((after != KeyState::Absent).then(|| (key.clone(), after)));
            }
        }
        if owes_rotation {
            let index = entry[0].index;
            return Err(format!("entry {index} revokes a key without a rotation"));
        }
        states.insert(keys.clone());
    }
    Ok(states)
}
