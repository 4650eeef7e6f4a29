//! JSON as Python writes it.

use std::fmt::Write;

use minijinja::value::ValueKind;

use crate::{Data, Dict, Error, MAX_TEXT_BYTES, Place, from_json, items, python};

/// The widest indentation that a caller may ask for.
const MAX_INDENT: usize = 64;

#[derive(Clone, Default)]
pub struct Layout {
    /// Spaces for each level. `None` writes one line.
    pub indent: Option<usize>,
    pub sorts_keys: bool,
    pub is_ascii: bool,
    /// What stands between two items, and between a key and its value.
    pub separators: Option<(String, String)>,
}

pub fn load(file: &str, text: &str) -> Result<Data, Error> {
    let refuse = |error: serde_json::Error| Error {
        cause: format!("this is not JSON: {error}"),
        places: vec![Place::new(file, text, error.line())],
    };
    let value = serde_json::from_str(text.trim_start_matches('\u{feff}'));
    Ok(from_json(&value.map_err(refuse)?))
}

/// A key as JSON spells it.
pub(crate) fn key(key: &Data) -> String {
    match key.kind() {
        ValueKind::None => "null".to_owned(),
        ValueKind::Bool => key.is_true().to_string(),
        _ => python::str(key),
    }
}

impl Layout {
    pub fn dump(&self, value: &Data) -> Result<String, Error> {
        let mut out = String::new();
        self.write(&mut out, value, 0).map(|()| out)
    }

    fn write(&self, out: &mut String, value: &Data, level: usize) -> Result<(), Error> {
        if out.len() > MAX_TEXT_BYTES {
            return Err(Error::new("the JSON is too large"));
        } else if let Some(mapping) = Dict::of(value) {
            let mut entries = mapping.entries();
            if self.sorts_keys {
                entries.sort_by(|a, b| a.0.cmp(&b.0));
            }
            let members = entries.into_iter().map(|(key, value)| (Some(key), value));
            return self.members(out, ['{', '}'], members.collect(), level);
        } else if let Some(items) = items(value) {
            let members = items.into_iter().map(|item| (None, item));
            return self.members(out, ['[', ']'], members.collect(), level);
        }
        match value.kind() {
            ValueKind::String | ValueKind::Bytes => self.text(out, &value.to_string()),
            ValueKind::None | ValueKind::Bool => out.push_str(&key(value)),
            ValueKind::Number => {
                let number = python::repr(value);
                out.push_str(&number.replace("inf", "Infinity").replace("nan", "NaN"));
            }
            kind => return Err(Error::new(format_args!("JSON cannot hold this: {kind}"))),
        }
        Ok(())
    }

    fn members(
        &self,
        out: &mut String,
        [open, close]: [char; 2],
        members: Vec<(Option<Data>, Data)>,
        level: usize,
    ) -> Result<(), Error> {
        let (comma, colon) = match (&self.separators, self.indent) {
            (Some((comma, colon)), _) => (comma.as_str(), colon.as_str()),
            (None, Some(_)) => (",", ": "),
            (None, None) => (", ", ": "),
        };
        let break_line = |out: &mut String, level: usize| {
            if let Some(indent) = self.indent {
                _ = write!(out, "\n{:1$}", "", indent.min(MAX_INDENT) * level);
            }
        };
        out.push(open);
        for (index, (name, value)) in members.iter().enumerate() {
            out.push_str(if index > 0 { comma } else { "" });
            break_line(out, level + 1);
            if let Some(name) = name {
                self.text(out, &key(name));
                out.push_str(colon);
            }
            self.write(out, value, level + 1)?;
        }
        if !members.is_empty() {
            break_line(out, level);
        }
        out.push(close);
        Ok(())
    }

    fn text(&self, out: &mut String, text: &str) {
        for c in serde_json::Value::from(text).to_string().chars() {
            if c < '\x7f' || !self.is_ascii {
                out.push(c);
                continue;
            }
            for unit in c.encode_utf16(&mut [0; 2]) {
                _ = write!(out, "\\u{unit:04x}");
            }
        }
    }
}
