//! The targets of a rollout that have not started, by group.

use std::collections::{BTreeMap, BTreeSet};

use brine_protocol::work::Gates;
use brine_protocol::{FleetPath, TargetRef};

pub(super) struct Queue {
    group_of: BTreeMap<FleetPath, u32>,
    /// Those that are not finished.
    groups: BTreeMap<u32, Group>,
    waiting: usize,
}

#[derive(Default)]
struct Group {
    waiting: BTreeSet<FleetPath>,
    at_work: usize,
    stuck: usize,
    is_begun: bool,
}

impl Queue {
    pub(super) fn new(targets: &[TargetRef], numbers: &[u32]) -> Self {
        let numbers = numbers.iter().copied().chain(std::iter::repeat(0));
        let group_of = BTreeMap::from_iter(
            targets
                .iter()
                .map(|target| target.path.clone())
                .zip(numbers),
        );
        let mut groups = BTreeMap::<_, Group>::new();
        for (minion, number) in &group_of {
            groups
                .entry(*number)
                .or_default()
                .waiting
                .insert(minion.clone());
        }
        Self {
            waiting: group_of.len(),
            group_of,
            groups,
        }
    }

    pub(super) fn len(&self) -> usize {
        self.waiting
    }

    /// Up to `room` minions that may start, spread evenly over the groups that may be at work.
    pub(super) fn choose(&self, room: usize, gates: &Gates) -> Vec<FleetPath> {
        let begun = self.groups.values().filter(|group| group.is_begun);
        let may_begin = gates
            .groups
            .unwrap_or(usize::MAX)
            .saturating_sub(begun.clone().count());
        let fresh = self.groups.values().filter(|group| !group.is_begun);
        let mut candidates = Vec::new();
        for group in begun.chain(fresh.take(may_begin.min(room))) {
            let busy = group.at_work + group.stuck;
            let free = gates.per_group.unwrap_or(usize::MAX).saturating_sub(busy);
            candidates.extend((busy..).zip(group.waiting.iter().take(free.min(room))));
        }
        candidates.sort_by_key(|(busy, _)| *busy);
        candidates
            .into_iter()
            .take(room)
            .map(|(_, minion)| minion.clone())
            .collect()
    }

    pub(super) fn take(&mut self, minion: &FleetPath) {
        if let Some(group) = self
            .group_of
            .get(minion)
            .and_then(|number| self.groups.get_mut(number))
            && group.waiting.remove(minion)
        {
            (group.at_work, group.is_begun) = (group.at_work + 1, true);
            self.waiting -= 1;
        }
    }

    /// A group with a minion that is stuck stays begun, unless a budget of failures says how many to bear.
    pub(super) fn finish(&mut self, minion: &FleetPath, is_stuck: bool, gates: &Gates) {
        if let Some(number) = self.group_of.get(minion)
            && let Some(group) = self.groups.get_mut(number)
        {
            group.at_work = group.at_work.saturating_sub(1);
            group.stuck += usize::from(is_stuck);
            let is_held = group.stuck > 0 && gates.groups.is_some() && gates.max_failures.is_none();
            if group.at_work == 0 && group.waiting.is_empty() && !is_held {
                self.groups.remove(number);
            }
        }
    }
}
