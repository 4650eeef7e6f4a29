//! What a built-in function takes, for those who make its call from typed words.
//!
//! A call carries only values. So the command decides that `yes` is text for `file.replace`, and a
//! master's grants and a minion of any release then see the same text.

use crate::arguments::{Described, Source};
use crate::catalog;

/// How a typed word becomes a parameter's value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reading {
    Yaml,
    /// As it was typed.
    Text,
    /// As it was typed, unless it is `None`.
    OptionalText,
    /// As it was typed, unless it is `None` or a boolean.
    TextOrSwitch,
    /// As it was typed, unless it is `None`. In a list or a mapping, each value is as it was typed.
    Texts,
}

/// The parameters of a function. One that is not built in reads every argument as YAML.
pub struct Signature(Vec<Described>);

impl Signature {
    pub fn of(function: &str) -> Self {
        Self(
            catalog::FUNCTIONS
                .find(function)
                .map_or_else(Vec::new, |function| (function.describe)()),
        )
    }

    pub fn positional(&self, index: usize) -> Reading {
        let with_source = |source| self.0.iter().filter(move |one| one.source == source);
        let rest = with_source(Source::OtherPositions).next();
        match (with_source(Source::PositionOrName).nth(index), rest) {
            (Some(parameter), _) => parameter.reading,
            // Each further word is one item of that list.
            (None, Some(rest)) if rest.reading == Reading::Texts => Reading::Text,
            (None, _) => Reading::Yaml,
        }
    }

    pub fn named(&self, name: &str) -> Reading {
        let parameter = self.0.iter().find(|parameter| parameter.name == name);
        parameter.map_or(Reading::Yaml, |parameter| parameter.reading)
    }
}
