//! The roster that one link offers, and whether it can be taken. No I/O.

use std::collections::{BTreeMap, BTreeSet};

use brine_protocol::notes::Notes;
use brine_protocol::roster::{BranchListing, Grains, Listing};
use brine_protocol::{Fingerprint, FleetPath, MAX_TIERS};

/// For one branch. The paths that have left it lately count too.
pub(super) const MAX_PATHS: usize = 2_000_000;

/// What all links at one master share.
pub(super) const MAX_BYTES: usize = 8 << 30;

/// Roughly what an entry takes beside its path and its grains.
const ENTRY_BYTES: usize = 256;

#[derive(Debug, PartialEq, thiserror::Error)]
pub(super) enum Unfit {
    /// The branch, in the offer, that is this cluster itself.
    #[error("a loop")]
    Loop(FleetPath),
    #[error("it is more than {MAX_TIERS} tiers deep")]
    TooDeep,
    #[error(
        "its roster has over {MAX_PATHS} entries, or takes more than its share of {MAX_BYTES} bytes"
    )]
    TooLarge,
    #[error("its roster is malformed at {0}")]
    Malformed(FleetPath),
}

/// Paths are as this cluster sees them, so all start with the branch.
pub(super) struct Offer {
    branch: FleetPath,
    listings: BTreeMap<FleetPath, Listing>,
    bytes: usize,
    /// What has changed since [`Offer::take_changed`].
    changed: BTreeSet<FleetPath>,
}

impl Offer {
    pub(super) fn new(branch: FleetPath, identity: Fingerprint) -> Self {
        let own = (
            branch.clone(),
            Listing::Branch(BranchListing::Cluster(identity)),
        );
        Self {
            changed: [branch.clone()].into(),
            branch,
            listings: [own].into(),
            bytes: 0,
        }
    }

    pub(super) fn change(
        &mut self,
        changes: Vec<(FleetPath, Option<Listing>)>,
    ) -> Result<(), Unfit> {
        for (path, listing) in changes {
            let path = path.under(&self.branch).map_err(|_| Unfit::TooDeep)?;
            let is_sound = match &listing {
                Some(Listing::Minion { grains, notes, .. }) => {
                    !path.is_branch()
                        && notes.size() <= Notes::MAX_BYTES
                        && grains
                            .as_ref()
                            .is_none_or(|grains| grains.size() <= Grains::MAX_BYTES)
                }
                Some(Listing::Branch(_)) => path.is_branch(),
                None => true,
            };
            if !is_sound {
                return Err(Unfit::Malformed(path));
            }
            let size = |listing: &Listing| ENTRY_BYTES + path.as_str().len() + listing.size();
            self.bytes += listing.as_ref().map_or(0, size);
            let before = match listing {
                Some(listing) => self.listings.insert(path.clone(), listing),
                None => self.listings.remove(&path),
            };
            self.bytes -= before.as_ref().map_or(0, size);
            self.changed.insert(path);
            if self.listings.len().max(self.changed.len()) > MAX_PATHS {
                return Err(Unfit::TooLarge);
            }
        }
        Ok(())
    }

    /// The paths that have changed, unless one is the cluster `own`.
    pub(super) fn take_changed(&mut self, own: Fingerprint) -> Result<BTreeSet<FleetPath>, Unfit> {
        let changed = std::mem::take(&mut self.changed);
        let is_own = |path: &&FleetPath| {
            self.get(path) == Some(&Listing::Branch(BranchListing::Cluster(own)))
        };
        match changed.iter().find(is_own) {
            Some(path) => Err(Unfit::Loop(path.clone())),
            None => Ok(changed),
        }
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(super) fn get(&self, path: &FleetPath) -> Option<&Listing> {
        self.listings.get(path)
    }

    pub(super) fn paths(&self) -> impl Iterator<Item = &FleetPath> {
        self.listings.keys()
    }
}

#[cfg(test)]
mod tests {
    use brine_protocol::SigningKey;

    use super::*;

    fn cluster(n: u8) -> Fingerprint {
        SigningKey::from_seed(&[n; 32].into())
            .public()
            .fingerprint()
    }

    fn path(text: &str) -> FleetPath {
        text.parse().unwrap()
    }

    #[test]
    fn an_offer_stays_in_its_branch_and_cannot_hold_this_cluster() {
        let mut offer = Offer::new(path("eu/"), cluster(2));
        let minion = Some(Listing::Minion {
            notes: Default::default(),
            since: 1,
            grains: None,
        });
        offer
            .change(vec![(path("us/web1"), minion.clone())])
            .unwrap();
        assert_eq!(
            offer.take_changed(cluster(1)).unwrap(),
            [path("eu/"), path("eu/us/web1")].into()
        );
        assert_eq!(
            offer.change(vec![(path("us/"), minion)]),
            Err(Unfit::Malformed(path("eu/us/")))
        );

        offer
            .change(vec![(
                path("rack7/top/"),
                Some(Listing::Branch(BranchListing::Cluster(cluster(1)))),
            )])
            .unwrap();
        assert_eq!(
            offer.take_changed(cluster(1)),
            Err(Unfit::Loop(path("eu/rack7/top/")))
        );
    }
}
