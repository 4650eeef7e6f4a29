//! The `env` argument of a command.

use brine_protocol::{Map, Value};

use crate::arguments::{Given, Parameter};
use crate::signature::Reading;
use crate::text::plain;

/// Variables to add to a command's environment.
pub(super) struct Variables(pub(super) Vec<(String, String)>);

impl Variables {
    fn read(value: Value, spell: fn(Value) -> Option<String>) -> Option<Self> {
        let mappings = match value.as_str() {
            Some("") => Vec::new(),
            _ => Vec::<Map<String, Value>>::from_value(value)?,
        };
        let variable = |(name, value): (String, Value)| {
            let text = if value.is_null() {
                String::new()
            } else {
                spell(value)?
            };
            (!name.is_empty() && !name.contains('=')).then_some((name, text))
        };
        let variables = mappings.into_iter().flatten().map(variable);
        variables.collect::<Option<_>>().map(Self)
    }
}

impl Parameter for Variables {
    const EXPECTED: &'static str =
        "a mapping of names to text, such as '{NAME: value}', or a list of them";
    const READING: Reading = Reading::Texts;

    fn from_value(value: Value) -> Option<Self> {
        Self::read(value, String::from_value)
    }

    /// A boolean of a state or a template is `True`, as in Salt. In a job it is the typed word `true`.
    fn from_given(given: &Given<'_>) -> Option<Self> {
        match given {
            Given::Live(_) => Self::read(given.to_json(), |value| match value {
                Value::Bool(_) => Some(plain(&value).into_owned()),
                value => String::from_value(value),
            }),
            _ => Self::from_value(given.to_json()),
        }
    }

    fn absent() -> Option<Self> {
        Some(Self(Vec::new()))
    }
}
