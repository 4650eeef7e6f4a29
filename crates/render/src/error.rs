//! Why a file could not be rendered, and where.

use std::fmt;

/// The most of a line that an error repeats.
const MAX_QUOTED_BYTES: usize = 200;

#[derive(Debug, PartialEq, Eq)]
pub struct Error {
    pub cause: String,
    /// The line that failed, and then each import that led to it.
    pub places: Vec<Place>,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Place {
    pub file: String,
    /// Counted from 1.
    pub line: usize,
    pub source: String,
}

impl Place {
    pub(crate) fn new(file: &str, text: &str, line: usize) -> Self {
        let source = text.lines().nth(line.saturating_sub(1)).unwrap_or("");
        let source = source.trim();
        Self {
            file: file.to_owned(),
            line,
            source: source[..source.floor_char_boundary(MAX_QUOTED_BYTES)].to_owned(),
        }
    }
}

impl Error {
    pub fn new(cause: impl fmt::Display) -> Self {
        Self {
            cause: cause.to_string(),
            places: Vec::new(),
        }
    }

    /// The same without the text of any line, for a file that may hold secrets.
    pub fn without_source(mut self) -> Self {
        self.places.iter_mut().for_each(|at| at.source.clear());
        self
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.cause)?;
        for (index, Place { file, line, source }) in self.places.iter().enumerate() {
            let link = if index == 0 { "in" } else { "from" };
            write!(f, "\n  {link} {file}, line {line}")?;
            if !source.is_empty() {
                write!(f, ": {source}")?;
            }
        }
        Ok(())
    }
}

impl std::error::Error for Error {}

/// A failure inside a filter, a method or a function.
pub(crate) fn refuse(cause: impl fmt::Display) -> minijinja::Error {
    minijinja::Error::new(minijinja::ErrorKind::InvalidOperation, cause.to_string())
}

pub(crate) type Evaluated<T = crate::Data> = Result<T, minijinja::Error>;
