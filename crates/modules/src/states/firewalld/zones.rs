//! What `firewall-cmd --list-all-zones` prints.

use std::collections::{BTreeMap, HashMap};

use super::kind::Kind;

#[derive(Default)]
pub(super) struct Zones {
    zones: BTreeMap<String, Zone>,
    /// Older releases of firewalld do not mark it.
    pub(super) default: Option<String>,
}

/// Its lists, by their headings.
#[derive(Default)]
pub(super) struct Zone(HashMap<String, Vec<String>>);

impl Zones {
    /// A zone's name starts its line, a heading is indented by spaces, and an entry with a line of
    /// its own by a tab.
    pub(super) fn parse(listing: &str) -> Self {
        let mut all = Self::default();
        let (mut name, mut heading) = ("", "");
        for line in listing.lines().filter(|line| !line.trim().is_empty()) {
            let entries = if let Some(entry) = line.strip_prefix('\t') {
                vec![entry]
            } else if line.starts_with(' ') {
                let words;
                (heading, words) = line.trim().split_once(':').unwrap_or_default();
                words.split_whitespace().collect()
            } else {
                let marks;
                (name, marks) = line.split_once(' ').unwrap_or((line, ""));
                if marks.contains("default") {
                    all.default = Some(name.into());
                }
                continue;
            };
            let zone = all.zones.entry(name.into()).or_default();
            let list = zone.0.entry(heading.into()).or_default();
            list.extend(entries.into_iter().map(str::to_owned));
        }
        all
    }

    pub(super) fn get(&self, name: &str) -> Option<&Zone> {
        self.zones.get(name)
    }

    pub(super) fn names(&self) -> Vec<&String> {
        self.zones.keys().collect()
    }
}

impl Zone {
    pub(super) fn entries(&self, kind: Kind) -> &[String] {
        self.0.get(kind.heading()).map_or(&[], Vec::as_slice)
    }

    pub(super) fn masquerades(&self) -> bool {
        self.0
            .get("masquerade")
            .is_some_and(|said| said == &["yes"])
    }
}
