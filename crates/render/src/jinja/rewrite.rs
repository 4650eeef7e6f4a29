//! Rewrites Salt's Jinja into what minijinja runs with the same meaning.
//!
//! | Written | Becomes | Because |
//! |---|---|---|
//! | `[a]`, `{k: v}`, `set x = e` | a call around the value | minijinja's values cannot be changed |
//! | `a, b` without brackets, `+a` | `(a, b)`, `a` | minijinja reads neither |
//! | `for x in e` | a call around `e` | minijinja takes `None` for an empty list |
//! | `set ns.x = e` | the same, and then a check | it can make a value that holds itself |
//! | `a % b` | a filter | it formats text too |
//! | `import_yaml`, `load_yaml` and their kin | `import` and `set` | they are Salt's own |
//! | an import without context | one of a copy that first resets its variables | minijinja shows it the importer's |
//! | `include` | the same inside `with` | what it sets must not leak out |
//! | a macro that uses `varargs` or `kwargs` | one with such parameters, in a wrapper | minijinja has neither |
//!
//! Every line keeps its number.

use std::collections::BTreeSet;
use std::ops::Range;

use minijinja::machinery::Token;
use minijinja::syntax::SyntaxConfig;

use super::functions;
use super::tokens::{self, Tag};
use crate::json;

/// Holds the variables that the render began with.
pub(super) const GLOBALS: &str = "__globals";

/// The names that minijinja lets no template set.
const RESERVED: [&str; 10] = [
    "true", "True", "false", "False", "none", "None", "loop", "self", "super", "caller",
];

#[derive(Clone, Copy)]
pub(super) enum Role<'a> {
    InContext,
    /// Imported without context. It sees only what the render began with, and its own `tpldir`.
    Alone {
        path: &'a str,
    },
}

pub(super) fn rewrite(text: &str, role: Role<'_>, syntax: &SyntaxConfig) -> String {
    let text = tokens::normalize(text, syntax);
    let tags = tokens::tags(&text, syntax);
    let mut editor = Editor {
        text: &text,
        syntax,
        edits: Vec::new(),
        macros: Vec::new(),
        has_blocks: tags.iter().any(|tag| tag.name == Some("block")),
    };
    if let Role::Alone { path } = role {
        editor.isolate(path, &tags);
    }
    for tag in &tags {
        editor.tag(tag);
    }
    editor.finish()
}

struct Editor<'a> {
    text: &'a str,
    syntax: &'a SyntaxConfig,
    /// Of those that start at one place, the first to be made comes first.
    edits: Vec<(Range<usize>, String)>,
    /// The macros that are open.
    macros: Vec<Macro<'a>>,
    has_blocks: bool,
}

struct Macro<'a> {
    name: &'a str,
    /// Where its last parameter ends, and whether a further one needs a comma.
    end: (usize, bool),
    declared: Vec<&'a str>,
    /// Which of `varargs` and `kwargs` it uses without declaring them.
    implicit: BTreeSet<&'a str>,
}

impl<'a> Editor<'a> {
    fn insert(&mut self, at: usize, text: impl Into<String>) {
        self.edits.push((at..at, text.into()));
    }

    fn replace(&mut self, range: &Range<usize>, text: impl Into<String>) {
        self.edits.push((range.clone(), text.into()));
    }

    fn finish(mut self) -> String {
        self.edits
            .sort_by_key(|(range, _)| (range.start, range.end));
        let (mut out, mut done) = (String::new(), 0);
        for (range, text) in &self.edits {
            out += self.text.get(done..range.start).unwrap_or_default();
            out += text;
            done = done.max(range.end);
        }
        out + &self.text[done..]
    }

    /// What ends a tag and starts another, in the place of this one.
    fn and_then(&self, tag: &Tag<'_>) -> String {
        let (start, end) = self.syntax.block_delimiters();
        match self.syntax.line_statement_prefix() {
            Some(prefix) if !self.text[tag.opening.clone()].contains(start) => {
                format!("\n{prefix} ")
            }
            _ => format!(" {end}{start} "),
        }
    }

    fn isolate(&mut self, path: &str, tags: &[Tag<'_>]) {
        let folder = path.rsplit_once('/').map_or("", |(folder, _)| folder);
        let variables = tags.iter().flat_map(|tag| {
            let indices = 0..tag.words.len();
            indices.filter_map(|index| tag.variable(index))
        });
        let (start, end) = self.syntax.block_delimiters();
        let mut prologue = String::new();
        for name in BTreeSet::from_iter(variables) {
            let quoted = |text: &str| json::Layout::default().dump(&text.into());
            let value = match name {
                "tplfile" => quoted(path),
                "tpldir" => quoted(if folder.is_empty() { "." } else { folder }),
                "tpldot" => quoted(&folder.replace('/', ".")),
                _ if RESERVED.contains(&name) || functions::exists(name) => continue,
                _ => Ok(format!("{GLOBALS}.{name}")),
            };
            // The `+` keeps `trim_blocks` from taking a line break of the template's own.
            prologue += &format!("{start} set {name} = {} +{end}", value.unwrap_or_default());
        }
        self.insert(0, prologue);
    }

    fn tag(&mut self, tag: &Tag<'a>) {
        let closing = match tag.name {
            Some(name) => self.statement(tag, name),
            None => self.wrap(tag, 0..tag.words.len(), "("),
        };
        let mut brackets = Vec::new();
        let mut operand_ends = Vec::new();
        for (index, word) in tag.words.iter().enumerate() {
            let opener = match word.token {
                Token::BraceOpen => "__dict(",
                Token::BracketOpen if !tag.follows_operand(index) => "__own(",
                _ => "",
            };
            if word.nesting() > 0 {
                brackets.push(opener);
                self.insert(word.range.start, opener);
            } else if word.nesting() < 0 && brackets.pop().is_some_and(|was| !was.is_empty()) {
                self.replace(&word.range, format!("{})", &self.text[word.range.clone()]));
            }
            match (&word.token, tag.variable(index)) {
                (Token::Mod, _) if !follows_factor(tag, index) => {
                    self.replace(&word.range, "|__modulo(");
                    operand_ends.push(end_of_factor(tag, index + 1));
                }
                (Token::Plus, _) if !tag.follows_operand(index) => self.replace(&word.range, ""),
                (Token::String(_), _) => self.python_escapes(&word.range),
                (_, Some("self")) if !self.has_blocks => self.replace(&word.range, "self_"),
                (_, Some(name @ ("varargs" | "kwargs"))) => {
                    let open = self.macros.iter_mut();
                    for open in open.filter(|open| !open.declared.contains(&name)) {
                        open.implicit.insert(name);
                    }
                }
                _ => {}
            }
        }
        for end in operand_ends {
            self.insert(end, ")");
        }
        for (at, text) in closing {
            self.insert(at, text);
        }
    }

    /// Makes the edits that open something, and returns those that close it.
    fn statement(&mut self, tag: &Tag<'a>, name: &'a str) -> Vec<(usize, String)> {
        let first = &tag.words[0].range;
        let then = self.and_then(tag);
        let at_end = |text: String| vec![(tag.end(), text)];
        let name_after = |word| tag.words.get(tag.seek_name(word)? + 1)?.name();
        match name {
            "do" => self.wrap(tag, 1..tag.words.len(), " __own(("),
            "set" => {
                let is_assign = |index: usize| matches!(tag.words[index].token, Token::Assign);
                let start = tag.seek(1, is_assign).map_or(usize::MAX, |sign| sign + 1);
                let mut closing = self.wrap(tag, start..tag.words.len(), " __own((");
                let is_member = tag
                    .words
                    .get(2)
                    .is_some_and(|word| matches!(word.token, Token::Dot));
                if let (true, 5, Some(owner), Some(member)) = (
                    is_member,
                    start,
                    tag.variable(1),
                    tag.words.get(3).and_then(|word| word.name()),
                ) {
                    let owner = if owner == "self" && !self.has_blocks {
                        "self_"
                    } else {
                        owner
                    };
                    closing.push((
                        tag.end(),
                        format!("{then}do __check_size({owner}.{member})"),
                    ));
                }
                closing
            }
            "for" => {
                let start = tag.seek_name("in").map_or(usize::MAX, |word| word + 1);
                let is_end = |index: usize| {
                    matches!(tag.words[index].name(), Some("if" | "recursive"))
                        && tag.follows_operand(index)
                };
                self.wrap(
                    tag,
                    start..tag.seek(start, is_end).unwrap_or(tag.words.len()),
                    " __each((",
                )
            }
            "include" => {
                self.replace(first, format!("with{then}include"));
                at_end(format!("{then}endwith"))
            }
            "from" => self.import(tag, "import"),
            "import" => self.import(tag, "as"),
            "import_yaml" | "import_json" | "import_text" => {
                self.replace(first, "import");
                let (target, filter) = (name_after("as").unwrap_or("_"), &name[7..]);
                let load = format!("{then}set {target} = {target}|load_{filter}");
                [self.import(tag, "as"), at_end(load)].concat()
            }
            "load_yaml" | "load_json" | "load_text" if tag.seek_name("as") == Some(1) => {
                self.replace(first, "");
                self.replace(&tag.words[1].range, "set");
                at_end(format!("|{name}"))
            }
            "profile" if tag.seek_name("as") == Some(1) => {
                self.replace(first, "if true");
                self.replace(&tag.words[1].range, "or");
                Vec::new()
            }
            "endload" | "endprofile" => {
                self.replace(first, if name == "endload" { "endset" } else { "endif" });
                Vec::new()
            }
            "macro" if tag.words.len() > 3 => {
                let last = &tag.words[tag.words.len() - 2];
                let needs_comma = !matches!(last.token, Token::ParenOpen | Token::Comma);
                self.macros.push(Macro {
                    name: tag.words[1].name().unwrap_or_default(),
                    end: (tag.end() - 1, needs_comma),
                    declared: tag.words.iter().filter_map(|word| word.name()).collect(),
                    implicit: BTreeSet::new(),
                });
                Vec::new()
            }
            "endmacro" => match self.macros.pop() {
                Some(Macro {
                    name,
                    end,
                    implicit,
                    ..
                }) if !implicit.is_empty() => {
                    let names = Vec::from_iter(implicit);
                    let comma = if end.1 { "," } else { "" };
                    let parameters = format!("{comma}{}=none", names.join("=none,"));
                    let wrap = format!("{then}set {name} = __variadic({name}, {names:?})");
                    vec![(end.0, parameters), (tag.end(), wrap)]
                }
                _ => Vec::new(),
            },
            _ => Vec::new(),
        }
    }

    /// Puts `opener` before these words, and returns the edit that closes its parentheses.
    fn wrap(&mut self, tag: &Tag<'a>, words: Range<usize>, opener: &str) -> Vec<(usize, String)> {
        let Some(words @ [first, ..]) = tag.words.get(words) else {
            return Vec::new();
        };
        self.insert(first.range.start, opener);
        vec![(
            words[words.len() - 1].range.end,
            ")".repeat(opener.matches('(').count()),
        )]
    }

    /// `next` is the word that follows the template's name.
    fn import(&mut self, tag: &Tag<'a>, next: &str) -> Vec<(usize, String)> {
        let has_context = matches!(&tag.words[..], [.., with, context]
            if with.name() == Some("with") && context.name() == Some("context"));
        match tag.seek_name(next).filter(|_| !has_context) {
            Some(next) => {
                self.insert(tag.words[0].range.end, " __alone(");
                vec![(tag.words[next].range.start, ") ".into())]
            }
            None => Vec::new(),
        }
    }

    /// Spells the escapes of a quoted text that minijinja reads otherwise than Python.
    fn python_escapes(&mut self, range: &Range<usize>) {
        let (mut out, mut dropped_lines) = (String::new(), String::new());
        let mut characters = self.text[range.clone()].chars();
        while let Some(c) = characters.next() {
            match (c == '\\').then(|| characters.next()).flatten() {
                Some('/') => out += r"\\/",
                Some('a') => out += r"\x07",
                Some('v') => out += r"\x0b",
                Some('U') => {
                    let code =
                        u32::from_str_radix(&String::from_iter(characters.by_ref().take(8)), 16);
                    let c = code
                        .ok()
                        .and_then(char::from_u32)
                        .unwrap_or(char::REPLACEMENT_CHARACTER);
                    out.extend(
                        c.encode_utf16(&mut [0; 2])
                            .iter()
                            .map(|unit| format!("\\u{unit:04x}")),
                    );
                }
                Some('\n') => dropped_lines.push('\n'),
                Some(escaped) => out.extend([c, escaped]),
                None => out.push(c),
            }
        }
        self.replace(range, out + &dropped_lines);
    }
}

/// Whether `*`, `/` or `**` stands before the left operand of the `%` at `index`. It is then
/// arithmetic, and stays as it is.
fn follows_factor(tag: &Tag<'_>, index: usize) -> bool {
    let mut depth = 0;
    let operator = (0..index).rev().find(|index| {
        depth += tag.words[*index].nesting();
        depth > 0 || (depth == 0 && is_operator(tag, *index))
    });
    operator.is_some_and(|before| {
        matches!(
            tag.words[before].token,
            Token::Mul | Token::Div | Token::FloorDiv | Token::Pow
        )
    })
}

/// Where the operand that starts at word `start` ends in the text.
fn end_of_factor(tag: &Tag<'_>, start: usize) -> usize {
    let ends =
        |index: usize| is_operator(tag, index) && !matches!(tag.words[index].token, Token::Pow);
    let next = tag.seek(start, ends).unwrap_or(tag.words.len());
    tag.words[next - 1].range.end
}

/// Whether the word parts two operands. Attributes, filters and tests belong to their operand.
fn is_operator(tag: &Tag<'_>, index: usize) -> bool {
    let word = &tag.words[index];
    match word.token {
        Token::Dot | Token::Pipe | Token::Ident("is") => false,
        Token::Str(_) | Token::String(_) | Token::Int(_) | Token::Float(_) => false,
        Token::Ident(_) if tag.variable(index).is_some() => false,
        _ => word.nesting() == 0 && tag.follows_operand(index),
    }
}
