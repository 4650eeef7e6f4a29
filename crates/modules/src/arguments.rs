//! Binds a call's arguments to a function's parameters, by position or by name.

use std::slice;
use std::time::Duration;

use brine_protocol::{Call, Map, Value};

#[derive(Debug, thiserror::Error)]
pub(crate) enum ArgumentError {
    #[error("missing the argument '{0}'")]
    Missing(&'static str),
    #[error("got multiple values for the argument '{0}'")]
    Twice(&'static str),
    #[error("got {0} more positional argument(s) than it takes; is a pair of quotes missing?")]
    TooMany(usize),
    #[error("'{name}' must be {expected}")]
    Type {
        name: &'static str,
        expected: &'static str,
    },
    #[error("The following keyword arguments are not valid: {}", .0.join(", "))]
    Unknown(Vec<String>),
}

/// The arguments that no parameter has taken yet. Parameters ask in their positional order.
pub(crate) struct Arguments<'a> {
    positional: slice::Iter<'a, Value>,
    named: &'a Map<String, Value>,
    taken: Vec<&'static str>,
}

impl<'a> Arguments<'a> {
    pub(crate) fn new(call: &'a Call) -> Self {
        Self {
            positional: call.args.iter(),
            named: &call.kwargs,
            taken: Vec::new(),
        }
    }

    pub(crate) fn required<T: Parameter>(
        &mut self,
        name: &'static str,
    ) -> Result<T, ArgumentError> {
        convert(name, self.next(name)?.ok_or(ArgumentError::Missing(name))?)
    }

    /// Null, which is `None` on the command line, is the same as leaving it out.
    pub(crate) fn optional<T: Parameter>(
        &mut self,
        name: &'static str,
    ) -> Result<Option<T>, ArgumentError> {
        convert_unless_null(name, self.next(name)?)
    }

    /// An optional parameter that has no position.
    pub(crate) fn keyword<T: Parameter>(
        &mut self,
        name: &'static str,
    ) -> Result<Option<T>, ArgumentError> {
        convert_unless_null(name, self.by_name(name))
    }

    /// Refuses whatever is left.
    pub(crate) fn finish(self) -> Result<(), ArgumentError> {
        let unknown: Vec<_> = self
            .named
            .iter()
            .filter(|(name, _)| !self.taken.contains(&name.as_str()))
            .map(|(name, value)| match value {
                Value::String(text) => format!("{name}={text}"),
                other => format!("{name}={other}"),
            })
            .collect();
        match self.positional.len() {
            _ if !unknown.is_empty() => Err(ArgumentError::Unknown(unknown)),
            0 => Ok(()),
            extra => Err(ArgumentError::TooMany(extra)),
        }
    }

    fn next(&mut self, name: &'static str) -> Result<Option<&'a Value>, ArgumentError> {
        match (self.positional.next(), self.by_name(name)) {
            (Some(_), Some(_)) => Err(ArgumentError::Twice(name)),
            (by_position, by_name) => Ok(by_position.or(by_name)),
        }
    }

    fn by_name(&mut self, name: &'static str) -> Option<&'a Value> {
        self.taken.push(name);
        self.named.get(name)
    }
}

fn convert<T: Parameter>(name: &'static str, value: &Value) -> Result<T, ArgumentError> {
    let expected = T::EXPECTED;
    T::from_value(value).ok_or(ArgumentError::Type { name, expected })
}

fn convert_unless_null<T: Parameter>(
    name: &'static str,
    value: Option<&Value>,
) -> Result<Option<T>, ArgumentError> {
    value
        .filter(|value| !value.is_null())
        .map(|value| convert(name, value))
        .transpose()
}

/// A type that a parameter can have.
pub(crate) trait Parameter: Sized {
    /// Completes "the argument must be".
    const EXPECTED: &'static str;

    fn from_value(value: &Value) -> Option<Self>;
}

impl Parameter for Value {
    const EXPECTED: &'static str = "a value";

    fn from_value(value: &Value) -> Option<Self> {
        Some(value.clone())
    }
}

impl Parameter for String {
    const EXPECTED: &'static str = "text; put it in a second pair of quotes if it looks like YAML";

    /// The command line types its arguments, so `cmd.run true` arrives as a boolean.
    fn from_value(value: &Value) -> Option<Self> {
        match value {
            Value::String(text) => Some(text.clone()),
            Value::Bool(_) | Value::Number(_) => Some(value.to_string()),
            Value::Null | Value::Array(_) | Value::Object(_) => None,
        }
    }
}

impl Parameter for bool {
    const EXPECTED: &'static str = "True or False";

    fn from_value(value: &Value) -> Option<Self> {
        match String::from_value(value)?.to_ascii_lowercase().as_str() {
            "true" | "yes" | "on" | "1" => Some(true),
            "false" | "no" | "off" | "0" => Some(false),
            _ => None,
        }
    }
}

impl Parameter for Duration {
    const EXPECTED: &'static str = "a number of seconds";

    fn from_value(value: &Value) -> Option<Self> {
        Self::try_from_secs_f64(String::from_value(value)?.parse().ok()?).ok()
    }
}
