//! Where a value stands, and what is wrong there.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

/// A line of a file, counted from 1.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Location {
    pub path: Arc<Path>,
    pub line: usize,
}

/// Why a text is not usable YAML. The cause never quotes the text, which may hold a secret.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{location}: {cause}")]
pub struct Error {
    pub location: Location,
    pub cause: String,
}

impl Location {
    pub fn new(path: &Path, line: usize) -> Self {
        let path = path.into();
        Self { path, line }
    }

    pub(crate) fn refuse(&self, cause: impl fmt::Display) -> Error {
        Error {
            location: self.clone(),
            cause: cause.to_string(),
        }
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, line {}", self.path.display(), self.line)
    }
}
