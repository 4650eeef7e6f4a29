//! Who was connected when. No I/O and no clock.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use brine_protocol::login::Instance;
use brine_protocol::{FleetPath, Timestamp};
use serde::{Deserialize, Serialize};

/// A minion or a branch counts as lost once it has been at no master for this long. One that moves
/// to another master is back sooner.
const GRACE: Duration = Duration::from_secs(10);

/// Names are permanent.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Table {
    /// When it was first written, and a count of its changes.
    version: (u64, u64),
    /// Minions and branches. Each has its process, the one before, and its state.
    rows: BTreeMap<FleetPath, (Instance, Instance, State)>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
enum State {
    Here,
    Missing(Timestamp),
    Lost(Timestamp),
}

#[derive(Debug, Default, PartialEq)]
pub(super) struct Changes {
    pub(super) started: Vec<(FleetPath, Instance)>,
    pub(super) new: Vec<FleetPath>,
    pub(super) lost: Vec<FleetPath>,
    /// Whether each branch is up now.
    pub(super) links: Vec<(FleetPath, bool)>,
}

impl Table {
    pub(super) fn version(&self) -> (u64, u64) {
        self.version
    }

    pub(super) fn len(&self) -> usize {
        self.rows.len()
    }

    /// Whether an update could change it although the minions are the same.
    pub(super) fn is_unsettled(&self, branches: &BTreeSet<FleetPath>) -> bool {
        let linked = self
            .rows
            .iter()
            .filter(|(id, (.., state))| id.is_branch() && *state == State::Here);
        self.rows
            .values()
            .any(|(.., state)| matches!(state, State::Missing(_)))
            || !linked.map(|(id, _)| id).eq(branches)
    }

    pub(super) fn last_seen(&self, id: &FleetPath, now: Timestamp) -> Option<Timestamp> {
        self.rows.get(id).map(|(.., state)| match state {
            State::Here => now,
            State::Missing(since) | State::Lost(since) => *since,
        })
    }

    pub(super) fn update<'a>(
        &mut self,
        minions: impl Iterator<Item = &'a (FleetPath, Instance)>,
        branches: BTreeSet<FleetPath>,
        is_accepted: impl Fn(&FleetPath) -> bool,
        now: Timestamp,
    ) -> Changes {
        let (before, mut changes, mut here) =
            (self.rows.clone(), Changes::default(), BTreeSet::new());
        for (id, instance) in minions
            .cloned()
            .chain(branches.into_iter().map(|branch| (branch, 0)))
        {
            let row =
                self.rows
                    .entry(id.clone())
                    .or_insert((!instance, !instance, State::Lost(now)));
            // The master that a minion's last process was at may list it for a while yet.
            if ![row.0, row.1].contains(&instance) {
                (row.0, row.1) = (instance, row.0);
                changes
                    .started
                    .extend((!id.is_branch()).then(|| (id.clone(), instance)));
            }
            if let State::Lost(_) = std::mem::replace(&mut row.2, State::Here) {
                changes.note(&id, true);
            }
            here.insert(id);
        }
        self.rows.retain(|id, (.., state)| {
            match *state {
                _ if here.contains(id) => {}
                State::Here => *state = State::Missing(now),
                State::Missing(since) if since.plus(GRACE) <= now => {
                    *state = State::Lost(since);
                    changes.note(id, false);
                }
                State::Missing(_) => {}
                State::Lost(_) => return is_accepted(id),
            }
            true
        });
        if self.rows != before {
            let first = if self.version.1 == 0 {
                now.micros().unsigned_abs()
            } else {
                self.version.0
            };
            self.version = (first, self.version.1 + 1);
        }
        changes
    }
}

impl Changes {
    fn note(&mut self, id: &FleetPath, is_up: bool) {
        match is_up {
            _ if id.is_branch() => self.links.push((id.clone(), is_up)),
            true => self.new.push(id.clone()),
            false => self.lost.push(id.clone()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_move_is_no_news_and_a_restart_is_one_start() {
        let (web1, mut table) = ("web1".parse::<FleetPath>().unwrap(), Table::default());
        let at = |second| Timestamp::from_micros(0).plus(Duration::from_secs(second));
        let mut see = |instances: &[Instance], second| {
            let listed = Vec::from_iter(instances.iter().map(|instance| (web1.clone(), *instance)));
            let changes = table.update(listed.iter(), BTreeSet::new(), |_| true, at(second));
            (changes.started.len(), changes.new.len(), changes.lost.len())
        };
        assert_eq!(see(&[1], 0), (1, 1, 0));
        assert_eq!([see(&[], 1), see(&[], 9), see(&[1], 10)], [(0, 0, 0); 3]);
        assert_eq!(
            [see(&[2, 1], 11), see(&[1, 2], 12), see(&[2], 13)],
            [(1, 0, 0), (0, 0, 0), (0, 0, 0)]
        );
        assert_eq!(
            [see(&[], 20), see(&[], 30), see(&[], 40)],
            [(0, 0, 0), (0, 0, 1), (0, 0, 0)]
        );
        assert_eq!(table.last_seen(&web1, at(99)), Some(at(20)));
    }
}
