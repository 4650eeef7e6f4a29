//! Takes paths apart and puts them together, as text.

use std::path::PathBuf;

use crate::function::functions;
use crate::reply::Answer;

functions!(
    /// Returns all before the last slash.
    fn dirname(path: String) -> Answer<String> {
        let head = &path[..path.rfind('/').map_or(0, |last| last + 1)];
        let trimmed = head.trim_end_matches('/');
        Ok(if trimmed.is_empty() { head } else { trimmed }.to_owned())
    }

    /// Returns all after the last slash.
    fn basename(path: String) -> Answer<String> {
        Ok(path.rsplit('/').next().unwrap_or_default().to_owned())
    }

    /// Joins parts with slashes. One that starts with a slash drops all before it.
    fn join(#[rest] parts: Vec<String>) -> Answer<String> {
        Ok(PathBuf::from_iter(parts).to_string_lossy().into_owned())
    }

    /// Returns a path without `.`, `..` and doubled slashes. No link is followed.
    fn normpath(path: String) -> Answer<String> {
        let is_absolute = path.starts_with('/');
        let mut parts = Vec::new();
        for part in path.split('/').filter(|part| !matches!(*part, "" | ".")) {
            match part {
                ".." if is_absolute || parts.last().is_some_and(|last| *last != "..") => {
                    _ = parts.pop()
                }
                part => parts.push(part),
            }
        }
        Ok(match parts.join("/") {
            joined if is_absolute => format!("/{joined}"),
            joined if joined.is_empty() => ".".to_owned(),
            joined => joined,
        })
    }
);
