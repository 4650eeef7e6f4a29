//! A block of lines between two markers.

use brine_pattern::{Flags, Regexp};

use super::{Error, Text, holds, refuse};

pub struct Block<'a> {
    /// Each is a part of a line.
    pub start: &'a str,
    pub end: &'a str,
    pub content: &'a str,
    pub missing: Missing<'a>,
}

/// Where the block goes if the file has none.
pub enum Missing<'a> {
    Fail,
    Append,
    Prepend,
    /// Beside the first line that matches a regular expression.
    Before(&'a str),
    After(&'a str),
}

impl Block<'_> {
    pub fn apply(&self, old: &[u8]) -> Result<Vec<u8>, Error> {
        let Self {
            start,
            end,
            content,
            ..
        } = *self;
        if content.contains(start) || content.contains(end) {
            return refuse("the content holds a marker, so the block could not be found again");
        }
        let mut text = Text::new(old);
        let (mut insides, mut open) = (Vec::new(), None);
        for (place, line) in text.iter().enumerate() {
            match open {
                None if holds(line, start) => open = Some(place + 1),
                Some(first) if holds(line, end) => {
                    insides.push(first..place);
                    open = None;
                }
                _ => {}
            }
        }
        if open.is_some() {
            return refuse("Unterminated marked block. End of file reached before marker_end.");
        } else if !insides.is_empty() {
            for inside in insides.into_iter().rev() {
                text.splice(inside, content.as_bytes());
            }
            return Ok(text.into_bytes());
        }
        let place = match self.missing {
            Missing::Fail => {
                return refuse("Cannot edit marked block. Markers were not found in file.");
            }
            Missing::Append => text.len(),
            Missing::Prepend => 0,
            Missing::Before(pattern) => first_match(&text, pattern)?,
            Missing::After(pattern) => first_match(&text, pattern)? + 1,
        };
        text.insert(place, end.as_bytes());
        text.splice(place..place, content.as_bytes());
        text.insert(place, start.as_bytes());
        Ok(text.into_bytes())
    }
}

fn first_match(text: &Text, pattern: &str) -> Result<usize, Error> {
    let compiled = Regexp::new(pattern, Flags::default())?;
    for (place, line) in text.iter().enumerate() {
        if compiled.is_found(line)? {
            return Ok(place);
        }
    }
    refuse(format!(
        "the file has neither the markers nor a line that matches {pattern}"
    ))
}
