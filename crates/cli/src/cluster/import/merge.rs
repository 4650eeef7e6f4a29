//! Makes one set of keys of those that several Salt masters hold.

use std::collections::BTreeMap;
use std::path::Path;

use brine_protocol::keys::{ImportedKey, KeyState};
use brine_protocol::{Fingerprint, MinionId, MinionPublicKey};

use crate::salt_pki::{KeyFile, Pki};

#[derive(Default)]
pub(super) struct Merged<'a> {
    /// In the order of their ids.
    pub(super) keys: Vec<ImportedKey>,
    pub(super) disagreements: Vec<Disagreement<'a>>,
}

pub(super) struct Disagreement<'a> {
    pub(super) id: &'a MinionId,
    /// What each master holds, if anything.
    pub(super) views: Vec<(&'a Path, Option<View>)>,
    /// `None` if it takes an operator to choose.
    pub(super) imported_as: Option<KeyState>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) struct View {
    pub(super) state: KeyState,
    /// `None` for an unreadable file.
    pub(super) fingerprint: Option<Fingerprint>,
}

/// The files for one id: each master's that holds it, and the first that is denied.
struct Files<'a> {
    held: Vec<Option<&'a KeyFile>>,
    denied: Option<&'a MinionPublicKey>,
}

pub(super) fn merge(masters: &[Pki]) -> Merged<'_> {
    let mut by_id = BTreeMap::new();
    for (index, master) in masters.iter().enumerate() {
        for file in &master.files {
            let files = by_id.entry(&file.id).or_insert_with(|| Files {
                held: vec![None; masters.len()],
                denied: None,
            });
            match file.state {
                KeyState::Denied => files.denied = files.denied.or(file.key.as_ref()),
                _ => drop(files.held[index].get_or_insert(file)),
            }
        }
    }

    let mut merged = Merged::default();
    for (id, Files { held, denied }) in by_id {
        let chosen = choose(&held.iter().flatten().copied().collect::<Vec<_>>());
        let denied = denied.filter(|denied| chosen.is_none_or(|(_, key)| key != *denied));
        let keys = chosen
            .into_iter()
            .chain(denied.map(|key| (KeyState::Denied, key)));
        merged.keys.extend(keys.map(|(state, key)| ImportedKey {
            id: id.clone().into(),
            key: key.clone(),
            state,
        }));

        let views: Vec<_> = held.iter().map(|file| file.map(view)).collect();
        if views.iter().any(|view| *view != views[0]) {
            let paths = masters.iter().map(|master| master.path.as_path());
            merged.disagreements.push(Disagreement {
                id,
                views: paths.zip(views).collect(),
                imported_as: chosen.map(|(state, _)| state),
            });
        }
    }
    merged
}

fn view(file: &KeyFile) -> View {
    View {
        state: file.state,
        fingerprint: file.key.as_ref().map(MinionPublicKey::fingerprint),
    }
}

/// An accept or a reject on one Salt master outweighs a pending key on another, where nobody has
/// decided yet. If the decisions contradict each other, nothing is imported.
fn choose<'a>(files: &[&'a KeyFile]) -> Option<(KeyState, &'a MinionPublicKey)> {
    let any = |state| files.iter().any(|file| file.state == state);
    let state = match (any(KeyState::Accepted), any(KeyState::Rejected)) {
        (true, true) => return None,
        (true, false) => KeyState::Accepted,
        (false, true) => KeyState::Rejected,
        (false, false) => KeyState::Pending,
    };
    let mut keys = files
        .iter()
        .filter(|file| file.state == state)
        .filter_map(|file| file.key.as_ref());
    let first = keys.next()?;
    // Salt rejects an id, whichever key is offered under it.
    (state == KeyState::Rejected || keys.all(|key| key == first)).then_some((state, first))
}

#[cfg(test)]
mod tests {
    use KeyState::{Accepted, Denied, Pending, Rejected};

    use super::*;

    /// Key 0 is unreadable.
    fn outcome(masters: &[&[(KeyState, u8)]]) -> (Vec<(KeyState, u8)>, bool) {
        let key = |n| MinionPublicKey::from_der(vec![n]);
        let file = |&(state, n): &(KeyState, u8)| KeyFile {
            id: "web1".parse().unwrap(),
            state,
            key: (n > 0).then(|| key(n)),
        };
        let pki = |files: &&[_]| Pki {
            files: files.iter().map(file).collect(),
            ..Pki::default()
        };
        let masters: Vec<_> = masters.iter().map(pki).collect();
        let merged = merge(&masters);
        let number = |found: &ImportedKey| (1..9).find(|n| key(*n) == found.key).unwrap();
        (
            merged.keys.iter().map(|k| (k.state, number(k))).collect(),
            !merged.disagreements.is_empty(),
        )
    }

    #[test]
    fn masters_that_agree_give_their_keys() {
        let both = [(Accepted, 1), (Denied, 2)];
        assert_eq!(outcome(&[&both, &both[..1]]), (both.into(), false));
        assert_eq!(
            outcome(&[&[(Accepted, 1), (Denied, 1)]]),
            (vec![(Accepted, 1)], false)
        );
    }

    #[test]
    fn a_decision_outweighs_a_pending_or_missing_key_and_is_reported() {
        for decided in [(Accepted, 1), (Rejected, 1)] {
            for other in [&[(Pending, 1)][..], &[(Pending, 2)], &[]] {
                assert_eq!(outcome(&[other, &[decided]]), (vec![decided], true));
            }
        }
    }

    #[test]
    fn contradictions_import_nothing_in_either_order() {
        for other in [(Accepted, 2), (Rejected, 1), (Rejected, 2), (Rejected, 0)] {
            assert_eq!(outcome(&[&[(Accepted, 1)], &[other]]), (vec![], true));
            assert_eq!(outcome(&[&[other], &[(Accepted, 1)]]), (vec![], true));
        }
    }

    #[test]
    fn at_one_master_even_an_unreadable_rejection_hides_an_accepted_key() {
        assert_eq!(outcome(&[&[(Rejected, 0), (Accepted, 1)]]).0, []);
    }
}
