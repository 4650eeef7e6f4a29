//! Keys by state, in Salt's layout or as a document.

use std::collections::{BTreeMap, HashSet};

use brine_protocol::keys::{KeyRef, KeyState};
use brine_protocol::operator::KeyEntry;
use brine_protocol::{Fingerprint, MinionPublicKey, Value};

use crate::output::Style;

/// Salt's name for the key that minions pin.
pub(super) const CLUSTER_KEY_NAME: &str = "master.pub";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Detail {
    Fingerprint,
    PublicKey,
}

/// In the order of the layout.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Section {
    Local,
    Accepted,
    Denied,
    Pending,
    Rejected,
}

impl Section {
    const DOCUMENT_ORDER: [Self; 5] = [
        Self::Pending,
        Self::Rejected,
        Self::Accepted,
        Self::Denied,
        Self::Local,
    ];

    fn heading_and_field(self) -> (&'static str, &'static str) {
        match self {
            Self::Local => ("Local Keys", "local"),
            Self::Accepted => ("Accepted Keys", "minions"),
            Self::Denied => ("Denied Keys", "minions_denied"),
            Self::Pending => ("Unaccepted Keys", "minions_pre"),
            Self::Rejected => ("Rejected Keys", "minions_rejected"),
        }
    }
}

impl From<KeyState> for Section {
    fn from(state: KeyState) -> Self {
        match state {
            KeyState::Accepted => Self::Accepted,
            KeyState::Denied => Self::Denied,
            KeyState::Pending => Self::Pending,
            KeyState::Rejected => Self::Rejected,
        }
    }
}

/// A branch stands under its name, as a syndic does in Salt. Beside a minion of that name it has a slash.
fn labeller<'a>(keys: impl Iterator<Item = &'a KeyRef>) -> impl Fn(&'a KeyRef) -> &'a str {
    let ids: HashSet<_> = keys.map(|key| key.id.as_str()).collect();
    move |key| {
        if ids.contains(key.id.name()) {
            key.id.as_str()
        } else {
            key.id.name()
        }
    }
}

/// Each section's names, with a detail for all of them or for none.
#[derive(Default)]
pub(super) struct Listing(BTreeMap<Section, BTreeMap<String, Option<String>>>);

impl Listing {
    /// A section for each of `states`, even if it is empty.
    pub(super) fn of_ids<'a>(
        states: &[KeyState],
        keys: impl Iterator<Item = &'a KeyRef> + Clone,
    ) -> Self {
        let label = labeller(keys.clone());
        let mut listing = Self(
            states
                .iter()
                .map(|&state| (state.into(), BTreeMap::new()))
                .collect(),
        );
        for key in keys.filter(|key| states.contains(&key.state)) {
            listing.add(key.state.into(), label(key), None);
        }
        listing
    }

    /// Only the sections that hold one of `keys`.
    pub(super) fn of_change(keys: &[KeyRef]) -> Self {
        let mut listing = Self::default();
        for key in keys {
            listing.add(key.state.into(), key.id.as_str(), None);
        }
        listing
    }

    pub(super) fn of_details(
        detail: Detail,
        entries: &[KeyEntry],
        cluster_key: Option<Fingerprint>,
    ) -> Self {
        let mut listing = Self::default();
        if let Some(fingerprint) = cluster_key {
            listing.add(
                Section::Local,
                CLUSTER_KEY_NAME,
                Some(fingerprint.to_string()),
            );
        }
        let label = labeller(entries.iter().map(|entry| &entry.key));
        for KeyEntry { key, public_key } in entries {
            let text = match detail {
                Detail::Fingerprint => Some(key.fingerprint.to_string()),
                Detail::PublicKey => public_key.as_ref().map(MinionPublicKey::to_pem),
            };
            listing.add(key.state.into(), label(key), text);
        }
        listing
    }

    fn add(&mut self, section: Section, name: &str, detail: Option<String>) {
        self.0
            .entry(section)
            .or_default()
            .insert(name.to_owned(), detail);
    }

    pub(super) fn render(&self, style: Style) -> String {
        if style.is_chosen() {
            style.render(&self.document())
        } else {
            self.layout()
        }
    }

    fn layout(&self) -> String {
        let mut out = String::new();
        for (section, names) in &self.0 {
            out.extend([section.heading_and_field().0, ":\n"]);
            for (name, detail) in names {
                match detail {
                    Some(detail) => out.extend([name, ":  ", detail, "\n"]),
                    None => out.extend([name, "\n"]),
                }
            }
        }
        // A PEM brings its own line feed, which leaves a gap between keys but none at the end.
        if out.ends_with("\n\n") {
            out.pop();
        }
        out
    }

    fn document(&self) -> Value {
        let fields = Section::DOCUMENT_ORDER.into_iter().filter_map(|section| {
            let mut names: Vec<_> = self.0.get(&section)?.clone().into_iter().collect();
            // Salt ignores case here, though not in its layout.
            names.sort_by_cached_key(|(name, _)| name.to_lowercase());
            let content: Value = if names.iter().any(|(_, detail)| detail.is_some()) {
                names.into_iter().collect()
            } else {
                names.into_iter().map(|(name, _)| name).collect()
            };
            Some((section.heading_and_field().1, content))
        });
        fields.collect()
    }
}

#[cfg(test)]
mod tests {
    use brine_client::keys::EVERY_STATE;
    use brine_protocol::keys::KeyState::{Accepted, Denied, Pending};
    use serde_json::json;

    use super::*;
    use crate::key::selection::tests::key;

    #[test]
    fn ids_are_listed_in_salts_orders() {
        let keys = [key("a", Accepted), key("B", Accepted), key("c", Pending)];
        let listing = Listing::of_ids(EVERY_STATE, keys.iter());
        assert_eq!(
            listing.layout(),
            "Accepted Keys:\nB\na\nDenied Keys:\nUnaccepted Keys:\nc\nRejected Keys:\n"
        );
        assert_eq!(
            listing.document().to_string(),
            r#"{"minions_pre":["c"],"minions_rejected":[],"minions":["a","B"],"minions_denied":[]}"#
        );
        assert_eq!(
            Listing::of_ids(&[Denied], keys.iter()).layout(),
            "Denied Keys:\n"
        );
        assert_eq!(
            Listing::of_change(&keys[2..]).layout(),
            "Unaccepted Keys:\nc\n"
        );
    }

    #[test]
    fn fingerprints_include_the_clusters() {
        let entry = KeyEntry {
            key: key("a", Denied),
            public_key: None,
        };
        let print = entry.key.fingerprint;
        let listing = Listing::of_details(Detail::Fingerprint, &[entry], Some(print));
        let print = print.to_string();
        assert_eq!(
            listing.layout(),
            format!("Local Keys:\nmaster.pub:  {print}\nDenied Keys:\na:  {print}\n")
        );
        assert_eq!(
            listing.document(),
            json!({"local": {"master.pub": print}, "minions_denied": {"a": print}})
        );
    }

    #[test]
    fn public_keys_have_gaps_between_them() {
        let public_key = MinionPublicKey::from_der(vec![1, 2, 3]);
        let pem = public_key.to_pem();
        let entries = ["a", "b"].map(|id| KeyEntry {
            key: key(id, Accepted),
            public_key: Some(public_key.clone()),
        });
        let listing = Listing::of_details(Detail::PublicKey, &entries, None);
        assert_eq!(
            listing.layout(),
            format!("Accepted Keys:\na:  {pem}\nb:  {pem}")
        );
    }
}
