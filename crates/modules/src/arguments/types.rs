//! The types that parameters of any module have.

use std::path::PathBuf;
use std::time::Duration;
use std::{env, fmt};

use brine_pattern::{Flags, Regexp};
use brine_protocol::{Map, Value};
use brine_render::Data;
use glob::Pattern;
use nix::unistd::User;

use super::Given;
use crate::signature::Reading;

/// A type that a parameter can have.
pub(crate) trait Parameter: Sized {
    /// Completes "the argument must be".
    const EXPECTED: &'static str;
    /// Stands for its value in a line of usage.
    const PLACEHOLDER: &'static str = "...";
    const READING: Reading = Reading::Yaml;

    fn from_value(value: Value) -> Option<Self>;

    fn from_given(given: &Given<'_>) -> Option<Self> {
        Self::from_value(given.to_json())
    }

    /// Its value when it is left out, if it may be.
    fn absent() -> Option<Self> {
        None
    }
}

impl<T: Parameter> Parameter for Option<T> {
    const EXPECTED: &'static str = T::EXPECTED;
    const READING: Reading = T::READING;

    fn from_value(value: Value) -> Option<Self> {
        match value {
            Value::Null => Some(None),
            value => T::from_value(value).map(Some),
        }
    }

    fn from_given(given: &Given<'_>) -> Option<Self> {
        match given.is_null() {
            true => Some(None),
            false => T::from_given(given).map(Some),
        }
    }

    fn absent() -> Option<Self> {
        Some(None)
    }
}

/// One value is a list of one.
impl<T: Parameter> Parameter for Vec<T> {
    const EXPECTED: &'static str = T::EXPECTED;
    const READING: Reading = match T::READING {
        Reading::Yaml => Reading::Yaml,
        _ => Reading::Texts,
    };

    fn from_value(value: Value) -> Option<Self> {
        match value {
            Value::Array(items) => items.into_iter().map(T::from_value).collect(),
            value => Some(vec![T::from_value(value)?]),
        }
    }

    fn absent() -> Option<Self> {
        Some(Self::new())
    }
}

impl Parameter for Value {
    const EXPECTED: &'static str = "a value";

    fn from_value(value: Value) -> Option<Self> {
        Some(value)
    }
}

/// From a template or a state, it is the very value that the caller has, not a copy.
impl Parameter for Data {
    const EXPECTED: &'static str = "a value";

    fn from_value(value: Value) -> Option<Self> {
        Some(brine_render::from_json(&value))
    }

    fn from_given(given: &Given<'_>) -> Option<Self> {
        Some(given.to_data())
    }
}

impl Parameter for Map<String, Value> {
    const EXPECTED: &'static str = "a mapping, such as '{name: value}'";

    fn from_value(value: Value) -> Option<Self> {
        match value {
            Value::Object(mapping) => Some(mapping),
            _ => None,
        }
    }
}

impl Parameter for String {
    const EXPECTED: &'static str = "text; put it in a second pair of quotes if it looks like YAML";
    const READING: Reading = Reading::Text;

    /// The commands of 0.1.0 type every argument, so their `cmd.run true` arrives as a boolean.
    fn from_value(value: Value) -> Option<Self> {
        match value {
            Value::String(text) => Some(text),
            Value::Bool(_) | Value::Number(_) => Some(value.to_string()),
            Value::Null | Value::Array(_) | Value::Object(_) => None,
        }
    }
}

impl Parameter for bool {
    const EXPECTED: &'static str = "True or False";
    const PLACEHOLDER: &'static str = "False";

    fn from_value(value: Value) -> Option<Self> {
        match String::from_value(value)?.to_ascii_lowercase().as_str() {
            "true" | "yes" | "on" | "1" => Some(true),
            "false" | "no" | "off" | "0" => Some(false),
            _ => None,
        }
    }

    fn absent() -> Option<Self> {
        Some(false)
    }
}

impl Parameter for i32 {
    const EXPECTED: &'static str = "a whole number";

    fn from_value(value: Value) -> Option<Self> {
        String::from_value(value)?.parse().ok()
    }
}

impl Parameter for i64 {
    const EXPECTED: &'static str = "a whole number";

    fn from_value(value: Value) -> Option<Self> {
        String::from_value(value)?.parse().ok()
    }
}

impl Parameter for u32 {
    const EXPECTED: &'static str = "a whole number that is not negative";

    fn from_value(value: Value) -> Option<Self> {
        String::from_value(value)?.parse().ok()
    }
}

impl Parameter for u64 {
    const EXPECTED: &'static str = "a whole number that is not negative";

    fn from_value(value: Value) -> Option<Self> {
        String::from_value(value)?.parse().ok()
    }
}

impl Parameter for Duration {
    const EXPECTED: &'static str = "a number of seconds";

    fn from_value(value: Value) -> Option<Self> {
        Self::try_from_secs_f64(String::from_value(value)?.parse().ok()?).ok()
    }
}

impl Parameter for Pattern {
    const EXPECTED: &'static str = "a name or a glob";
    const READING: Reading = Reading::Text;

    fn from_value(value: Value) -> Option<Self> {
        Self::new(&String::from_value(value)?).ok()
    }
}

impl Parameter for Regexp {
    const EXPECTED: &'static str = "a regular expression, written as for Python";
    const READING: Reading = Reading::Text;

    fn from_value(value: Value) -> Option<Self> {
        Self::new(&String::from_value(value)?, Flags::default()).ok()
    }
}

impl Parameter for PathBuf {
    const EXPECTED: &'static str = "a path";
    const READING: Reading = Reading::Text;

    /// `~` and `~user` at its start stand for a home.
    fn from_value(value: Value) -> Option<Self> {
        let path = String::from_value(value)?;
        let expanded = path.strip_prefix('~').and_then(|path| {
            let (user, rest) = path.split_at(path.find('/').unwrap_or(path.len()));
            let mut home = match user {
                "" => env::home_dir()?.into_os_string(),
                user => User::from_name(user).ok()??.dir.into_os_string(),
            };
            home.push(rest);
            Some(home.into())
        });
        Some(expanded.unwrap_or_else(|| path.into()))
    }
}

/// Permission bits. Its digits are octal even when they arrive as a number, as `0640` does.
#[derive(Clone, Copy)]
pub(crate) struct Mode(pub(crate) u32);

impl Parameter for Mode {
    const EXPECTED: &'static str = "an octal mode, such as 0644";

    fn from_value(value: Value) -> Option<Self> {
        let text = String::from_value(value)?;
        let bits = u32::from_str_radix(text.trim_start_matches("0o"), 8).ok()?;
        (bits <= 0o7777).then_some(Self(bits))
    }
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:04o}", self.0 & 0o7777)
    }
}
