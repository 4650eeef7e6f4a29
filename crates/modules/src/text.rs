//! Text that fits in a return.

use std::borrow::Cow;
use std::fs;
use std::path::Path;

use brine_protocol::Value;

/// The room that is kept for the marks, field names and numbers around a function's text.
pub(crate) const MARGIN: usize = 1024;

/// At most `room` bytes of text, and whether that is all of it. Bytes that are not UTF-8 become
/// U+FFFD; without any, nothing is copied.
pub(crate) fn decode(bytes: Vec<u8>, room: usize) -> (String, bool) {
    let mut text = String::from_utf8(bytes).unwrap_or_else(|error| {
        let mut text = String::new();
        for chunk in error.as_bytes().utf8_chunks() {
            text += chunk.valid();
            if !chunk.invalid().is_empty() {
                text.push(char::REPLACEMENT_CHARACTER);
            }
            if text.len() > room {
                break;
            }
        }
        text
    });
    let is_whole = text.len() <= room;
    text.truncate(text.floor_char_boundary(room));
    (text, is_whole)
}

/// An upper bound on the bytes that `value` takes when encoded.
pub(crate) fn size(value: &Value) -> usize {
    const HEADER: usize = 9;
    HEADER
        + match value {
            Value::String(text) => text.len(),
            Value::Array(items) => items.iter().map(size).sum(),
            Value::Object(mapping) => mapping
                .iter()
                .map(|(name, value)| HEADER + name.len() + size(value))
                .sum(),
            Value::Null | Value::Bool(_) | Value::Number(_) => 0,
        }
}

/// A value as Salt spells it in a message or a file.
pub(crate) fn plain(value: &Value) -> Cow<'_, str> {
    match value {
        Value::String(text) => text.into(),
        Value::Null => "None".into(),
        Value::Bool(true) => "True".into(),
        Value::Bool(false) => "False".into(),
        other => other.to_string().into(),
    }
}

/// A small file of the system, trimmed, if it can be read.
pub(crate) fn read(path: impl AsRef<Path>) -> Option<String> {
    let bytes = fs::read(path).ok()?;
    Some(String::from_utf8_lossy(&bytes).trim().to_owned())
}

/// The `name: value` lines of a text.
pub(crate) fn fields(text: &str) -> impl Iterator<Item = (&str, &str)> {
    let pairs = text.lines().filter_map(|line| line.split_once(':'));
    pairs.map(|(name, value)| (name.trim(), value.trim()))
}

/// The words of each line.
pub(crate) fn rows(text: &str) -> impl Iterator<Item = Vec<&str>> {
    text.lines().map(|line| line.split_whitespace().collect())
}
