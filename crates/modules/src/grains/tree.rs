//! Keys that reach into a grain's mappings and lists.

use brine_protocol::{Map, Value};

use super::Grains;
use crate::reply::{Answer, invalid};
use crate::text::plain;

const MAX_DEPTH: usize = 32;
const USE_FORCE: &str = "Use 'force=True' to overwrite.";

pub(super) struct Key<'a> {
    text: &'a str,
    /// Never empty.
    steps: Vec<&'a str>,
}

impl<'a> Key<'a> {
    pub(super) fn new(text: &'a str, delimiter: &str) -> Answer<Self> {
        let steps: Vec<_> = text.split(delimiter).take(MAX_DEPTH + 1).collect();
        if delimiter.is_empty() || steps.len() > MAX_DEPTH {
            return Err(invalid(format!(
                "a key needs a delimiter, and has at most {MAX_DEPTH} parts"
            )));
        }
        Ok(Self { text, steps })
    }

    pub(super) fn get<'g>(&self, grains: &'g Grains) -> Option<&'g Value> {
        let grain = grains.get(self.steps[0])?;
        self.steps[1..]
            .iter()
            .try_fold(grain, |value, step| match value {
                Value::Array(items) => items
                    .iter()
                    .find_map(|item| item.get(step))
                    .or_else(|| items.get(index(items, step)?)),
                other => other.get(step),
            })
    }

    /// As [`Key::replace`], but a list or a mapping on either side takes `force`.
    pub(super) fn set(
        &self,
        grains: &Grains,
        new: Option<Value>,
        force: bool,
    ) -> Result<Grains, String> {
        let is_nested = |value: &Value| value.is_array() || value.is_object();
        let key = self.text;
        match self.get(grains).filter(|old| !force && !old.is_null()) {
            Some(old) if is_nested(old) => Err(format!(
                "The key '{key}' exists but is a dict or a list. {USE_FORCE}"
            )),
            Some(_) if new.as_ref().is_some_and(is_nested) => Err(format!(
                "The key '{key}' exists and the given value is a dict or a list. {USE_FORCE}"
            )),
            _ => self.replace(grains, new, force),
        }
    }

    /// The whole grain, under its name, with `new` at this key. `None` removes what is there.
    pub(super) fn replace(
        &self,
        grains: &Grains,
        new: Option<Value>,
        force: bool,
    ) -> Result<Grains, String> {
        let name = self.steps[0];
        let grain = graft(
            name,
            grains.get(name).cloned(),
            &self.steps[1..],
            new,
            force,
        )?;
        Ok(Map::from_iter([(
            name.to_owned(),
            grain.unwrap_or_default(),
        )]))
    }
}

/// Reads an index into a list. A negative one counts from the end.
fn index(items: &[Value], step: &str) -> Option<usize> {
    let number: isize = step.parse().ok()?;
    let start = if number < 0 { items.len() } else { 0 };
    start
        .checked_add_signed(number)
        .filter(|index| *index < items.len())
}

fn graft(
    name: &str,
    old: Option<Value>,
    steps: &[&str],
    new: Option<Value>,
    force: bool,
) -> Result<Option<Value>, String> {
    let Some((&step, deeper)) = steps.split_first() else {
        return Ok(new);
    };
    let mut mapping = match old {
        Some(Value::Object(mapping)) => mapping,
        Some(Value::Array(mut items)) => {
            let named = items
                .iter()
                .position(|item| item == step || item.get(step).is_some());
            let (position, steps) = match (named, index(&items, step)) {
                (None, Some(position)) => (position, deeper),
                (named, _) => (named.unwrap_or(items.len()), steps),
            };
            let old = (position < items.len()).then(|| items.remove(position));
            items.splice(position..position, graft(name, old, steps, new, force)?);
            return Ok(Some(items.into()));
        }
        old if new.is_none() => return Ok(old),
        Some(old) if !old.is_null() && old != step && !force => {
            return Err(format!(
                "The key '{name}' value is '{}', which is different from the provided key '{step}'. {USE_FORCE}",
                plain(&old)
            ));
        }
        _ => Map::new(),
    };
    match graft(step, mapping.get(step).cloned(), deeper, new, force)? {
        Some(value) => mapping.insert(step.to_owned(), value),
        None => mapping.shift_remove(step),
    };
    Ok(Some(mapping.into()))
}
