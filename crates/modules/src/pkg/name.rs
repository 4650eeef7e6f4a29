//! Names and versions that a package manager can take for nothing else.

use brine_protocol::Value;

use crate::arguments::Parameter;
use crate::signature::Reading;

#[derive(Clone)]
pub(crate) struct Name(pub(crate) String);
pub(super) struct Version(pub(super) String);

/// A package to install: `name`, or `{name: version}`.
pub(super) struct Wanted(pub(super) Name, pub(super) Option<Version>);

/// A dash first would make an option, and a dash last tells apt to remove the package.
fn word(value: Value, marks: &str) -> Option<String> {
    let word = String::from_value(value)?;
    let is_safe = word.starts_with(|c: char| c.is_ascii_alphanumeric())
        && !word.ends_with('-')
        && word
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || marks.contains(c));
    is_safe.then_some(word)
}

impl Parameter for Name {
    const EXPECTED: &'static str = "a name of letters, digits and `+-._:` that starts with a letter or digit, and does not end in a dash";
    const READING: Reading = Reading::Text;

    fn from_value(value: Value) -> Option<Self> {
        word(value, "+-._:").map(Self)
    }
}

impl Parameter for Version {
    const EXPECTED: &'static str =
        "a version such as 1.2-3; one such as 1.10 needs a second pair of quotes";
    const READING: Reading = Reading::Text;

    /// A version must not be a float: `1.10` would arrive as the number 1.1, which is another
    /// version.
    fn from_value(value: Value) -> Option<Self> {
        (!value.is_f64()).then(|| word(value, "+-._:~^*").map(Self))?
    }
}

impl Parameter for Wanted {
    const EXPECTED: &'static str = "a list of package names, each alone or as {name: 'version'}";
    const READING: Reading = Reading::Texts;

    fn from_value(value: Value) -> Option<Self> {
        let (name, version) = match value {
            Value::Object(pair) if pair.len() == 1 => pair
                .into_iter()
                .next()
                .map(|(name, version)| (name.into(), version))?,
            name => (name, Value::Null),
        };
        Some(Self(Name::from_value(name)?, Option::from_value(version)?))
    }
}

/// Names with commas between them.
#[derive(Default)]
pub(super) struct Names(pub(super) Vec<Name>);

impl Parameter for Names {
    const EXPECTED: &'static str = Name::EXPECTED;
    const READING: Reading = Reading::Text;

    fn from_value(value: Value) -> Option<Self> {
        let text = String::from_value(value)?;
        let names = text
            .split(',')
            .map(|name| Name::from_value(name.trim().into()));
        names.collect::<Option<_>>().map(Self)
    }

    fn absent() -> Option<Self> {
        Some(Self::default())
    }
}
