//! Edits any text file line by line. Files are bytes, and a new line ends as the file's first does.

mod block;
mod pairs;
mod place;

use brine_pattern::{Flags, Regexp};

pub use self::block::{Block, Missing};
pub use self::pairs::Pairs;
pub use self::place::{Edit, Line};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Refused(String),
    #[error(transparent)]
    Pattern(#[from] brine_pattern::Error),
}

fn refuse<T>(cause: impl Into<String>) -> Result<T, Error> {
    Err(Error::Refused(cause.into()))
}

/// A file as lines without their ends.
struct Text {
    lines: Vec<(Vec<u8>, &'static [u8])>,
    usual_end: &'static [u8],
}

impl Text {
    fn new(bytes: &[u8]) -> Self {
        let line = |line: &[u8]| {
            let ends: [&'static [u8]; 2] = [b"\r\n", b"\n"];
            let end = ends
                .into_iter()
                .find(|end| line.ends_with(end))
                .unwrap_or(b"");
            (line[..line.len() - end.len()].to_vec(), end)
        };
        let lines: Vec<_> = bytes
            .split_inclusive(|byte| *byte == b'\n')
            .map(line)
            .collect();
        let first_end = lines
            .first()
            .map(|(_, end)| *end)
            .filter(|end| !end.is_empty())
            .or(bytes.ends_with(b"\r").then_some(&b"\r\n"[..]));
        Self {
            usual_end: first_end.unwrap_or(b"\n"),
            lines,
        }
    }

    fn iter(&self) -> impl Iterator<Item = &[u8]> {
        self.lines.iter().map(|(line, _)| &line[..])
    }

    fn get(&self, place: usize) -> Option<&[u8]> {
        self.lines.get(place).map(|(line, _)| &line[..])
    }

    fn len(&self) -> usize {
        self.lines.len()
    }

    /// Puts the lines of `new` in the place of those in `range`.
    fn splice(&mut self, range: std::ops::Range<usize>, new: &[u8]) {
        let new = Self::new(new)
            .lines
            .into_iter()
            .map(|(line, _)| (line, self.usual_end));
        self.lines.splice(range, new.collect::<Vec<_>>());
    }

    fn insert(&mut self, place: usize, new: &[u8]) {
        self.splice(place..place, if new.is_empty() { b"\n" } else { new });
    }

    /// Only the last line may lack an end.
    fn into_bytes(self) -> Vec<u8> {
        let mut bytes = Vec::new();
        for (place, (line, end)) in self.lines.iter().enumerate() {
            let needs_end = end.is_empty() && place + 1 < self.lines.len();
            bytes.extend([&line[..], if needs_end { self.usual_end } else { end }].concat());
        }
        bytes
    }

    /// Whether the lines of `chunk` stand in it, one after the other.
    fn has(&self, chunk: &str, ignores_spaces: bool) -> bool {
        let bare = |text: &Self| -> Vec<Vec<u8>> {
            let is_kept = |byte: &u8| !(ignores_spaces && byte.is_ascii_whitespace());
            let lines = text
                .iter()
                .map(|line| line.iter().copied().filter(is_kept).collect());
            lines
                .filter(|line: &Vec<u8>| !(ignores_spaces && line.is_empty()))
                .collect()
        };
        let wanted = bare(&Self::new(chunk.as_bytes()));
        wanted.is_empty()
            || bare(self)
                .windows(wanted.len())
                .any(|lines| lines == wanted)
    }
}

fn holds(line: &[u8], part: &str) -> bool {
    part.is_empty() || line.windows(part.len()).any(|some| some == part.as_bytes())
}

/// Adds to the end each chunk that the file lacks.
pub fn append(old: &[u8], chunks: &[String], ignores_spaces: bool) -> Vec<u8> {
    let (before, mut text) = (Text::new(old), Text::new(old));
    for chunk in chunks
        .iter()
        .filter(|chunk| !before.has(chunk, ignores_spaces))
    {
        text.insert(text.len(), chunk.as_bytes());
    }
    text.into_bytes()
}

/// Adds to the start each chunk that the file lacks. As a header, all must be at the very start.
pub fn prepend(old: &[u8], chunks: &[String], is_header: bool) -> Vec<u8> {
    let (mut head, mut text) = (Text::new(b""), Text::new(old));
    for chunk in chunks
        .iter()
        .filter(|chunk| is_header || !text.has(chunk, true))
    {
        head.insert(head.len(), chunk.as_bytes());
    }
    if !head.iter().eq(text.iter().take(head.len())) {
        text.insert(0, &head.into_bytes());
    }
    text.into_bytes()
}

/// Puts `mark` before each line that starts with a match, or takes it away. `None` if no line
/// matches, with or without a mark.
pub fn comment(
    old: &[u8],
    pattern: &str,
    mark: &str,
    is_on: bool,
) -> Result<Option<Vec<u8>>, Error> {
    let pattern = Regexp::new(pattern, Flags::default())?;
    let matches = |line: &[u8]| -> Result<bool, Error> {
        Ok(pattern.matches_start(line)? || pattern.matches_start(line.trim_ascii_start())?)
    };
    let mut text = Text::new(old);
    let (mut active, mut commented) = (Vec::new(), Vec::new());
    for (place, line) in text.iter().enumerate() {
        let (margin, mut rest) = line.split_at(line.len() - line.trim_ascii_start().len());
        while let Some(after) = rest
            .strip_prefix(mark.as_bytes())
            .filter(|_| !mark.is_empty())
        {
            rest = after;
        }
        match margin.len() + rest.len() == line.len() {
            true if matches(line)? => active.push((place, [mark.as_bytes(), line].concat())),
            false if matches(rest)? => commented.push((place, [margin, rest].concat())),
            _ => {}
        }
    }
    let changes = match (is_on, active.is_empty()) {
        (_, true) if commented.is_empty() => return Ok(None),
        (true, _) => active,
        (false, true) => commented,
        (false, false) => Vec::new(),
    };
    for (place, line) in changes {
        text.lines[place].0 = line;
    }
    Ok(Some(text.into_bytes()))
}

#[cfg(test)]
mod tests;
