//! The ways in which one state waits for others, and how it names them.

use std::collections::HashMap;

use brine_pattern::Wildcard;
use brine_render::{Data, Dict, items, python};

use crate::State;

/// In the order of their weight: see `Plan::urgency`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kind {
    Onfail,
    OnfailAny,
    OnfailAll,
    Require,
    RequireAny,
    Onchanges,
    OnchangesAny,
    Watch,
    WatchAny,
    Prereq,
    Listen,
}

impl Kind {
    pub(crate) const ALL: [(&str, Self); 11] = [
        ("require", Self::Require),
        ("require_any", Self::RequireAny),
        ("watch", Self::Watch),
        ("watch_any", Self::WatchAny),
        ("prereq", Self::Prereq),
        ("onfail", Self::Onfail),
        ("onfail_any", Self::OnfailAny),
        ("onfail_all", Self::OnfailAll),
        ("onchanges", Self::Onchanges),
        ("onchanges_any", Self::OnchangesAny),
        ("listen", Self::Listen),
    ];

    pub(crate) fn named(name: &str) -> Option<Self> {
        let found = Self::ALL.into_iter().find(|(known, _)| *known == name);
        found.map(|(_, kind)| kind)
    }
}

/// One item of a requisite's list.
pub(crate) struct Reference {
    /// A module, `id` for any module, or `sls`.
    pub(crate) scope: String,
    /// An ID, a name or a glob.
    pub(crate) target: String,
}

impl Reference {
    /// Reads a requisite's list. An item without a target, which a template may leave, is skipped.
    pub(crate) fn all(list: &Data) -> Result<Vec<Self>, String> {
        let mut references = Vec::new();
        for item in items(list).ok_or("needs to be formed as a list")? {
            let (scope, target) = match Dict::of(&item).map(Dict::entries).as_deref() {
                None => ("id".to_owned(), item.clone()),
                Some([(scope, target)]) => (python::str(scope), target.clone()),
                Some(_) => return Err("has an item that is not one `module: name`".into()),
            };
            if let Some((module, _)) = scope.split_once('.') {
                return Err(format!(
                    "names '{scope}'; write only the module, '{module}'"
                ));
            } else if target.as_object().is_some() {
                return Err(format!("has an item under '{scope}' that is not a name"));
            } else if !target.is_none() {
                let target = python::str(&target);
                references.push(Self { scope, target });
            }
        }
        Ok(references)
    }
}

/// Finds states by the names that requisites use.
pub(crate) struct Index {
    /// By scope, and then by target.
    places: HashMap<String, HashMap<String, Vec<usize>>>,
}

impl Index {
    pub(crate) fn new(states: &[State]) -> Self {
        let mut places: HashMap<String, HashMap<String, Vec<usize>>> = HashMap::new();
        for (place, state) in states.iter().enumerate() {
            let more_names = state.argument("names").and_then(items).unwrap_or_default();
            let mut names = vec![state.id.clone(), state.name.clone()];
            names.extend(more_names.iter().map(|entry| split_name(entry).0));
            let files = [&state.sls].into_iter().chain(&state.included_from);
            let scoped = names
                .iter()
                .flat_map(|name| [("id", name), (&*state.module, name)]);
            for (scope, target) in scoped.chain(files.map(|file| ("sls", file))) {
                let targets = places.entry(scope.to_owned()).or_default();
                targets.entry(target.clone()).or_default().push(place);
            }
        }
        Self { places }
    }

    /// The places of the states that it names, in order. A glob is tried only if it is no name.
    pub(crate) fn find(&self, reference: &Reference) -> Vec<usize> {
        let Some(targets) = self.places.get(&reference.scope) else {
            return Vec::new();
        };
        let mut found = targets.get(&reference.target).cloned().unwrap_or_else(|| {
            let glob = Wildcard::new(&reference.target);
            let matches = targets.iter().filter(|(target, _)| glob.matches(target));
            matches.flat_map(|(_, places)| places.clone()).collect()
        });
        found.sort_unstable();
        found.dedup();
        found
    }
}

/// An item of `names`: the name, and the arguments that are only for it.
pub(crate) fn split_name(entry: &Data) -> (String, Vec<(Data, Data)>) {
    match Dict::of(entry).and_then(|entry| entry.entries().into_iter().next()) {
        Some((name, arguments)) => {
            let arguments = items(&arguments).unwrap_or_default();
            let pairs = arguments
                .iter()
                .filter_map(Dict::of)
                .flat_map(Dict::entries);
            (python::str(&name), pairs.collect())
        }
        None => (python::str(entry), Vec::new()),
    }
}
