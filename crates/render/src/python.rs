//! Values as Python prints them.

use std::fmt::Write;

use minijinja::value::ValueKind;

use crate::{Data, Dict, MAX_TEXT_BYTES, items, yaml};

/// Python's `str`.
pub fn str(value: &Data) -> String {
    match value.kind() {
        ValueKind::String | ValueKind::Undefined => value.to_string(),
        _ => repr(value),
    }
}

/// Python's `repr`.
pub fn repr(value: &Data) -> String {
    let mut out = String::new();
    write(&mut out, value, false);
    out
}

/// What `{{ value }}` gives. It is [`str`], but a mapping's values that hold a line break or a tab
/// are quoted so that YAML reads them back.
pub(crate) fn printed(value: &Data) -> String {
    if value.as_object().is_none() {
        return str(value);
    }
    let mut out = String::new();
    write(&mut out, value, true);
    out
}

fn write(out: &mut String, value: &Data, is_for_yaml: bool) {
    // Shared parts can make the text far larger than the value. Whoever takes it refuses this much.
    if out.len() > MAX_TEXT_BYTES {
        return;
    }
    if let Some(mapping) = Dict::of(value) {
        out.push('{');
        for (index, (key, value)) in mapping.entries().iter().enumerate() {
            out.push_str(if index > 0 { ", " } else { "" });
            write(out, key, false);
            out.push_str(": ");
            match value.as_str() {
                Some(text) if is_for_yaml && text.contains(['\n', '\r', '\t']) => {
                    out.push_str(&yaml::double_quoted(text, true));
                }
                _ => write(out, value, is_for_yaml),
            }
        }
        out.push('}');
    } else if let Some(items) = items(value) {
        out.push(if value.is_tuple() { '(' } else { '[' });
        for (index, item) in items.iter().enumerate() {
            out.push_str(if index > 0 { ", " } else { "" });
            write(out, item, is_for_yaml);
        }
        out.push_str(match items.len() {
            _ if !value.is_tuple() => "]",
            1 => ",)",
            _ => ")",
        });
    } else if value.is_undefined() {
        out.push_str("Undefined");
    } else if let Some(number) = as_float(value) {
        out.push_str(&float(number));
    } else if value.kind() == ValueKind::Bytes {
        let bytes = value.as_bytes().unwrap_or_default();
        _ = write!(out, "b'{}'", bytes.escape_ascii());
    } else if let Some(text) = value.as_str() {
        quote(out, text);
    } else {
        _ = write!(out, "{value}");
    }
}

pub(crate) fn as_float(value: &Data) -> Option<f64> {
    (value.is_number() && !value.is_integer()).then(|| value.clone().try_into().ok())?
}

pub(crate) fn float(number: f64) -> String {
    let text = format!("{number:?}").to_lowercase();
    match text.split_once('e') {
        Some((digits, exponent)) => match exponent.strip_prefix('-') {
            Some(exponent) => format!("{digits}e-{exponent:0>2}"),
            None => format!("{digits}e+{exponent:0>2}"),
        },
        None => text,
    }
}

fn quote(out: &mut String, text: &str) {
    let prefers_double = text.contains('\'') && !text.contains('"');
    let mark = if prefers_double { '"' } else { '\'' };
    out.push(mark);
    for c in text.chars() {
        let is_unprintable = c.is_control() || (c.is_whitespace() && c != ' ') || c == '\u{ad}';
        match c {
            '\\' | '\n' | '\r' | '\t' => out.extend(c.escape_default()),
            _ if c == mark => out.extend(['\\', c]),
            ..='\u{ff}' if is_unprintable => _ = write!(out, "\\x{:02x}", u32::from(c)),
            _ if is_unprintable => _ = write!(out, "\\u{:04x}", u32::from(c)),
            _ => out.push(c),
        }
    }
    out.push(mark);
}
