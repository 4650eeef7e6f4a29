//! Reads top files: which states or pillar a minion gets.

use brine_render::{Data, Dict, items, python};
use indexmap::IndexMap;

use crate::tree::{self, MAX_INCLUDE_DEPTH};
use crate::{Faults, Tree};

/// The names or globs of each environment, in order.
pub type Matches = IndexMap<String, Vec<String>>;

#[derive(Clone, Copy)]
pub struct Options<'a> {
    /// The top file's path in each environment.
    pub file: &'a str,
    /// Only this environment counts.
    pub environment: Option<&'a str>,
    /// Whether each environment's top file speaks only for itself, and `base`'s for no other.
    pub keeps_apart: bool,
}

/// One target of a top file, with what stands under it.
pub(crate) struct Entry {
    pub(crate) environment: String,
    target: String,
    kind: String,
    pub(crate) names: Vec<String>,
    /// Names from other environments, each with its environment.
    foreign: Vec<(String, String)>,
    pub(crate) order: i64,
    pub(crate) ignores_missing: bool,
}

impl Entry {
    pub(crate) fn is_for(&self, tree: &dyn Tree) -> bool {
        tree.is_targeted(&self.kind, &self.target)
    }
}

/// The states of the minion. The top file of `base` may speak for any environment. Another counts
/// only for its own, and only if `base` says nothing of that.
pub fn states(tree: &dyn Tree, options: Options<'_>) -> Result<Matches, Faults> {
    let mut tops = read_all(tree, options)?;
    tops.sort_by_key(|(source, _)| source != "base");
    let mut entries: Vec<Entry> = Vec::new();
    for (source, mut own) in tops {
        let may_speak_for = |environment: &String| {
            (*environment == source || (source == "base" && !options.keeps_apart))
                && !entries
                    .iter()
                    .any(|entry| entry.environment == *environment)
        };
        own.retain(|entry| may_speak_for(&entry.environment));
        entries.append(&mut own);
    }
    let mut matches = Matches::new();
    for entry in entries.into_iter().filter(|entry| entry.is_for(tree)) {
        let names = matches.entry(entry.environment).or_default();
        names.extend(entry.names);
        for (environment, name) in entry.foreign {
            matches.entry(environment).or_default().push(name);
        }
    }
    Ok(matches)
}

/// The entries of each environment's top file.
pub(crate) fn read_all(
    tree: &dyn Tree,
    options: Options<'_>,
) -> Result<Vec<(String, Vec<Entry>)>, Faults> {
    let only = options.environment.map(|only| vec![only.to_owned()]);
    let mut tops = Vec::new();
    for source in only.unwrap_or_else(|| tree.environments()) {
        let mut entries = Vec::new();
        if let Some(data) = tree.render(&source, options.file, tree::path_variables(options.file)) {
            let data = data.map_err(|error| error.to_string());
            data.and_then(|data| read(tree, &source, &data, &mut Vec::new(), &mut entries))
                .map_err(|cause| vec![format!("The top file of '{source}' is faulty: {cause}")])?;
        }
        entries.retain(|entry| {
            options
                .environment
                .is_none_or(|only| only == entry.environment)
        });
        tops.push((source, entries));
    }
    Ok(tops)
}

fn read(
    tree: &dyn Tree,
    source: &str,
    top: &Data,
    included: &mut Vec<String>,
    entries: &mut Vec<Entry>,
) -> Result<(), String> {
    let top = Dict::of(top).ok_or("it must be a mapping of environments")?;
    let includes = top.remove("include").as_ref().and_then(items);
    for (environment, targets) in top.entries() {
        let environment = python::str(&environment);
        let targets = match Dict::of(&targets) {
            None if targets.is_none() => continue,
            targets => targets.ok_or(format!("'{environment}' must be a mapping of targets"))?,
        };
        for (target, body) in targets.entries() {
            entries.push(entry(&environment, python::str(&target), &body)?);
        }
    }
    for glob in includes.iter().flatten() {
        for name in tree::expand(tree, source, &python::str(glob)) {
            if included.contains(&name) {
                continue;
            } else if included.len() >= MAX_INCLUDE_DEPTH {
                return Err(format!("it includes over {MAX_INCLUDE_DEPTH} files"));
            }
            let rendered = tree::render(tree, source, &name, &[]);
            let rendered = rendered.ok_or(format!("it includes '{name}', which is not there"))?;
            included.push(name);
            let data = rendered.data.map_err(|error| error.to_string())?;
            read(tree, source, &data, included, entries)?;
        }
    }
    Ok(())
}

fn entry(environment: &str, target: String, body: &Data) -> Result<Entry, String> {
    let items = match items(body) {
        Some(items) => items,
        None if body.is_none() => Vec::new(),
        None if body.as_str().is_some() => vec![body.clone()],
        None => return Err(format!("the target '{target}' must have a list of names")),
    };
    let mut entry = Entry {
        environment: environment.to_owned(),
        target,
        kind: "compound".to_owned(),
        names: Vec::new(),
        foreign: Vec::new(),
        order: 0,
        ignores_missing: false,
    };
    for item in items {
        let Some(settings) = Dict::of(&item) else {
            entry.names.extend(item.as_str().map(str::to_owned));
            continue;
        };
        for (name, value) in settings.entries() {
            match &*python::str(&name) {
                "match" => entry.kind = python::str(&value),
                "order" => entry.order = python::str(&value).parse().unwrap_or(0),
                "ignore_missing" => entry.ignores_missing = value.is_true(),
                other => entry.foreign.push((other.to_owned(), python::str(&value))),
            }
        }
    }
    Ok(entry)
}
