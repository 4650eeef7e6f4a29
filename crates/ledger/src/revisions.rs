//! Which revisions of files and pillar the cluster keeps, and which of them is current.

use brine_protocol::Timestamp;
use brine_protocol::revision::{Layers, Publication, RevisionId};
use serde::{Deserialize, Serialize};

use crate::{Event, Origin};

/// How many revisions are kept. The current one is never dropped.
pub const KEPT_REVISIONS: usize = 100;

/// When a published revision becomes current.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Activation {
    /// It is only staged.
    Later,
    Now,
    /// Nothing is published unless this one is still current. So a master that acts by itself
    /// cannot undo what it has not seen.
    InPlaceOf(Option<RevisionId>),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Revisions {
    /// In the order in which they were last published.
    kept: Vec<Kept>,
    current: Option<RevisionId>,
    inherited: Layers,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Kept {
    pub publication: Publication,
    pub published: Deed,
    /// When it last became current, if ever.
    pub activated: Option<Deed>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Deed {
    pub who: String,
    pub at: Timestamp,
    pub master: String,
}

impl From<&Origin> for Deed {
    fn from(origin: &Origin) -> Self {
        Self {
            who: origin.who.clone(),
            at: origin.at,
            master: origin.master.clone(),
        }
    }
}

impl Revisions {
    /// The oldest first.
    pub fn kept(&self) -> &[Kept] {
        &self.kept
    }

    pub fn current(&self) -> Option<RevisionId> {
        self.current
    }

    /// The current revisions of the tiers above, as far as a majority here holds them.
    pub fn inherited(&self) -> &[RevisionId] {
        &self.inherited
    }

    /// What a job reads that names no revision.
    pub fn layers(&self) -> Layers {
        self.current
            .iter()
            .chain(&self.inherited)
            .copied()
            .collect()
    }

    pub fn get(&self, revision: RevisionId) -> Option<&Kept> {
        self.place(revision).map(|place| &self.kept[place])
    }

    /// Whether it is kept, and was published after the current one.
    pub fn is_ahead(&self, revision: RevisionId) -> bool {
        self.place(revision) > self.current.and_then(|current| self.place(current))
    }

    /// The last one that was published before `revision`, and has been current.
    pub fn before(&self, revision: RevisionId) -> Option<RevisionId> {
        let mut earlier = self.kept[..self.place(revision)?].iter();
        let found = earlier.rfind(|kept| kept.activated.is_some())?;
        Some(found.publication.revision)
    }

    fn place(&self, revision: RevisionId) -> Option<usize> {
        let mut all = self.kept.iter();
        all.position(|kept| kept.publication.revision == revision)
    }

    pub(crate) fn publish(
        &self,
        publication: &Publication,
        activation: Activation,
    ) -> Option<Vec<Event>> {
        let revision = publication.revision;
        let published = Event::RevisionPublished(publication.clone());
        match activation {
            _ if self.current == Some(revision) => None,
            Activation::InPlaceOf(seen) if seen != self.current => None,
            Activation::Later => self.get(revision).is_none().then(|| vec![published]),
            Activation::Now | Activation::InPlaceOf(_) => {
                Some(vec![published, Event::RevisionActivated { revision }])
            }
        }
    }

    pub(crate) fn activate(&self, revision: RevisionId) -> Option<Vec<Event>> {
        let is_news = self.get(revision).is_some() && self.current != Some(revision);
        is_news.then(|| vec![Event::RevisionActivated { revision }])
    }

    pub(crate) fn inherit(&self, layers: &Layers, in_place_of: &Layers) -> Option<Vec<Event>> {
        let is_news = self.inherited == *in_place_of && self.inherited != *layers;
        is_news.then(|| vec![Event::RevisionsInherited(layers.clone())])
    }

    pub(crate) fn note_inherited(&mut self, layers: &Layers) {
        self.inherited.clone_from(layers);
    }

    pub(crate) fn note_published(&mut self, publication: &Publication, origin: &Origin) {
        self.kept
            .retain(|kept| kept.publication.revision != publication.revision);
        if self.kept.len() >= KEPT_REVISIONS {
            let is_current = Some(self.kept[0].publication.revision) == self.current;
            self.kept.remove(usize::from(is_current));
        }
        self.kept.push(Kept {
            publication: publication.clone(),
            published: origin.into(),
            activated: None,
        });
    }

    pub(crate) fn note_activated(&mut self, revision: RevisionId, origin: &Origin) {
        if let Some(place) = self.place(revision) {
            self.kept[place].activated = Some(origin.into());
            self.current = Some(revision);
        }
    }
}

#[cfg(test)]
mod tests {
    use brine_protocol::RequestId;
    use brine_protocol::revision::Digest;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 20, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        /// With many `kinds`, so much is staged that the current one becomes the oldest.
        #[test]
        fn the_current_revision_is_always_kept_and_changes_only_when_that_is_meant(
            kinds in 5..=255_u8,
            steps in prop::collection::vec(any::<[u8; 3]>(), 1000),
        ) {
            let origin = Origin { request: RequestId([0; 16]), who: "ann".into(), at: Timestamp::from_micros(1), master: "m".into() };
            let mut revisions = Revisions::default();
            for [kind, revision, other] in steps {
                let [revision, other] = [revision, other].map(|byte| Digest::of(&[byte]));
                let publication = Publication { revision, folders: revision, has_folders: true, commits: Vec::new() };
                let (before, is_kept) = (revisions.current(), revisions.get(revision).is_some());
                let publish = |activation| revisions.publish(&publication, activation);
                let (events, is_meant) = match kind % kinds {
                    0 => (publish(Activation::Now), true),
                    1 => (publish(Activation::InPlaceOf(before)), true),
                    2 => (publish(Activation::InPlaceOf(Some(other))), before == Some(other)),
                    3 => (revisions.activate(revision), is_kept),
                    _ => (publish(Activation::Later), false),
                };
                for event in events.into_iter().flatten() {
                    match event {
                        Event::RevisionPublished(one) => revisions.note_published(&one, &origin),
                        _ => revisions.note_activated(revision, &origin),
                    }
                }
                let current = revisions.current();
                prop_assert_eq!(current, if is_meant { Some(revision) } else { before });
                prop_assert!(current.is_none_or(|one| revisions.get(one).is_some()));
                prop_assert!(revisions.kept().len() <= KEPT_REVISIONS);
            }
        }
    }
}
