//! The text that takes the place of a match.

use fancy_regex::Captures;

use crate::escape::Rest;
use crate::translate::Groups;
use crate::{Error, MAX_RESULT_BYTES, characters};

#[derive(Debug)]
pub struct Replacement(Vec<Part>);

#[derive(Debug)]
enum Part {
    Bytes(Vec<u8>),
    Group(usize),
}

impl Replacement {
    /// In this one a backslash means nothing.
    pub fn literal(text: &str) -> Self {
        Self(vec![Part::Bytes(text.into())])
    }

    /// An unknown escape stays as it is. Python refuses those of letters, such as in `C:\Users`.
    pub(crate) fn parse(template: &str, groups: &Groups) -> Result<Self, Error> {
        let mut rest = Rest(template);
        let mut parts = Vec::new();
        while let Ok(text) = rest.until('\\') {
            parts.push(Part::Bytes(text.into()));
            parts.push(escape(&mut rest, groups)?);
        }
        parts.push(Part::Bytes(rest.0.into()));
        Ok(Self(parts))
    }

    /// A group that took no part in the match is empty.
    pub(crate) fn expand(
        &self,
        found: &Captures<'_, str>,
        result: &mut Vec<u8>,
    ) -> Result<(), Error> {
        for part in &self.0 {
            match part {
                Part::Bytes(bytes) => result.extend(bytes),
                Part::Group(number) => {
                    let text = found.get(*number).map_or("", |group| group.as_str());
                    characters::encode(text, result);
                }
            }
            if result.len() > MAX_RESULT_BYTES {
                return Err(Error::TooLarge);
            }
        }
        Ok(())
    }
}

fn escape(rest: &mut Rest<'_>, groups: &Groups) -> Result<Part, Error> {
    let backspace = rest.skip("b").then_some(8);
    if let Some(byte) = backspace
        .or_else(|| rest.control())
        .or_else(|| rest.octal())
    {
        return Ok(Part::Bytes(vec![byte]));
    }
    let group = match rest.skip("g<") {
        true => rest.until('>')?,
        false => rest.digits(10, 2),
    };
    if group.is_empty() {
        rest.skip("\\");
        return Ok(Part::Bytes(vec![b'\\']));
    }
    groups.number(group).map(Part::Group)
}
