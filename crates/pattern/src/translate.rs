//! Writes a pattern of Python's in the syntax of fancy-regex.
//!
//! Release 0.1.0 read patterns as Rust does. What it took and Python refuses is still taken:
//! `\p{L}`, `\z`, `\x{e9}`, `(?<name>…)`, and flags in the middle. So is `[[:alpha:]]`.

mod class;

use std::collections::HashMap;

use crate::characters::stand_in;
use crate::escape::{Literal, Rest};
use crate::{Error, Flags};

const ASCII_WORD: &str = "(?-i:[0-9A-Za-z_])";

/// The groups of a pattern. In the translation they have only numbers.
#[derive(Debug, Default)]
pub(crate) struct Groups {
    count: usize,
    names: HashMap<String, usize>,
}

impl Groups {
    pub(crate) fn number(&self, name: &str) -> Result<usize, Error> {
        let numbered = name.parse().ok().filter(|number| *number <= self.count);
        let number = numbered.or_else(|| self.names.get(name).copied());
        number.ok_or_else(|| Error::NoGroup(name.to_owned()))
    }
}

pub(crate) fn translate(pattern: &str, flags: Flags) -> Result<(String, Groups), Error> {
    let mut translator = Translator {
        rest: Rest(pattern),
        flags,
        outer_flags: Vec::new(),
        groups: Groups::default(),
    };
    let passed_on = [
        (Flags::IGNORECASE, "(?i)"),
        (Flags::MULTILINE, "(?m)"),
        (Flags::DOTALL, "(?s)"),
    ];
    let passed_on = passed_on.into_iter().filter(|(flag, _)| flags.has(*flag));
    let mut translated: String = passed_on.map(|(_, text)| text).collect();
    while let Some(character) = translator.rest.take() {
        translated += &translator.piece(character)?;
    }
    match translator.outer_flags.is_empty() {
        true => Ok((translated, translator.groups)),
        false => Err(Error::invalid("a ) is missing")),
    }
}

struct Translator<'a> {
    rest: Rest<'a>,
    flags: Flags,
    /// The flags that apply again after each open group.
    outer_flags: Vec<Flags>,
    groups: Groups,
}

impl Translator<'_> {
    fn piece(&mut self, first: char) -> Result<String, Error> {
        let is_verbose = self.flags.has(Flags::VERBOSE);
        Ok(match first {
            ' ' | '\t'..='\r' if is_verbose => String::new(),
            '#' if is_verbose => {
                self.rest.0 = self.rest.0.split_once('\n').map_or("", |(_, rest)| rest);
                String::new()
            }
            '\\' => self.escape()?,
            '[' => class::translate(&mut self.rest, self.flags)?,
            '(' => self.group()?,
            ')' => {
                let outer = self.outer_flags.pop();
                self.flags = outer.ok_or_else(|| Error::invalid("a ) closes no group"))?;
                ")".into()
            }
            '{' => self.repetition().unwrap_or_else(|| spell('{')),
            '$' if !self.flags.has(Flags::MULTILINE) => r"(?=\n?\z)".into(),
            '$' | '^' | '.' | '|' | '*' | '+' | '?' => first.into(),
            _ => spell(first),
        })
    }

    /// A brace that starts no repetition is an ordinary character.
    fn repetition(&mut self) -> Option<String> {
        let mut after = self.rest;
        let least = after.digits(10, usize::MAX);
        let most = match after.skip(",") {
            true => after.digits(10, usize::MAX),
            false if least.is_empty() => return None,
            false => least,
        };
        after.skip("}").then(|| {
            self.rest = after;
            format!("{{{least:0>1},{most}}}")
        })
    }

    fn escape(&mut self) -> Result<String, Error> {
        if let Some(set) = class::set(&mut self.rest, self.flags)? {
            return Ok(set);
        }
        let mut after = self.rest;
        let is_ascii = self.flags.has(Flags::ASCII);
        let word = ASCII_WORD;
        let translated = match after.take() {
            Some('Z' | 'z') => r"\z".into(),
            Some('b') if is_ascii => format!("(?:(?<={word})(?!{word})|(?<!{word})(?={word}))"),
            Some('B') if is_ascii => format!("(?:(?<={word})(?={word})|(?<!{word})(?!{word}))"),
            Some(letter @ ('A' | 'b' | 'B')) => format!("\\{letter}"),
            Some('1'..='9') if { self.rest }.octal().is_none() => {
                let number = self.rest.digits(10, 2);
                return self.back_reference(number);
            }
            _ => return self.literal(),
        };
        self.rest = after;
        Ok(translated)
    }

    fn back_reference(&self, group: &str) -> Result<String, Error> {
        Ok(format!(r"(?:\{})", self.groups.number(group)?))
    }

    /// A byte above ASCII matches itself, and the character that it means in Latin-1.
    fn literal(&mut self) -> Result<String, Error> {
        Ok(match self.rest.literal()? {
            Literal::Byte(byte @ 0x80..) => match self.utf8_sequence(byte) {
                Some(character) => spell(character),
                None => format!("[{}{}]", spell(byte.into()), spell(stand_in(byte))),
            },
            literal => spell(literal.into()),
        })
    }

    /// The character that `first` and the next escaped bytes spell, as in `\xef\xbb\xbf`.
    fn utf8_sequence(&mut self, first: u8) -> Option<char> {
        let mut after = self.rest;
        let mut bytes = vec![first];
        while bytes.len() < first.leading_ones() as usize && after.skip("\\") {
            match after.literal() {
                Ok(Literal::Byte(byte)) => bytes.push(byte),
                _ => return None,
            }
        }
        let character = str::from_utf8(&bytes).ok()?.chars().next()?;
        self.rest = after;
        Some(character)
    }

    fn group(&mut self) -> Result<String, Error> {
        if self.rest.skip("?#") {
            return self.rest.until(')').map(|_| String::new());
        } else if self.rest.skip("?P=") {
            let name = self.rest.until(')')?;
            return self.back_reference(name);
        }
        self.outer_flags.push(self.flags);
        let same = ["?:", "?=", "?!", "?<=", "?<!", "?>"];
        if let Some(kind) = same.into_iter().find(|kind| self.rest.skip(kind)) {
            return Ok(format!("({kind}"));
        } else if self.rest.skip("?(") {
            return Ok(format!(
                "(?({})",
                self.groups.number(self.rest.until(')')?)?
            ));
        } else if self.rest.skip("?P<") || self.rest.skip("?<") {
            let name = self.rest.until('>')?;
            if self
                .groups
                .names
                .insert(name.into(), self.groups.count + 1)
                .is_some()
            {
                return Err(Error::invalid(format!("two groups are named {name}")));
            }
        } else if self.rest.skip("?") {
            return self.flag_group();
        }
        self.groups.count += 1;
        Ok("(".into())
    }

    /// Reads `(?i)` or `(?i-s:`, from its first letter.
    fn flag_group(&mut self) -> Result<String, Error> {
        let (mut on, mut off) = (String::new(), String::new());
        let mut is_on = true;
        let end = loop {
            match self.rest.take() {
                Some(end @ (')' | ':')) => break end,
                Some('-') => is_on = false,
                Some('x') => self.flags.set(Flags::VERBOSE, is_on),
                Some('a' | 'L') => self.flags.set(Flags::ASCII, is_on),
                Some('u') => self.flags.set(Flags::ASCII, !is_on),
                Some(letter @ ('i' | 'm' | 's' | 'U' | 'R')) => {
                    if letter == 'm' {
                        self.flags.set(Flags::MULTILINE, is_on);
                    }
                    if is_on { &mut on } else { &mut off }.push(letter);
                }
                _ => return Err(Error::invalid("(? starts no known kind of group")),
            }
        };
        let letters = if off.is_empty() {
            on
        } else {
            format!("{on}-{off}")
        };
        if end == ')' {
            self.outer_flags.pop();
        }
        Ok(match (letters.as_str(), end) {
            ("", ')') => String::new(),
            _ => format!("(?{letters}{end}"),
        })
    }
}

/// One character, in a form that means only itself, in a class too.
fn spell(character: char) -> String {
    match character.is_ascii_alphabetic() {
        true => character.into(),
        false => format!(r"\x{{{:x}}}", u32::from(character)),
    }
}
