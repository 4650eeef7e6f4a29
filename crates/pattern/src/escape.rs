//! What follows a backslash, where patterns and replacements agree.

use crate::Error;

/// What is left of a pattern or a replacement.
#[derive(Clone, Copy)]
pub(crate) struct Rest<'a>(pub(crate) &'a str);

/// One character or byte of a pattern.
#[derive(Clone, Copy)]
pub(crate) enum Literal {
    Character(char),
    /// Written as `\xNN` or in octal.
    Byte(u8),
}

impl From<Literal> for char {
    fn from(literal: Literal) -> Self {
        match literal {
            Literal::Character(character) => character,
            Literal::Byte(byte) => byte.into(),
        }
    }
}

impl<'a> Rest<'a> {
    pub(crate) fn take(&mut self) -> Option<char> {
        let mut characters = self.0.chars();
        let first = characters.next();
        self.0 = characters.as_str();
        first
    }

    /// Passes over `prefix` if it is next.
    pub(crate) fn skip(&mut self, prefix: &str) -> bool {
        self.0
            .strip_prefix(prefix)
            .map(|rest| self.0 = rest)
            .is_some()
    }

    /// The text before `end`, which is passed over too.
    pub(crate) fn until(&mut self, end: char) -> Result<&'a str, Error> {
        let split = self.0.split_once(end);
        let (before, rest) = split.ok_or_else(|| Error::invalid(format!("a {end} is missing")))?;
        self.0 = rest;
        Ok(before)
    }

    pub(crate) fn digits(&mut self, radix: u32, at_most: usize) -> &'a str {
        let digits = self.0.chars().take(at_most);
        let count = digits.take_while(|digit| digit.is_digit(radix)).count();
        let (digits, rest) = self.0.split_at(count);
        self.0 = rest;
        digits
    }

    /// `\n` and its kin.
    pub(crate) fn control(&mut self) -> Option<u8> {
        let controls = ["a", "t", "n", "v", "f", "r"].into_iter();
        let mut controls = controls.zip([7, 9, 10, 11, 12, 13]);
        controls.find_map(|(letter, byte)| self.skip(letter).then_some(byte))
    }

    /// Digits are octal if they start with 0, or if there are three. Others name a group.
    pub(crate) fn octal(&mut self) -> Option<u8> {
        let mut after = *self;
        let digits = after.digits(8, 3);
        let byte = u8::from_str_radix(digits, 8).ok()?;
        (digits.starts_with('0') || digits.len() == 3).then(|| {
            *self = after;
            byte
        })
    }

    /// An escape of a pattern that stands for one character or byte.
    pub(crate) fn literal(&mut self) -> Result<Literal, Error> {
        if let Some(byte) = self.control().or_else(|| self.octal()) {
            return Ok(Literal::Byte(byte));
        }
        let letter = self
            .take()
            .ok_or_else(|| Error::invalid("it ends with a backslash"))?;
        let bad = || Error::invalid(format!("bad escape \\{letter}"));
        let length = match letter {
            'x' => 2,
            'u' => 4,
            'U' => 8,
            _ if letter.is_ascii_alphanumeric() => return Err(bad()),
            _ => return Ok(Literal::Character(letter)),
        };
        let is_braced = self.skip("{");
        let digits = match is_braced {
            true => self.until('}')?,
            false => Some(self.digits(16, length))
                .filter(|digits| digits.len() == length)
                .ok_or_else(bad)?,
        };
        let number = u32::from_str_radix(digits, 16).map_err(|_| bad())?;
        match u8::try_from(number) {
            Ok(byte) if letter == 'x' && !is_braced => Ok(Literal::Byte(byte)),
            _ => char::from_u32(number)
                .map(Literal::Character)
                .ok_or_else(bad),
        }
    }
}
