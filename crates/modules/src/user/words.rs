//! The text that may go into the account files.

use std::ops::Deref;

use brine_protocol::Value;

use crate::arguments::Parameter;
use crate::signature::Reading;

/// The name of a user or a group. It can be neither an option, a path, nor a list.
#[derive(Clone, PartialEq)]
pub(crate) struct Name(String);

impl Parameter for Name {
    const EXPECTED: &'static str =
        "a name with no dash first, and with no colon, comma, slash or line break";
    const READING: Reading = Reading::Text;

    fn from_value(value: Value) -> Option<Self> {
        let Field(name) = Field::from_value(value)?;
        (!name.is_empty() && !name.starts_with('-') && !name.contains([',', '/']))
            .then_some(Self(name))
    }
}

impl Deref for Name {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl std::fmt::Display for Name {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self)
    }
}

/// Each is as a [`Name`].
#[derive(Clone, Default)]
pub(crate) struct Names(pub(crate) Vec<String>);

impl Parameter for Names {
    const EXPECTED: &'static str = "a list of names, or names separated by commas";
    const READING: Reading = Reading::Texts;

    fn from_value(value: Value) -> Option<Self> {
        let texts = Vec::<String>::from_value(value)?;
        let mut names = Vec::new();
        for name in texts.iter().flat_map(|text| text.split(',')).map(str::trim) {
            if !name.is_empty() && !names.iter().any(|known| known == name) {
                names.push(Name::from_value(name.into())?.0);
            }
        }
        Some(Self(names))
    }
}

/// One field of a line of `/etc/passwd` or `/etc/shadow`.
#[derive(Clone)]
pub(crate) struct Field(pub(crate) String);

impl Parameter for Field {
    const EXPECTED: &'static str = "text with no colon or line break";
    const READING: Reading = Reading::Text;

    fn from_value(value: Value) -> Option<Self> {
        let text = String::from_value(value)?;
        (!text.contains(|c: char| c == ':' || c.is_control())).then_some(Self(text))
    }
}

/// The text of an argument for which empty means that it is not given.
pub(crate) fn filled(field: Option<&Field>) -> Option<&str> {
    field.map(|field| &*field.0).filter(|text| !text.is_empty())
}
