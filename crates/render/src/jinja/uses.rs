//! Finds what a template asks for, in every branch and without running it.

use minijinja::machinery::Token;
use minijinja::syntax::SyntaxConfig;

use super::tokens::{self, Word};
use crate::Data;

#[derive(Debug, PartialEq, Eq)]
pub enum Use {
    /// A function of `salt`, which Brine may or may not have.
    Function(String),
    /// A filter that Brine lacks.
    Filter(String),
}

/// Each with its line. A function whose name is computed is not found.
pub fn uses(text: &str) -> Vec<(usize, Use)> {
    let syntax = SyntaxConfig::default();
    let text = tokens::normalize(text, &syntax);
    let environment = super::environment();
    let mut state = environment.empty_state();
    let mut found = Vec::new();
    let (mut line, mut counted) = (1, 0);
    for tag in tokens::tags(&text, &syntax) {
        line += text[counted..tag.opening.start].matches('\n').count();
        counted = tag.opening.start;
        for index in 0..tag.words.len() {
            let token = |offset| {
                tag.words
                    .get(index + offset)
                    .map(|word: &Word<'_>| &word.token)
            };
            let is_salt = tag.variable(index) == Some("salt");
            let used = match [0, 1, 2, 3, 4].map(token) {
                [
                    _,
                    Some(Token::BracketOpen),
                    Some(Token::Str(name)),
                    Some(Token::BracketClose),
                    _,
                ] if is_salt && name.contains('.') => Use::Function((*name).to_owned()),
                [
                    _,
                    Some(Token::Dot),
                    Some(Token::Ident(module)),
                    Some(Token::Dot),
                    Some(Token::Ident(name)),
                ] if is_salt => Use::Function(format!("{module}.{name}")),
                [Some(Token::Pipe), Some(Token::Ident(name)), ..] => {
                    // Every filter refuses a call without a value, but only a known one for that.
                    match state.apply_filter(name, &[] as &[Data]) {
                        Err(error) if error.kind() == minijinja::ErrorKind::UnknownFilter => {
                            Use::Filter((*name).to_owned())
                        }
                        _ => continue,
                    }
                }
                _ => continue,
            };
            found.push((line, used));
        }
    }
    found
}
