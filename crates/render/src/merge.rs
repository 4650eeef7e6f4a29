//! Looks into nested data and merges it, by Salt's rules.

use std::str::FromStr;

use brine_pattern::Wildcard;

use crate::{Data, Dict, Error, List, copy, dict, items, list, python, yaml};

/// How two mappings become one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Strategy {
    /// Mappings merge at every depth.
    #[default]
    Recurse,
    /// Each value of the second replaces the whole value of the first.
    Overwrite,
    /// A key that both have gets a list of the two values.
    List,
}

impl FromStr for Strategy {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        match name {
            "smart" | "recurse" | "none" => Ok(Self::Recurse),
            "overwrite" => Ok(Self::Overwrite),
            "list" => Ok(Self::List),
            _ => Err(Error::new("expected smart, recurse, overwrite or list")),
        }
    }
}

impl Strategy {
    /// A new mapping. It shares nothing with `first`.
    pub fn merge(self, first: &Data, second: &Data, joins_lists: bool) -> Result<Data, Error> {
        let merged = copy(first);
        let (target, source) = (mapping(&merged)?, mapping(second)?);
        if self == Self::Recurse {
            return update(&merged, second, joins_lists).map(|()| merged.clone());
        }
        for (key, value) in source.entries() {
            let value = match (self, target.get(&key)) {
                (Self::List, Some(old)) => list([old, value]),
                (Self::List, None) => continue,
                _ => value,
            };
            target.insert(key, value).map_err(Error::new)?;
        }
        Ok(merged)
    }
}

fn mapping(value: &Data) -> Result<&Dict, Error> {
    let kind = value.kind();
    Dict::of(value).ok_or_else(|| Error::new(format_args!("only mappings merge, not {kind}")))
}

/// Merges `source` into `target` at every depth. The two share values afterwards.
pub fn update(target: &Data, source: &Data, joins_lists: bool) -> Result<(), Error> {
    let target = mapping(target)?;
    for (key, new) in mapping(source)?.entries() {
        let old = target.get(&key).unwrap_or_default();
        let merged = match (List::of(&old), List::of(&new)) {
            _ if Dict::of(&old).and(Dict::of(&new)).is_some() => {
                update(&old, &new, joins_lists)?;
                continue;
            }
            (Some(old), Some(new)) if joins_lists => join(&old.items(), new.items()),
            _ => new,
        };
        target.insert(key, merged).map_err(Error::new)?;
    }
    Ok(())
}

/// The first list, and then what only the second has.
pub fn join(first: &[Data], second: Vec<Data>) -> Data {
    let more = second.into_iter().filter(|item| !first.contains(item));
    list(first.iter().map(copy).chain(more))
}

/// Follows a key such as `app:hosts:0`. A step into a list is a place, or a key of one of its items.
pub fn traverse(data: &Data, key: &str, delimiter: &str) -> Option<Data> {
    let mut steps = key.split(delimiter);
    steps.try_fold(data.clone(), |value, step| {
        let in_mapping = |value: &Data| {
            let mapping = Dict::of(value)?;
            let typed = || mapping.get(yaml::read_word(step)?);
            mapping.get(step).or_else(typed)
        };
        match items(&value) {
            Some(items) => items.iter().find_map(in_mapping).or_else(|| {
                let item = value.get_item(&step.parse::<i64>().ok()?.into()).ok()?;
                (!item.is_undefined()).then_some(item)
            }),
            None => in_mapping(&value),
        }
    })
}

/// Picks the entry of `table` whose key, as a glob, matches `wanted` or one of its items.
///
/// The entry is laid over that of `base`, and `overlay` over both.
pub fn filter_by(
    table: &Data,
    wanted: Option<Data>,
    overlay: &Data,
    default: &Data,
    base: &Data,
) -> Result<Data, Error> {
    let table = Dict::of(table).ok_or_else(|| Error::new("lookup_dict must be a mapping"))?;
    let wanted = wanted.map_or_else(Vec::new, |one| items(&one).unwrap_or_else(|| vec![one]));
    let entries = table.entries();
    let entry_for = |wanted: &Data| {
        let wanted = python::str(wanted);
        let matches = |(key, _): &&(Data, Data)| Wildcard::new(&python::str(key)).matches(&wanted);
        let (_, entry) = entries.iter().find(matches)?;
        (!entry.is_none()).then(|| entry.clone())
    };
    let found = wanted.iter().find_map(entry_for);
    let found = found.or_else(|| table.get(default).filter(|entry| !entry.is_none()));
    let found = match (found, table.get(base).filter(|_| base.is_true())) {
        (Some(found), Some(base)) if Dict::of(&base).is_some() => {
            Some(Strategy::Recurse.merge(&base, &found, false)?)
        }
        (found, base) => found.or(base).filter(|entry| !entry.is_none()),
    };
    match found {
        _ if !overlay.is_true() => Ok(found.into()),
        None => mapping(overlay).map(|_| overlay.clone()),
        Some(found) => update(&found, &copy(overlay), false).map(|()| found),
    }
}

/// `value` under a key such as `a:b`, in mappings that are made for it.
pub fn nest(key: &str, value: Data) -> Data {
    let steps = key.rsplit(':');
    steps.fold(value, |inner, step| dict([(step, inner)]))
}
