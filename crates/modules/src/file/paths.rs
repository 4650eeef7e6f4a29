//! The paths that a glob or a link stands for.

use std::fs;
use std::path::{Component, Path, PathBuf};

use crate::reply::{Answer, invalid};

/// As many as Linux follows.
const MAX_LINKS: usize = 40;

/// As in a shell, a wildcard does not match the dot that starts a name. Only `**` passes through such names.
pub(super) fn expand(pattern: &Path) -> Answer<Vec<PathBuf>> {
    let text = pattern.to_string_lossy();
    let matches = glob::glob(&text).map_err(|error| invalid(error.to_string()))?;
    let is_hidden = |part: Component<'_>| part.as_os_str().as_encoded_bytes().starts_with(b".");
    let is_meant = |path: &PathBuf| {
        let mut parts = path.components().zip(pattern.components());
        text.contains("**") || parts.all(|(found, asked)| is_hidden(asked) || !is_hidden(found))
    };
    Ok(matches.flatten().filter(is_meant).collect())
}

/// Where a path finally leads, even if nothing is there.
pub(super) fn destination(path: &Path) -> Answer<PathBuf> {
    let mut end = std::path::absolute(path)?;
    for _ in 0..=MAX_LINKS {
        let Ok(target) = fs::read_link(&end) else {
            return super::tree::real_path(&end);
        };
        end.pop();
        end.push(target);
    }
    Err(format!("{} leads through too many links", path.display()).into())
}
