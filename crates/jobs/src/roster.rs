//! The entries that a cluster holds on its minions' grains and on its branches.
//!
//! Any master may write an entry, and the greater version wins. A master that hears from the source
//! writes again whenever the winner is not what the source says, so the entries end up true.

use std::collections::BTreeMap;

use brine_protocol::FleetPath;
use brine_protocol::roster::{BranchListing, GrainsModels, Listing, RosterEntry, RosterVersion};

#[derive(Debug, Default)]
pub struct Roster {
    entries: BTreeMap<FleetPath, (RosterVersion, Option<Listing>)>,
    models: GrainsModels,
}

impl PartialEq for Roster {
    fn eq(&self, other: &Self) -> bool {
        self.entries == other.entries
    }
}

impl Roster {
    pub fn apply(
        &mut self,
        RosterEntry {
            path,
            version,
            mut listing,
        }: RosterEntry,
    ) {
        if self
            .entries
            .get(&path)
            .is_none_or(|(held, _)| *held < version)
        {
            if let Some(Listing::Minion {
                grains: Some(grains),
                ..
            }) = &mut listing
            {
                self.models.pack(grains);
            }
            self.entries.insert(path, (version, listing));
        }
    }

    /// What is listed for `path` under the key that was accepted at `holder_since`.
    pub fn get(&self, path: &str, holder_since: u64) -> Option<&Listing> {
        let (version, listing) = self.entries.get(path)?;
        listing
            .as_ref()
            .filter(|_| version.holder_since == holder_since)
    }

    /// A branch and all that is in it.
    pub fn under<'a>(
        &'a self,
        branch: &'a FleetPath,
        holder_since: u64,
    ) -> impl Iterator<Item = (&'a FleetPath, &'a Listing)> {
        let entries = self
            .entries
            .range::<FleetPath, _>(branch..)
            .take_while(|(path, _)| path.as_str().starts_with(branch.as_str()));
        entries
            .filter(move |(_, (version, _))| version.holder_since == holder_since)
            .filter_map(|(path, (_, listing))| Some((path, listing.as_ref()?)))
    }

    /// How many entries a branch takes, with those of the paths that have left it lately.
    pub fn count_under(&self, branch: &FleetPath) -> usize {
        let paths = self.entries.range::<FleetPath, _>(branch..);
        paths
            .take_while(|(path, _)| path.as_str().starts_with(branch.as_str()))
            .count()
    }

    /// The entry that makes `path` read as `listing`, unless it does already.
    pub fn revise(
        &self,
        path: &FleetPath,
        listing: Option<&Listing>,
        holder_since: u64,
        writer: u64,
    ) -> Option<RosterEntry> {
        let held = self.entries.get(path).map(|(version, _)| version);
        let is_outdated = held.is_some_and(|held| held.holder_since > holder_since);
        (!is_outdated && self.get(path.as_str(), holder_since) != listing).then(|| RosterEntry {
            path: path.clone(),
            version: RosterVersion {
                holder_since,
                count: held.map_or(0, |held| held.count.saturating_add(1)),
                writer,
            },
            listing: listing.cloned(),
        })
    }

    /// Everything under a cluster whose ledger holds `accepted`, in order. Who is in the cluster
    /// itself comes from the ledger alone.
    pub fn whole<'a>(
        &self,
        accepted: impl Iterator<Item = (&'a FleetPath, u64)>,
    ) -> Vec<(FleetPath, Listing)> {
        let mut whole = Vec::new();
        for (id, since) in accepted {
            let listed = self.get(id.as_str(), since).cloned();
            if id.is_branch() {
                whole.push((
                    id.clone(),
                    listed.unwrap_or(Listing::Branch(BranchListing::Unheard)),
                ));
                let below = self.under(id, since).filter(|(path, _)| *path != id);
                whole.extend(below.map(|(path, listing)| (path.clone(), listing.clone())));
            } else {
                whole.push((
                    id.clone(),
                    listed.unwrap_or(Listing::Minion {
                        since,
                        grains: None,
                        notes: Default::default(),
                    }),
                ));
            }
        }
        whole
    }

    /// Drops an entry, unless a newer one has come.
    pub fn forget(&mut self, entry: &RosterEntry) {
        if self
            .entries
            .get(&entry.path)
            .is_some_and(|(held, _)| *held == entry.version)
        {
            self.entries.remove(&entry.path);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn minion(since: u64) -> Listing {
        Listing::Minion {
            notes: Default::default(),
            since,
            grains: None,
        }
    }

    #[test]
    fn a_roster_ends_with_the_key_of_its_branch() {
        let [eu, web1, europe] =
            ["eu/", "eu/web1", "europe"].map(|path| path.parse::<FleetPath>().unwrap());
        let mut roster = Roster::default();
        roster.apply(roster.revise(&web1, Some(&minion(3)), 7, 0).unwrap());
        let paths = |since| {
            roster
                .whole([(&eu, since), (&europe, 1)].into_iter())
                .into_iter()
                .map(|(path, _)| path)
                .collect::<Vec<_>>()
        };
        assert_eq!(paths(7), [eu.clone(), web1.clone(), europe.clone()]);
        assert_eq!(paths(9), [eu.clone(), europe.clone()]);
        assert_eq!(roster.revise(&web1, Some(&minion(4)), 5, 0), None);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn masters_that_write_apart_agree_and_one_revision_sets_them_right(
            writes in prop::collection::vec((0..3usize, prop::option::of(0..3u64)), 0..12),
        ) {
            let path: FleetPath = "eu/web1".parse().unwrap();
            let (mut masters, mut entries) = (<[Roster; 3]>::default(), Vec::new());
            for (writer, since) in writes {
                let entry = masters[writer].revise(&path, since.map(minion).as_ref(), 1, writer as u64);
                entry.iter().for_each(|entry| masters[writer].apply(entry.clone()));
                entries.extend(entry);
            }
            for master in &mut masters {
                entries.reverse();
                entries.iter().for_each(|entry| master.apply(entry.clone()));
            }
            prop_assert!(masters[0] == masters[1] && masters[1] == masters[2]);
            masters[2].apply(masters[0].revise(&path, Some(&minion(9)), 1, 0).unwrap());
            prop_assert_eq!(masters[2].get(path.as_str(), 1), Some(&minion(9)));
        }
    }
}
