//! Explains the slips that people make in YAML.

use std::path::Path;

use granit_parser::{ErrorKind, ScanError};

use crate::{Error, Location};

const MISSING_SPACE: &str = "a space must follow the colon, as in `name: value`";
const TAB: &str = "YAML does not allow a tab here; use spaces";
const FENCE: &str = "this is a Markdown code fence; remove the line";
pub(crate) const ODD_SPACE: &str =
    "this line has a no-break or other special space; type a plain one";

/// A space that YAML takes for text. Text that is pasted from a web page often has them.
pub(crate) fn is_odd_space(c: char) -> bool {
    c.is_whitespace() && !c.is_ascii()
}

/// Names the slip that was made, which is often not where the parser stopped.
pub(crate) fn explain(path: &Path, text: &str, error: &ScanError) -> Error {
    let mut line = error.marker().line();
    if matches!(error.kind(), ErrorKind::TabInPlainScalar) {
        // The parser points at the value above the tab.
        let mut below = (1..).zip(text.lines()).skip(line);
        line = below
            .find(|(_, text)| slip(text) == Some(TAB))
            .map_or(line, |(number, _)| number);
    }
    let cause = match error.kind() {
        // The parser's own words would give away a character of a secret.
        ErrorKind::UnexpectedCharacter { .. } => {
            "a value cannot start with this character; put it in quotes".to_owned()
        }
        ErrorKind::UnknownAnchor => "a value that starts with `*` needs quotes".to_owned(),
        ErrorKind::MappingValueNotAllowed | ErrorKind::InvalidColonPlacement => {
            "unexpected colon; check the indentation, and quote a value that holds `: `".to_owned()
        }
        ErrorKind::SimpleKeyExpected => "expected `name: value`".to_owned(),
        _ => format!("broken YAML: {}", error.info()),
    };
    slip_near(path, text, line).unwrap_or_else(|| Location::new(path, line).refuse(cause))
}

/// Looks for a common slip on `line` and on the last line with content before it.
pub(crate) fn slip_near(path: &Path, text: &str, line: usize) -> Option<Error> {
    let has_content =
        |(_, line): &(usize, &str)| !line.trim().is_empty() && !line.trim().starts_with('#');
    let lines: Vec<_> = (1..=line).zip(text.lines()).filter(has_content).collect();
    let nearest = &lines[lines.len().saturating_sub(2)..];
    nearest
        .iter()
        .find_map(|(number, line)| Some(Location::new(path, *number).refuse(slip(line)?)))
}

fn slip(line: &str) -> Option<&'static str> {
    if line.trim_start_matches(' ').starts_with('\t') {
        return Some(TAB);
    }
    if line.starts_with("```") {
        return Some(FENCE);
    }
    let (name, rest) = line.trim_start().split_once(':')?;
    if rest.starts_with(is_odd_space) {
        return Some(ODD_SPACE);
    }
    let is_name = !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || c == '_');
    let is_joined = rest.starts_with(|c| c != ' ' && c != '\t') && !rest.contains(": ");
    (is_name && is_joined).then_some(MISSING_SPACE)
}
