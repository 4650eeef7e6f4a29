//! The machines of one run: an upper cluster and a branch, each with its minions.

use std::sync::Arc;

use brine_ledger::{Action, PolicyDecision};
use brine_protocol::keys::{KeyAction, KeyRef, KeyState};
use brine_protocol::{FleetPath, Level, NodeId};

use crate::machine::Machine;
use crate::minion::{Minion, key_of};
use crate::tier::Tier;
use crate::trace::note;
use crate::{Plant, checker, dice, link, master};

pub(crate) struct World {
    pub(crate) upper: Arc<Tier>,
    pub(crate) lower: Arc<Tier>,
    pub(crate) branch: FleetPath,
    pub(crate) minions: Vec<Arc<Minion>>,
    /// The first so many lower masters have a syndic beside them.
    pub(crate) syndics: u64,
}

/// The commands that accept the key of a minion or a branch, whether or not it was deleted.
pub(crate) fn acceptance(id: &FleetPath) -> [Action; 2] {
    let request = Action::Request {
        id: id.clone(),
        key: key_of(id),
        verdict: PolicyDecision::Hold,
    };
    [request, change(KeyAction::Accept, id, KeyState::Pending)]
}

pub(crate) fn change(action: KeyAction, id: &FleetPath, state: KeyState) -> Action {
    let key = KeyRef {
        id: id.clone(),
        state,
        fingerprint: key_of(id).fingerprint(),
    };
    Action::Change {
        action,
        keys: vec![key],
    }
}

impl World {
    pub(crate) fn new(plant: Option<Plant>) -> Arc<Self> {
        let branch: FleetPath = "eu/".parse().expect("this names a branch");
        let upper = Tier::new("top", None, *dice::pick(&[1, 1, 3, 3, 3, 3, 5]), plant);
        let lower = Tier::new(
            "low",
            Some(branch.clone()),
            *dice::pick(&[1, 1, 1, 3, 3, 3, 5]),
            plant,
        );
        checker::start(upper.clone());
        let mut minions = Vec::new();
        for (tier, name) in [(&upper, "web"), (&lower, "db")] {
            note!(
                "{} has {} masters, and heartbeats of {:?}",
                tier.name,
                tier.masters.len(),
                tier.heartbeat
            );
            tier.found(if dice::percent(25) {
                Level::ONE
            } else {
                Level::HIGHEST
            });
            for number in 0..dice::number(1..=3) {
                let minion = Minion::new(format!("{name}{number}"), tier);
                for action in acceptance(&minion.id) {
                    tier.commit(action);
                }
                minions.push(minion);
            }
            if plant == Some(Plant::AcknowledgesAheadOfDisk) {
                tier.masters
                    .iter()
                    .for_each(|master| master.disk.skip_sync());
            }
        }
        for action in acceptance(&branch) {
            upper.commit(action);
        }
        Arc::new(Self {
            syndics: dice::number(1..=2).min(lower.masters.len() as u64),
            upper,
            lower,
            branch,
            minions,
        })
    }

    pub(crate) fn tiers(&self) -> [&Arc<Tier>; 2] {
        [&self.upper, &self.lower]
    }

    pub(crate) fn any_tier(&self) -> &Arc<Tier> {
        self.tiers()[dice::index(2)]
    }

    pub(crate) fn machines(&self) -> Vec<&Arc<Machine>> {
        let masters = self.tiers().into_iter().flat_map(|tier| &tier.masters);
        let minions = self.minions.iter().map(|minion| &minion.machine);
        masters
            .map(|master| &master.machine)
            .chain(minions)
            .collect()
    }

    /// Every minion and the branch, each with the cluster that holds its key.
    pub(crate) fn keys(&self) -> Vec<(&Arc<Tier>, &FleetPath)> {
        let minions = self.minions.iter().map(|minion| (&minion.tier, &minion.id));
        minions.chain([(&self.upper, &self.branch)]).collect()
    }

    /// Starts a master, with its syndic, unless it is up.
    pub(crate) fn start_master(&self, tier: &Arc<Tier>, id: NodeId) {
        if tier.master(id).running().is_none() {
            let running = master::start(tier, id);
            if tier.branch.is_some() && id < self.syndics {
                running
                    .node
                    .process
                    .spawn(link::run_syndic(running.clone(), self.upper.clone()));
            }
        }
    }

    pub(crate) fn start_all_masters(&self) {
        for tier in self.tiers() {
            (0..tier.masters.len()).for_each(|id| self.start_master(tier, id as NodeId));
        }
    }

    pub(crate) fn start_all(&self) {
        self.start_all_masters();
        let stopped = self
            .minions
            .iter()
            .filter(|minion| minion.process().is_none());
        stopped.for_each(Minion::start);
    }

    /// A running master and its tier refer to each other, so this must come before the drop.
    pub(crate) fn stop(&self) {
        let masters = self.tiers().into_iter().flat_map(|tier| &tier.masters);
        masters.for_each(|master| master.crash());
    }
}
