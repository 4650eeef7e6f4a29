//! The slips that people make in YAML: one is forgiven, and the others are explained.

use std::net::Ipv6Addr;
use std::path::Path;

use serde_saphyr::granit_parser::{ErrorKind, ScanError};
use zeroize::Zeroizing;

use crate::ConfigError;
use crate::error::Place;

const MISSING_SPACE: &str = "a space must follow the colon, as in `name: value`";
const TAB: &str = "YAML does not allow a tab here; use spaces";
const FENCE: &str = "this is a Markdown code fence; remove the line";
pub(super) const ODD_SPACE: &str =
    "this line has a no-break or other special space; type a plain one";

/// A space that YAML takes for text. Pasting from a web page brings them in.
pub(super) fn is_odd_space(c: char) -> bool {
    c.is_whitespace() && !c.is_ascii()
}

/// Puts quotes around a value such as `[::1]:4506`, which YAML would take for a broken list.
///
/// Only an option's own value, or an entry of its list, is touched: the same characters deeper
/// down may be inside a block of text.
pub(super) fn quote_ipv6(text: &str) -> Zeroizing<String> {
    let mut quoted = Zeroizing::new(String::with_capacity(text.len()));
    let mut in_list = false;
    for line in text.split_inclusive('\n') {
        let mut words = line
            .split_whitespace()
            .take_while(|word| !word.starts_with('#'));
        let (lead, value, more) = (words.next(), words.next(), words.next());
        let is_option =
            line.starts_with(char::is_alphabetic) && lead.is_some_and(|lead| lead.ends_with(':'));
        let is_entry = in_list && lead == Some("-");
        if lead.is_some() {
            in_list = is_entry || (is_option && value.is_none());
        }
        match value
            .filter(|value| (is_option || is_entry) && more.is_none() && is_bracketed_ipv6(value))
        {
            Some(value) => quoted.push_str(&line.replacen(value, &format!("'{value}'"), 1)),
            None => quoted.push_str(line),
        }
    }
    quoted
}

fn is_bracketed_ipv6(value: &str) -> bool {
    let parts = value
        .strip_prefix('[')
        .and_then(|rest| rest.split_once(']'));
    parts.is_some_and(|(ip, port)| {
        ip.parse::<Ipv6Addr>().is_ok() && port.chars().all(|c| c == ':' || c.is_ascii_digit())
    })
}

/// Names the slip that was made, which is often not where the parser stopped.
pub(super) fn explain(path: &Path, text: &str, error: &ScanError) -> ConfigError {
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
    slip_near(path, text, line).unwrap_or_else(|| Place::new(path, line).error(cause))
}

/// Looks for a common slip on `line` and on the last line with content before it.
pub(super) fn slip_near(path: &Path, text: &str, line: usize) -> Option<ConfigError> {
    let has_content =
        |(_, line): &(usize, &str)| !line.trim().is_empty() && !line.trim().starts_with('#');
    let lines: Vec<_> = (1..=line).zip(text.lines()).filter(has_content).collect();
    let nearest = &lines[lines.len().saturating_sub(2)..];
    nearest
        .iter()
        .find_map(|(number, line)| Some(Place::new(path, *number).error(slip(line)?)))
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
