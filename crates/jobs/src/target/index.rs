//! Spares a target that spells its minions out a walk through the whole roster.

use std::collections::{BTreeSet, HashMap, HashSet};

use brine_protocol::FleetPath;
use brine_protocol::roster::Listing;

use super::pattern::Pattern;
use super::{Matcher, Test};

impl Matcher {
    /// The only ids that it can match, if it spells them out.
    pub fn spelt_ids(&self) -> Option<HashSet<&str>> {
        Some(match &self.test {
            Test::List(list) => list
                .ids
                .iter()
                .chain(&list.paths)
                .map(FleetPath::name)
                .collect(),
            Test::Id(Pattern::Glob(glob)) => [glob.literal()?].into(),
            Test::Path(Pattern::Glob(glob)) => [glob.literal()?.rsplit('/').next()?].into(),
            _ => return None,
        })
    }
}

/// It costs one such walk, so it is for many targets on one roster.
pub struct RosterIndex<'a> {
    roster: &'a [(FleetPath, Listing)],
    /// The places of the minions with each id, and under `None` those of the branches.
    places: HashMap<Option<&'a str>, Vec<usize>>,
}

impl<'a> RosterIndex<'a> {
    pub fn new(roster: &'a [(FleetPath, Listing)]) -> Self {
        let mut places = HashMap::<_, Vec<_>>::with_capacity(roster.len());
        for (place, (path, _)) in roster.iter().enumerate() {
            places
                .entry((!path.is_branch()).then(|| path.name()))
                .or_default()
                .push(place);
        }
        Self { roster, places }
    }

    /// A part of the roster on which the target resolves as on the whole. `None` if it needs the whole.
    pub fn narrow(&self, matcher: &Matcher) -> Option<Vec<(FleetPath, Listing)>> {
        let places = matcher
            .spelt_ids()?
            .into_iter()
            .map(Some)
            .chain([None])
            .filter_map(|id| self.places.get(&id));
        let places = BTreeSet::from_iter(places.flatten().copied());
        Some(
            places
                .into_iter()
                .map(|place| self.roster[place].clone())
                .collect(),
        )
    }
}
