//! Cuts a template into its tags, with minijinja's own tokenizer.

use std::ops::Range;

use minijinja::machinery::{Token, tokenize};
use minijinja::syntax::SyntaxConfig;

/// The words that stand between two operands.
const OPERATORS: [&str; 7] = ["and", "else", "if", "in", "is", "not", "or"];

/// How many odd spaces inside tags are mended. Each takes another pass.
const MAX_ODD_SPACES: usize = 100;

pub(super) struct Word<'a> {
    pub(super) token: Token<'a>,
    pub(super) range: Range<usize>,
}

/// A `{% %}` or a `{{ }}`.
pub(super) struct Tag<'a> {
    /// What opens it.
    pub(super) opening: Range<usize>,
    /// The first word of a `{% %}`.
    pub(super) name: Option<&'a str>,
    /// All that is between the delimiters.
    pub(super) words: Vec<Word<'a>>,
}

/// The tags up to the first error, which the parser will report.
pub(super) fn tags<'a>(text: &'a str, syntax: &SyntaxConfig) -> Vec<Tag<'a>> {
    let (mut tags, mut words) = (Vec::new(), Vec::new());
    let mut opening = 0..0;
    for (token, span) in tokenize(text, false, syntax.clone()).map_while(Result::ok) {
        let range = span.start_offset as usize..span.end_offset as usize;
        match token {
            Token::TemplateData(_) => {}
            Token::BlockStart | Token::VariableStart => opening = range,
            Token::BlockEnd | Token::VariableEnd => {
                let is_block = matches!(token, Token::BlockEnd);
                let name = words.first().and_then(Word::name).filter(|_| is_block);
                tags.push(Tag {
                    opening: opening.clone(),
                    name,
                    words: std::mem::take(&mut words),
                });
            }
            token => words.push(Word { token, range }),
        }
    }
    tags
}

/// Jinja reads any line break as `\n`, and any space inside a tag as a plain one.
pub(super) fn normalize(text: &str, syntax: &SyntaxConfig) -> String {
    let mut text = text.replace("\r\n", "\n").replace('\r', "\n");
    let is_odd = |c: char| c.is_whitespace() && !c.is_ascii();
    for _ in 0..MAX_ODD_SPACES {
        if !text.contains(is_odd) {
            break;
        }
        let mut end = 0;
        let is_refused = tokenize(&text, false, syntax.clone()).any(|token| {
            let read = token.map(|(_, span)| end = span.end_offset as usize);
            read.is_err()
        });
        let rest = text.get(end..).unwrap_or_default().trim_ascii_start();
        match rest.chars().next() {
            Some(space) if is_refused && is_odd(space) => {
                let start = text.len() - rest.len();
                text.replace_range(start..start + space.len_utf8(), " ");
            }
            _ => break,
        }
    }
    text
}

impl<'a> Word<'a> {
    pub(super) fn name(&self) -> Option<&'a str> {
        match self.token {
            Token::Ident(name) => Some(name),
            _ => None,
        }
    }

    /// 1 if it opens a bracket, and -1 if it closes one.
    pub(super) fn nesting(&self) -> isize {
        match self.token {
            Token::BracketOpen | Token::BraceOpen | Token::ParenOpen => 1,
            Token::BracketClose | Token::BraceClose | Token::ParenClose => -1,
            _ => 0,
        }
    }
}

impl<'a> Tag<'a> {
    /// Whether the word at `index` is the name of an attribute or a filter.
    pub(super) fn is_member(&self, index: usize) -> bool {
        index > 0 && matches!(self.words[index - 1].token, Token::Dot | Token::Pipe)
    }

    /// The name at `index`, unless it is that of the tag, an operator, an attribute or a filter.
    pub(super) fn variable(&self, index: usize) -> Option<&'a str> {
        let name = self.words.get(index)?.name()?;
        let is_tag = index == 0 && self.name.is_some();
        (!is_tag && !self.is_member(index) && !OPERATORS.contains(&name)).then_some(name)
    }

    /// Whether an operand ends with the word before `index`.
    pub(super) fn follows_operand(&self, index: usize) -> bool {
        let Some(last) = index.checked_sub(1) else {
            return false;
        };
        match &self.words[last].token {
            Token::Ident(_) => self.is_member(last) || self.variable(last).is_some(),
            Token::Str(_) | Token::String(_) | Token::Int(_) | Token::Float(_) => true,
            _ => self.words[last].nesting() < 0,
        }
    }

    /// The first word from `start` on that is outside all brackets and passes `test`, or that closes
    /// a bracket from before `start`.
    pub(super) fn seek(&self, start: usize, test: impl Fn(usize) -> bool) -> Option<usize> {
        let mut depth = 0;
        (start..self.words.len()).find(|index| {
            let is_found = depth == 0 && test(*index);
            depth += self.words[*index].nesting();
            is_found || depth < 0
        })
    }

    pub(super) fn seek_name(&self, name: &str) -> Option<usize> {
        self.seek(1, |index| {
            self.words[index].name() == Some(name) && !self.is_member(index)
        })
    }

    /// Where the last word ends.
    pub(super) fn end(&self) -> usize {
        let last = self.words.last();
        last.map_or(self.opening.end, |word| word.range.end)
    }
}
