//! Globs and regular expressions.

use std::cell::Cell;

use fancy_regex::{CompileError, Expr, Regex, RegexBuilder};

use super::TargetError;

/// Steps of backtracking, after which an expression counts as not matching a text.
const MAX_BACKTRACKING: usize = 100_000;

/// What all patterns of one target may take together, once they are compiled.
const MAX_TARGET_BYTES: usize = 32 << 20;

/// Roughly what a glob takes for each of its bytes.
const GLOB_FACTOR: usize = 32;

/// The library tells an expression's size only by refusing it. So the limit on that size starts at
/// the first of these, and doubles up to the second.
const REGEX_BYTES: (usize, usize) = (16 << 10, 16 << 20);

/// The bytes that one target's patterns have taken so far.
#[derive(Default)]
pub(super) struct Budget(Cell<usize>);

impl Budget {
    fn spend(&self, bytes: usize, text: &str) -> Result<(), TargetError> {
        self.0.set(self.0.get().saturating_add(bytes));
        let cause = || {
            format!(
                "the patterns of a target may take {} MiB once compiled; use fewer or simpler ones",
                MAX_TARGET_BYTES >> 20
            )
        };
        (self.0.get() <= MAX_TARGET_BYTES)
            .then_some(())
            .ok_or_else(|| TargetError::new(text, 0, cause()))
    }
}

/// The most automata that an expression is compiled to. With a look-around, a back-reference or the
/// like, each of its pieces may get one.
fn automata(expression: &Expr) -> usize {
    use Expr::*;
    fn pieces(expression: &Expr) -> usize {
        1 + expression
            .children_iter()
            .filter(|child| !matches!(child, Literal { .. }))
            .map(pieces)
            .sum::<usize>()
    }
    let is_plain = |part: &Expr| match part {
        Assertion(kind) => matches!(
            kind,
            fancy_regex::Assertion::StartText | fancy_regex::Assertion::EndText
        ),
        _ => matches!(
            part,
            Empty
                | Any { .. }
                | Literal { .. }
                | Concat(_)
                | Alt(_)
                | Group(_)
                | Repeat { .. }
                | Delegate { .. }
        ),
    };
    match expression.has_descendant_or_self(|part| !is_plain(part)) {
        true => pieces(expression),
        false => 1,
    }
}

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
    pub(super) fn glob(text: &str, budget: &Budget) -> Result<Self, TargetError> {
        let glob = Glob::new(text)?;
        budget.spend(GLOB_FACTOR * text.len(), text)?;
        Ok(Self::Glob(glob))
    }

    pub(super) fn glob_of_any_case(text: &str, budget: &Budget) -> Result<Self, TargetError> {
        let glob = Glob::new(&text.to_lowercase())?;
        budget.spend(GLOB_FACTOR * text.len(), text)?;
        Ok(Self::GlobOfAnyCase(glob))
    }

    pub(super) fn regex(text: &str, budget: &Budget) -> Result<Self, TargetError> {
        Self::compile(text, "", budget)
    }

    pub(super) fn regex_of_any_case(text: &str, budget: &Budget) -> Result<Self, TargetError> {
        Self::compile(text, "i", budget)
    }

    fn compile(text: &str, flags: &str, budget: &Budget) -> Result<Self, TargetError> {
        let invalid = |error| {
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
        };
        budget.spend(4 * GLOB_FACTOR * text.len(), text)?;
        // The expression is parsed alone first, since `a)|(b` would break out of the anchor.
        let expression = Expr::parse_tree(text).map_err(invalid)?.expr;
        // The library copies a group for each call of it, without limit. Python has no such calls.
        if expression.has_descendant_or_self(|part| matches!(part, Expr::SubroutineCall(_))) {
            let cause = "a regular expression cannot call one of its groups";
            return Err(TargetError::new(text, 0, cause));
        }
        let automata = automata(&expression);
        let (mut limit, mut paid) = (REGEX_BYTES.0, 0);
        loop {
            budget.spend(automata.saturating_mul(limit - paid), text)?;
            let built = RegexBuilder::new(&format!("^(?{flags}:{text})"))
                .backtrack_limit(MAX_BACKTRACKING)
                .delegate_size_limit(limit)
                .delegate_dfa_size_limit(4 * limit.min(512 << 10))
                .build();
            match built {
                Err(fancy_regex::Error::CompileError(error))
                    if limit < REGEX_BYTES.1
                        && matches!(&*error, CompileError::InnerError(inner) if inner.size_limit().is_some()) =>
                {
                    (paid, limit) = (limit, 2 * limit)
                }
                built => {
                    return built
                        .map(|regex| Self::Regex(Box::new(regex)))
                        .map_err(invalid);
                }
            }
        }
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
