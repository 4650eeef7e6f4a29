//! Globs and regular expressions.

use fancy_regex::{Regex, RegexBuilder};

use super::TargetError;

/// Steps of backtracking, after which an expression counts as not matching a text.
const MAX_BACKTRACKING: usize = 100_000;

/// A shell pattern (`*`, `?`, `[a-z]`, `[!a]`) that must match a whole text. Case matters.
#[derive(Clone, Debug)]
pub struct Glob(glob::Pattern);

impl Glob {
    pub const MAX_BYTES: usize = 1024;

    pub fn new(text: &str) -> Result<Self, TargetError> {
        if text.len() > Self::MAX_BYTES {
            return Err(TargetError::new(
                text,
                0,
                format!("a glob has at most {} bytes", Self::MAX_BYTES),
            ));
        }
        // `**` means something only in paths, and the library refuses it elsewhere.
        let mut characters: Vec<_> = text.chars().collect();
        characters.dedup_by(|a, b| *a == '*' && *b == '*');
        let pattern = glob::Pattern::new(&String::from_iter(characters));
        pattern.map(Self).map_err(|error| {
            TargetError::new(
                text,
                error.pos,
                format!("this is no valid glob: {}", error.msg),
            )
        })
    }

    /// The one text that it matches, if it holds no wildcard.
    pub fn literal(&self) -> Option<&str> {
        Some(self.0.as_str()).filter(|text| !text.contains(['*', '?', '[']))
    }

    pub fn matches(&self, text: &str) -> bool {
        self.0.matches(text)
    }
}

#[derive(Debug)]
pub(super) enum Pattern {
    Glob(Glob),
    GlobOfAnyCase(Glob),
    /// As in Salt, it must match at the start, and need not reach the end.
    Regex(Box<Regex>),
}

impl Pattern {
    pub(super) fn glob(text: &str) -> Result<Self, TargetError> {
        Glob::new(text).map(Self::Glob)
    }

    pub(super) fn glob_of_any_case(text: &str) -> Result<Self, TargetError> {
        Glob::new(&text.to_lowercase()).map(Self::GlobOfAnyCase)
    }

    pub(super) fn regex(text: &str) -> Result<Self, TargetError> {
        Self::compile(text, "")
    }

    pub(super) fn regex_of_any_case(text: &str) -> Result<Self, TargetError> {
        Self::compile(text, "i")
    }

    fn compile(text: &str, flags: &str) -> Result<Self, TargetError> {
        // The expression is compiled alone first, since `a)|(b` would break out of the anchor.
        let compiled = Regex::new(text).and_then(|_| {
            RegexBuilder::new(&format!("^(?{flags}:{text})"))
                .backtrack_limit(MAX_BACKTRACKING)
                .build()
        });
        compiled
            .map(|regex| Self::Regex(Box::new(regex)))
            .map_err(|error| {
                let (offset, cause) = match error {
                    fancy_regex::Error::ParseError(at, cause) => (
                        text.get(..at).map_or(0, |before| before.chars().count()),
                        cause.to_string(),
                    ),
                    other => (0, other.to_string()),
                };
                TargetError::new(
                    text,
                    offset,
                    format!("this is no valid regular expression: {cause}"),
                )
            })
    }

    pub(super) fn is_literal(&self) -> bool {
        matches!(self, Self::Glob(glob) if glob.literal().is_some())
    }

    /// Whether a text that it matches might start with this prefix. In doubt the answer is yes.
    pub(super) fn may_start_with(&self, start: &str) -> bool {
        let (glob, start) = match self {
            Self::Glob(glob) => (glob.0.as_str(), start.to_owned()),
            Self::GlobOfAnyCase(glob) => (glob.0.as_str(), start.to_lowercase()),
            Self::Regex(_) => return true,
        };
        match glob.split_once(['*', '?', '[']) {
            Some((fixed, _)) => fixed.starts_with(&start) || start.starts_with(fixed),
            None => glob.starts_with(&start),
        }
    }

    pub(super) fn matches(&self, text: &str) -> bool {
        match self {
            Self::Glob(glob) => glob.matches(text),
            Self::GlobOfAnyCase(glob) => glob.matches(&text.to_lowercase()),
            Self::Regex(regex) => regex.is_match(text).unwrap_or(false),
        }
    }
}
