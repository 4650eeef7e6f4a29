//! Targets of the form `NAME:PATTERN`.

use brine_protocol::{FleetPath, Map, Value};

use super::TargetError;
use super::pattern::Pattern;

const MAX_PARTS: usize = 32;

/// `a:b:c` can mean that `a.b` matches `c`, or that `a` matches `b:c`. Either will do.
#[derive(Debug)]
pub(super) struct GrainTest {
    readings: Vec<(Vec<String>, Pattern)>,
}

/// The grains that the master knows better than the minion. `branch` holds every branch on the
/// way, so that `branch:eu` is all of that subtree.
pub(super) fn built_in(path: &FleetPath) -> Map<String, Value> {
    let branches = path
        .as_str()
        .match_indices('/')
        .map(|(end, _)| &path.as_str()[..end]);
    Map::from_iter([
        ("id".into(), path.name().into()),
        ("branch".into(), branches.collect()),
    ])
}

impl GrainTest {
    pub(super) fn new(
        text: &str,
        delimiter: &str,
        pattern: impl Fn(&str) -> Result<Pattern, TargetError>,
    ) -> Result<Self, TargetError> {
        let (mut readings, mut first_error) = (Vec::new(), None);
        for (at, _) in text
            .match_indices(delimiter)
            .filter(|_| !delimiter.is_empty())
            .take(MAX_PARTS)
        {
            let (name, rest) = text.split_at(at + delimiter.len());
            match pattern(rest) {
                Ok(pattern) => readings.push((
                    text[..at].split(delimiter).map(str::to_owned).collect(),
                    pattern,
                )),
                Err(error) => {
                    first_error = first_error.or(Some(error.within(text, name.chars().count())))
                }
            }
        }
        if readings.is_empty() {
            let no_value = || {
                TargetError::new(
                    text,
                    text.chars().count(),
                    format!("expected GRAIN{delimiter}VALUE"),
                )
            };
            return Err(first_error.unwrap_or_else(no_value));
        }
        Ok(Self { readings })
    }

    /// The grains that it looks into. `*` stands for all.
    pub(super) fn names(&self) -> impl Iterator<Item = &str> {
        self.readings.iter().map(|(name, _)| name[0].as_str())
    }

    pub(super) fn is_built_in(&self) -> bool {
        self.readings
            .iter()
            .all(|(name, _)| matches!(name[0].as_str(), "id" | "branch"))
    }

    /// Whether it matches all minions of a branch or none, if the branch's path alone settles that.
    pub(super) fn holds_in(&self, branch: &FleetPath) -> Option<bool> {
        match &self.readings[..] {
            [(name, _)] if name != &["branch"] => None,
            [_] if self.holds(&built_in(branch)) => Some(true),
            [(_, pattern)] => (!pattern.may_start_with(branch.as_str())).then_some(false),
            _ => None,
        }
    }

    pub(super) fn holds(&self, grains: &Map<String, Value>) -> bool {
        self.readings
            .iter()
            .any(|(name, pattern)| in_map(grains, name, pattern))
    }
}

fn in_map(map: &Map<String, Value>, name: &[String], pattern: &Pattern) -> bool {
    match name {
        [] => map.keys().any(|key| pattern.matches(key)),
        [first, rest @ ..] if first == "*" => {
            map.values().any(|value| in_value(value, rest, pattern))
        }
        [first, rest @ ..] => map
            .get(first)
            .is_some_and(|value| in_value(value, rest, pattern)),
    }
}

fn in_value(value: &Value, name: &[String], pattern: &Pattern) -> bool {
    match (value, name) {
        (Value::Object(map), _) => in_map(map, name, pattern),
        (Value::Array(items), _) => {
            let indexed = name
                .split_first()
                .and_then(|(index, rest)| Some((items.get(index.parse::<usize>().ok()?)?, rest)));
            indexed.is_some_and(|(item, rest)| in_value(item, rest, pattern))
                || items.iter().any(|item| in_value(item, name, pattern))
        }
        (_, [_, ..]) => false,
        (Value::String(text), []) => pattern.matches(text),
        (Value::Null, []) => pattern.matches("None"),
        (other, []) => pattern.matches(&other.to_string()),
    }
}
