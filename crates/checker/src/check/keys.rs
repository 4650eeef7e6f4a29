//! The promises that rest on the order of key changes.

use std::collections::HashMap;

use super::{Check, ledger};
use crate::KeyState::Accepted;
use crate::linearize::{Misfit, first_misfit};
use crate::model::{self, States, Step};
use crate::{Act, Action, Change, Command, Effect, History, Published};

pub(super) fn linearizable(history: &History, check: &mut Check) {
    let own = history
        .steady
        .iter()
        .filter(|id| !history.below.contains(id));
    for key in history.churned.iter().chain(own) {
        if let Some(misfit) = first_misfit(Accepted, &model::steps(&history.commands, key)) {
            check.violate(misfit.at, format!("{key}: {misfit}"));
        }
    }
    rotations_are_in_order(history, check);
    ledger::listings_are_snapshots(history, check);
    let is_answered = |command: &&Command| match &command.act {
        Act::List(keys) => keys.is_some(),
        Act::Change(change) => change.saw.is_some() || change.effect == Effect::NoMatch,
        Act::Rotate(epoch) => epoch.is_some(),
        Act::Job(_) | Act::Lookup { .. } => false,
    };
    check.examined = history.commands.iter().filter(is_answered).count();
}

fn rotations_are_in_order(history: &History, check: &mut Check) {
    let rotations = history.commands.iter().filter_map(|one| match one.act {
        Act::Rotate(epoch) => Some((epoch?, one)),
        _ => None,
    });
    let mut rotations: Vec<_> = rotations.collect();
    rotations.sort_by_key(|(epoch, _)| *epoch);
    let mut last_begun: Option<&Command> = None;
    for [(lower, before), (higher, after)] in rotations.array_windows().copied() {
        let latest = last_begun.filter(|known| known.start > before.start);
        let latest = *last_begun.insert(latest.unwrap_or(before));
        if lower == higher {
            check.violate(
                after.end,
                format!("{before} and {after} gave the same epoch"),
            );
        } else if after.end < latest.start {
            check.violate(
                latest.end,
                format!("{latest} began after {after} had returned"),
            );
        }
    }
}

/// Whether what jobs show of a key fits the order of its changes. A key that `brine-key` alone
/// already contradicts is left to [`linearizable`].
pub(super) fn misfit_with(history: &History, key: &str, shown: Vec<Step>) -> Option<Misfit> {
    let own = model::steps(&history.commands, key);
    let alone = first_misfit(Accepted, &own);
    first_misfit(Accepted, &[own, shown].concat()).filter(|_| alone.is_none())
}

/// A minion that runs a job shows that its key was accepted while the job was being published.
pub(super) fn revoked(history: &History, check: &mut Check) {
    let jobs: HashMap<_, _> = history.jobs().map(|one| (one.1.number, one)).collect();
    for key in &history.churned {
        let runs = history.runs.iter().filter(|run| run.minion == *key);
        let shown = runs.filter_map(|run| {
            let (command, job) = jobs.get(&run.job)?;
            let end = match job.published {
                Published::Yes => run.seen.min(command.end),
                Published::No | Published::Unknown => run.seen,
            };
            Some(Step {
                end: Some(end.max(command.start)),
                ..Step::read(command, States::of(&[Accepted]))
            })
        });
        if let Some(misfit) = misfit_with(history, key, shown.collect()) {
            check.violate(
                misfit.at,
                format!("{key} ran a job while it was revoked: {misfit}"),
            );
        }
        if first_misfit(Accepted, &model::steps(&history.commands, key)).is_none() {
            check.examined += jobs_after_revocations(history, key);
        }
    }
}

fn jobs_after_revocations(history: &History, key: &str) -> usize {
    let (mut accepts, mut revocations) = (Vec::new(), Vec::new());
    for command in &history.commands {
        match &command.act {
            Act::Change(change) if change.key != key => {}
            Act::Change(Change {
                action: Action::Accept,
                effect: Effect::Done | Effect::Unknown,
                ..
            }) => accepts.push(command),
            Act::Change(change) if change.effect == Effect::Done => revocations.push(command),
            _ => {}
        }
    }
    let is_revoked_during = |job: &Command| {
        let last = revocations.iter().rfind(|one| one.end < job.start);
        last.is_some_and(|last| {
            !(accepts.iter()).any(|accept| accept.end > last.start && accept.start < job.end)
        })
    };
    let aimed = history.jobs().filter(|(command, job)| {
        let is_sent = job.has_effects && job.published == Published::Yes;
        is_sent && job.may_target(key) && is_revoked_during(command)
    });
    aimed.count()
}
