//! All that one operator may do.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use brine_protocol::roster::Listing;
use brine_protocol::{Call, FleetPath, TargetRef};

use crate::Power;
use crate::rule::Rule;

/// The most functions that one job may call. A minion has the same limit.
const MAX_PARTS: usize = 64;

/// The default grants nothing.
#[derive(Clone, Debug, Default)]
pub struct Rights {
    is_unlimited: bool,
    pub(crate) powers: BTreeSet<Power>,
    pub(crate) rules: Vec<Arc<Rule>>,
}

impl Rights {
    pub fn unlimited() -> Self {
        Self {
            is_unlimited: true,
            ..Self::default()
        }
    }

    pub(crate) fn add(&mut self, more: &Self) {
        self.powers.extend(&more.powers);
        self.rules.extend(more.rules.iter().cloned());
    }

    pub fn is_unlimited(&self) -> bool {
        self.is_unlimited
    }

    pub fn is_empty(&self) -> bool {
        !self.may_publish() && self.powers.is_empty()
    }

    pub fn has(&self, power: Power) -> bool {
        self.is_unlimited || self.powers.contains(&power)
    }

    /// Whether any function is granted on any target.
    pub fn may_publish(&self) -> bool {
        self.is_unlimited || !self.rules.is_empty()
    }

    /// Whether each function of the call is granted, with its arguments, on some target.
    pub fn may_call(&self, call: &Call) -> bool {
        self.is_unlimited || !self.rules_for(Some(call)).iter().any(Vec::is_empty)
    }

    pub fn needs_grains(&self) -> bool {
        self.rules.iter().any(|rule| rule.needs_grains())
    }

    /// The targets on which some function of the call is not granted. Without a call, those on
    /// which none is.
    pub fn beyond<'a>(
        &self,
        call: Option<&Call>,
        targets: &'a [TargetRef],
        roster: &[(FleetPath, Listing)],
    ) -> Vec<&'a FleetPath> {
        if self.is_unlimited {
            return Vec::new();
        }
        let needed = roster.iter().filter(|_| self.needs_grains());
        let listings: HashMap<_, _> = needed.map(|(path, listing)| (path, listing)).collect();
        let parts = self.rules_for(call);
        let is_covered = |minion: &FleetPath| {
            let covers = |rule: &&Rule| rule.covers(minion, listings.get(minion).copied());
            parts.iter().all(|rules| rules.iter().any(covers))
        };
        let minions = targets.iter().map(|target| &target.path);
        minions.filter(|minion| !is_covered(minion)).collect()
    }

    /// For each function of the call, the rules that allow it.
    fn rules_for(&self, call: Option<&Call>) -> Vec<Vec<&Rule>> {
        let rules = || self.rules.iter().map(Arc::as_ref);
        let allowing = |call: &Call| rules().filter(|rule| rule.allows(call)).collect();
        match call {
            None => vec![rules().collect()],
            Some(call) if call.function.split(',').nth(MAX_PARTS).is_some() => vec![Vec::new()],
            Some(call) => match call.parts() {
                Some(parts) => parts.iter().map(allowing).collect(),
                None => vec![allowing(call)],
            },
        }
    }
}
