//! Regular expressions as Python's `re` writes them, on any bytes. Nothing here does I/O.
//!
//! A pattern is translated for fancy-regex, which reads much of the same text differently: there
//! `\<` is the start of a word, and `[a&&b]` an intersection.

mod characters;
mod escape;
mod flags;
mod replacement;
#[cfg(test)]
mod tests;
mod translate;
mod wildcard;

use fancy_regex::{Captures, CompileError, Regex, RegexBuilder, RegexInput};

pub use crate::flags::Flags;
pub use crate::replacement::Replacement;
use crate::translate::Groups;
pub use crate::wildcard::{Wildcard, escape};

/// The steps of backtracking that the search for one match may take. Only a pattern with a
/// look-around, a back-reference or the like takes any.
const MAX_BACKTRACKING: usize = 100_000_000;

const MAX_RESULT_BYTES: usize = 1 << 30;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("this is no valid regular expression: {0}")]
    Invalid(String),
    #[error("the pattern has no group {0}")]
    NoGroup(String),
    #[error("the pattern needs too much backtracking on this text; write a simpler one")]
    TooHard,
    #[error("the result would be over {} MiB", MAX_RESULT_BYTES >> 20)]
    TooLarge,
}

impl Error {
    fn invalid(cause: impl Into<String>) -> Self {
        Self::Invalid(cause.into())
    }
}

impl From<fancy_regex::Error> for Error {
    fn from(error: fancy_regex::Error) -> Self {
        match error {
            // The position is one in the translated pattern, which the user has not seen.
            fancy_regex::Error::ParseError(_, cause) => Self::Invalid(cause.to_string()),
            fancy_regex::Error::RuntimeError(_) => Self::TooHard,
            other => Self::Invalid(other.to_string()),
        }
    }
}

pub struct Found {
    pub is_at_start: bool,
    /// The whole match, and then each group.
    pub groups: Vec<Option<String>>,
}

#[derive(Debug)]
pub struct Regexp {
    regex: Regex,
    groups: Groups,
}

impl Regexp {
    pub fn new(pattern: &str, flags: Flags) -> Result<Self, Error> {
        let (translated, groups) = translate::translate(pattern, flags)?;
        let regex = builder(&translated).build()?;
        Ok(Self { regex, groups })
    }

    /// As Python's `search`.
    pub fn is_found(&self, bytes: &[u8]) -> Result<bool, Error> {
        Ok(self.regex.is_match(&*characters::decode(bytes))?)
    }

    /// As Python's `match`.
    pub fn matches_start(&self, bytes: &[u8]) -> Result<bool, Error> {
        let text = characters::decode(bytes);
        Ok(self
            .regex
            .find(&*text)?
            .is_some_and(|first| first.start() == 0))
    }

    /// The first match, if there is one.
    pub fn find(&self, text: &str) -> Result<Option<Found>, Error> {
        let text = characters::decode(text.as_bytes());
        let group = |group: Option<fancy_regex::Match<'_>>| {
            let mut bytes = Vec::new();
            characters::encode(group?.as_str(), &mut bytes);
            String::from_utf8(bytes).ok()
        };
        Ok(self.regex.captures(&*text)?.map(|found| Found {
            is_at_start: found.get(0).is_some_and(|whole| whole.start() == 0),
            groups: found.iter().map(group).collect(),
        }))
    }

    /// Reads a replacement that may name this pattern's groups.
    pub fn replacement(&self, template: &str) -> Result<Replacement, Error> {
        Replacement::parse(template, &self.groups)
    }

    /// As Python's `sub`: replaces the first `count` matches, or all for 0.
    pub fn replace(&self, bytes: &[u8], with: &Replacement, count: u64) -> Result<Vec<u8>, Error> {
        let text = characters::decode(bytes);
        let not_empty = self.without_empty_matches()?;
        let mut result = Vec::new();
        let (mut end, mut was_empty, mut replaced) = (0, false, 0);
        while count == 0 || replaced < count {
            let found = match was_empty {
                true => self.after_empty_match(not_empty.as_ref(), &text, end)?,
                false => self.regex.captures_from_pos(&*text, end)?,
            };
            let Some((whole, found)) = found.and_then(|found| Some((found.get(0)?, found))) else {
                break;
            };
            characters::encode(&text[end..whole.start()], &mut result);
            with.expand(&found, &mut result)?;
            (end, was_empty) = (whole.end(), whole.range().is_empty());
            replaced += 1;
        }
        characters::encode(&text[end..], &mut result);
        Ok(result)
    }

    /// Python looks for a longer match at the same place before it moves on.
    fn after_empty_match<'t>(
        &self,
        not_empty: Option<&Regex>,
        text: &'t str,
        at: usize,
    ) -> Result<Option<Captures<'t, str>>, Error> {
        let here = RegexInput::new(text).from_pos(at).anchored(true);
        let longer = not_empty.map(|regex| regex.captures_input(here));
        match (longer.transpose()?.flatten(), text[at..].chars().next()) {
            (None, Some(next)) => Ok(self.regex.captures_from_pos(text, at + next.len_utf8())?),
            (longer, _) => Ok(longer),
        }
    }

    /// `None` if the pattern has only empty matches.
    fn without_empty_matches(&self) -> Result<Option<Regex>, Error> {
        match builder(self.regex.as_str()).find_not_empty(true).build() {
            Err(fancy_regex::Error::CompileError(error))
                if matches!(*error, CompileError::PatternCanNeverMatch) =>
            {
                Ok(None)
            }
            built => Ok(Some(built?)),
        }
    }
}

fn builder(translated: &str) -> RegexBuilder {
    let mut builder = RegexBuilder::new(translated);
    builder.backtrack_limit(MAX_BACKTRACKING);
    builder
}
