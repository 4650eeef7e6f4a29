//! Tells a branch's minion from its namesake in a cluster that has taken the branch's name.
//!
//! A minion is known by the index at which its own cluster accepted it, and two clusters can have
//! accepted two minions at the same index.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use brine_ledger::Ledger;
use brine_protocol::roster::Listing;
use brine_protocol::{FleetPath, TargetRef, codec};

/// A digest of each branch's identity and, if it is directly below, of its acceptance.
pub(super) struct BranchKeys(HashMap<FleetPath, u64>);

impl BranchKeys {
    pub(super) fn new(ledger: &Ledger, roster: &[(FleetPath, Listing)]) -> Self {
        let branches = roster.iter().filter(|(path, _)| path.is_branch());
        let digest = |(path, listing): &(FleetPath, Listing)| {
            let mut digest = DefaultHasher::new();
            codec::encode(&(path, listing, ledger.accepted_since(path.as_str()))).hash(&mut digest);
            (path.clone(), digest.finish())
        };
        Self(branches.map(digest).collect())
    }

    pub(super) fn fold_into(&self, targets: &mut [TargetRef]) {
        for TargetRef { path, since } in targets {
            for (end, _) in path.as_str().match_indices('/') {
                *since ^= self.0.get(&path.as_str()[..=end]).unwrap_or(&0);
            }
        }
    }
}
