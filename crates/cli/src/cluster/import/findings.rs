//! What an import says of itself.

use std::fmt::Write;
use std::path::PathBuf;

use brine_protocol::Value;
use brine_protocol::keys::{ImportedKey, KeyRef, KeyState};
use serde_json::json;

use super::merge::{Disagreement, View};
use crate::key::state_name;
use crate::output::text::harmless;

/// The most lines under one heading. The document has all.
const MAX_LINES: usize = 50;

const STATES: [KeyState; 4] = [
    KeyState::Accepted,
    KeyState::Pending,
    KeyState::Rejected,
    KeyState::Denied,
];

pub(super) struct Findings<'a> {
    pub(super) new: Vec<ImportedKey>,
    pub(super) unchanged: usize,
    pub(super) refused: Vec<(KeyRef, String)>,
    pub(super) disagreements: Vec<Disagreement<'a>>,
    pub(super) unreadable: Vec<&'a (PathBuf, String)>,
}

impl Findings<'_> {
    pub(super) fn is_complete(&self) -> bool {
        let is_settled = |case: &Disagreement| case.imported_as.is_some();
        self.refused.is_empty()
            && self.unreadable.is_empty()
            && self.disagreements.iter().all(is_settled)
    }

    fn ids(&self, state: KeyState) -> impl Iterator<Item = &str> {
        let keys = self.new.iter().filter(move |key| key.state == state);
        keys.map(|key| key.id.as_str())
    }

    pub(super) fn layout(&self) -> String {
        let mut page = String::new();
        let unreadable = self.unreadable.iter();
        section(
            &mut page,
            "Unreadable files, which are left out",
            unreadable.map(|(path, cause)| format!("{}: {cause}", path.display())),
        );
        let (settled, open): (Vec<_>, Vec<_>) = self
            .disagreements
            .iter()
            .partition(|case| case.imported_as.is_some());
        section(
            &mut page,
            "Ids on which the Salt masters contradict each other, which are left out",
            open.into_iter().map(describe),
        );
        section(
            &mut page,
            "Ids on which the Salt masters differ",
            settled.into_iter().map(describe),
        );
        section(
            &mut page,
            "Keys that this cluster refuses",
            self.refused.iter().map(refusal),
        );
        let counts =
            STATES.map(|state| format!("{} {}", self.ids(state).count(), state_name(state)));
        page + &format!(
            "To import: {}. Unchanged: {}.\n",
            counts.join(", "),
            self.unchanged
        )
    }

    pub(super) fn document(&self) -> Value {
        let view = |view: &Option<View>| {
            view.map(|View { state, fingerprint }| {
                json!({"state": state_name(state), "fingerprint": fingerprint.map(|key| key.to_string())})
            })
        };
        let disagreement = |case: &Disagreement| {
            let views = case.views.iter();
            let views = views.map(|(path, held)| (path.to_string_lossy(), view(held)));
            json!({"id": case.id, "imported_as": case.imported_as.map(state_name), "masters": Value::from_iter(views)})
        };
        let refused = |(key, cause): &(KeyRef, String)| json!({"id": key.id, "state": state_name(key.state), "cause": cause});
        let unreadable = |(path, cause): &&(PathBuf, String)| json!({"file": path.to_string_lossy(), "cause": cause});
        json!({
            "imported": Value::from_iter(STATES.map(|state| (state_name(state), Value::from_iter(self.ids(state))))),
            "unchanged": self.unchanged,
            "refused": Value::from_iter(self.refused.iter().map(refused)),
            "disagreements": Value::from_iter(self.disagreements.iter().map(disagreement)),
            "unreadable": Value::from_iter(self.unreadable.iter().map(unreadable)),
        })
    }
}

pub(super) fn refusal((key, cause): &(KeyRef, String)) -> String {
    format!("{}, {} in Salt: {cause}", key.id, state_name(key.state))
}

fn describe(case: &Disagreement) -> String {
    let views = case.views.iter().map(|(path, view)| {
        let held = view.map_or("missing".to_owned(), |View { state, fingerprint }| {
            let key = fingerprint.map_or("unreadable".to_owned(), |key| key.to_string());
            format!("{} ({key:.23})", state_name(state))
        });
        format!("{held} in {}", path.display())
    });
    let outcome = case.imported_as.map(state_name);
    let outcome = outcome.map_or(String::new(), |state| format!("; taken as {state}"));
    format!(
        "{}: {}{outcome}",
        case.id,
        views.collect::<Vec<_>>().join(", ")
    )
}

fn section(page: &mut String, heading: &str, lines: impl ExactSizeIterator<Item = String>) {
    let count = lines.len();
    if count == 0 {
        return;
    }
    let _ = writeln!(page, "{heading}:");
    for line in lines.take(MAX_LINES) {
        let _ = writeln!(page, "    {}", harmless(&line));
    }
    if count > MAX_LINES {
        let more = count - MAX_LINES;
        let _ = writeln!(page, "    and {more} more, which --out json lists");
    }
}
