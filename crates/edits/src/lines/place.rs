//! One line, placed by the lines around it.

use brine_pattern::{Flags, Regexp};

use super::{Error, Text, holds, refuse};

#[derive(Clone, Copy, PartialEq)]
pub enum Edit {
    Delete,
    Replace,
    /// Beside `before` or `after`. Between both, it may take the place of the one line there.
    Ensure,
    Insert,
    InsertAtStart,
    InsertAtEnd,
}

/// A pattern finds a line if it is a part of it, or matches in it as a regular expression.
pub struct Line<'a> {
    pub edit: Edit,
    pub content: &'a str,
    /// The line to delete or replace. The default is `content`.
    pub pattern: Option<&'a str>,
    pub before: Option<&'a str>,
    pub after: Option<&'a str>,
    /// Whether it takes the indentation of the line that it is put beside.
    pub indents: bool,
}

impl Line<'_> {
    pub fn apply(&self, old: &[u8]) -> Result<Vec<u8>, Error> {
        let mut text = Text::new(old);
        let wanted = Vec::from_iter(self.content.trim_ascii().split('\n'));
        let is_there = |start: Option<usize>| {
            let is_at = |(line, place): (&&str, usize)| {
                text.get(place).map(<[u8]>::trim_ascii) == Some(line.as_bytes().trim_ascii())
            };
            start.is_some_and(|start| wanted.iter().zip(start..).all(is_at))
        };
        let ends_before = |place: usize| is_there(place.checked_sub(wanted.len()));
        let only = |pattern: Option<&str>, name| match pattern
            .map(|one| find(&text, one))
            .transpose()?
            .as_deref()
        {
            None => Ok(None),
            Some([place]) => Ok(Some(*place)),
            Some(places) => refuse(format!(
                "`{name}` must match exactly one line, but matches {}",
                places.len()
            )),
        };
        let last = text.len().checked_sub(1);
        let (range, model) = match self.edit {
            Edit::Delete => {
                for place in find(&text, self.pattern.unwrap_or(self.content))?
                    .into_iter()
                    .rev()
                {
                    text.lines.remove(place);
                }
                return Ok(text.into_bytes());
            }
            Edit::Replace => match find(&text, self.pattern.unwrap_or(self.content))?.first() {
                Some(place)
                    if wanted.len() > 1
                        && (1..=wanted.len()).any(|more| ends_before(place + more)) =>
                {
                    return Ok(old.to_vec());
                }
                Some(place) => (*place..place + 1, Some(*place)),
                None => return Ok(old.to_vec()),
            },
            Edit::InsertAtStart if is_there(Some(0)) => return Ok(old.to_vec()),
            Edit::InsertAtEnd if ends_before(text.len()) => return Ok(old.to_vec()),
            Edit::InsertAtStart => (0..0, None),
            Edit::InsertAtEnd => (text.len()..text.len(), last),
            Edit::Insert | Edit::Ensure => {
                match (only(self.after, "after")?, only(self.before, "before")?) {
                    (None, None) => {
                        return refuse("give `before` or `after`, or `location` to insert");
                    }
                    (Some(after), Some(before))
                        if (after..before).any(|place| is_there(Some(place))) =>
                    {
                        return Ok(old.to_vec());
                    }
                    (Some(after), Some(before)) if self.edit == Edit::Ensure => {
                        match before.checked_sub(after) {
                            Some(1 | 2) => (after + 1..before, Some(after)),
                            _ => {
                                return refuse(
                                    "`after` and `before` must have at most one line between them",
                                );
                            }
                        }
                    }
                    (_, Some(before)) if ends_before(before) => return Ok(old.to_vec()),
                    (_, Some(before)) => (before..before, Some(before)),
                    (Some(after), None) if is_there(Some(after + 1)) => return Ok(old.to_vec()),
                    (Some(after), None) => (after + 1..after + 1, Some(after)),
                }
            }
        };
        let line = match model
            .and_then(|place| text.get(place))
            .filter(|_| self.indents)
        {
            Some(model) => {
                let margin = &model[..model.len() - model.trim_ascii_start().len()];
                [margin, self.content.as_bytes().trim_ascii_start()].concat()
            }
            None => self.content.into(),
        };
        if range.len() != 1 || text.get(range.start) != Some(&line) {
            text.splice(range.clone(), b"");
            text.insert(range.start, &line);
        }
        Ok(text.into_bytes())
    }
}

fn find(text: &Text, pattern: &str) -> Result<Vec<usize>, Error> {
    if pattern.is_empty() {
        return refuse("a pattern must not be empty");
    }
    // Text such as `f(x` is no regular expression, and is only looked for as it is.
    let compiled = Regexp::new(pattern, Flags::default()).ok();
    let mut places = Vec::new();
    for (place, line) in text.iter().enumerate() {
        if holds(line, pattern)
            || compiled
                .as_ref()
                .map_or(Ok(false), |one| one.is_found(line))?
        {
            places.push(place);
        }
    }
    Ok(places)
}
