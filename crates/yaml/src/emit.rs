//! Writes YAML that reads back as the same value under the rules of both 1.1 and 1.2.

use std::fmt::{self, Write};

use serde_json::{Map, Value};

use crate::spell::{self, Context, Quoting};

/// A parser looks at most 1024 characters ahead for a name's colon. A longer name needs a `?`.
const MAX_IMPLICIT_KEY_BYTES: usize = 1000;

#[derive(Clone, Copy, Debug)]
pub struct Emitter {
    /// Spaces for each level. `None` writes one line.
    indent: Option<usize>,
    sorts_names: bool,
    quoting: Quoting,
}

impl Emitter {
    /// The layout of Salt's `yaml` outputter, with sorted names. An indent below 2 counts as 2,
    /// and without one the document is one line.
    pub fn for_people(indent: Option<usize>) -> Self {
        Self {
            indent: indent.map(|step| step.max(2)),
            sorts_names: true,
            quoting: Quoting::IfNeeded,
        }
    }

    /// One line, with names in the order that they have.
    pub fn one_line(quoting: Quoting) -> Self {
        Self {
            indent: None,
            sorts_names: false,
            quoting,
        }
    }

    /// The document, without a line feed at its end.
    pub fn display(self, value: &Value) -> impl fmt::Display {
        fmt::from_fn(move |out| match self.indent {
            Some(step) => self.block(out, value, 0, step),
            None => self.inline(out, value, Context::Flow),
        })
    }

    /// Writes `value` from where the cursor is, and its further lines from `column`.
    fn block(self, out: &mut impl Write, value: &Value, column: usize, step: usize) -> fmt::Result {
        match value {
            Value::Array(items) if !items.is_empty() => {
                for (index, item) in items.iter().enumerate() {
                    if index > 0 {
                        break_line(out, column)?;
                    }
                    let width = if has_members(item) { step } else { 2 };
                    write!(out, "{:width$}", '-')?;
                    self.block(out, item, column + width, step)?;
                }
            }
            Value::Object(map) if !map.is_empty() => {
                for (index, (name, item)) in self.entries(map).into_iter().enumerate() {
                    if index > 0 {
                        break_line(out, column)?;
                    }
                    if self.name(out, name, Context::Block)? == Key::Explicit {
                        break_line(out, column)?;
                    }
                    out.write_char(':')?;
                    let column = if item.is_array() {
                        column
                    } else {
                        column + step
                    };
                    if has_members(item) {
                        break_line(out, column)?;
                    } else {
                        out.write_char(' ')?;
                    }
                    self.block(out, item, column, step)?;
                }
            }
            _ => self.inline(out, value, Context::Block)?,
        }
        Ok(())
    }

    fn inline(self, out: &mut impl Write, value: &Value, context: Context) -> fmt::Result {
        match value {
            Value::Null | Value::Bool(_) => write!(out, "{value}"),
            Value::Number(number) => spell::write_number(out, number),
            Value::String(text) => spell::write_string(out, text, self.quoting, context),
            Value::Array(items) => {
                out.write_char('[')?;
                for (index, item) in items.iter().enumerate() {
                    out.write_str(if index > 0 { ", " } else { "" })?;
                    self.inline(out, item, Context::Flow)?;
                }
                out.write_char(']')
            }
            Value::Object(map) => {
                out.write_char('{')?;
                for (index, (name, item)) in self.entries(map).into_iter().enumerate() {
                    out.write_str(if index > 0 { ", " } else { "" })?;
                    self.name(out, name, Context::Flow)?;
                    out.write_str(": ")?;
                    self.inline(out, item, Context::Flow)?;
                }
                out.write_char('}')
            }
        }
    }

    fn name(self, out: &mut impl Write, name: &str, context: Context) -> Result<Key, fmt::Error> {
        let mut spelt = String::new();
        spell::write_string(&mut spelt, name, self.quoting, context)?;
        if spelt.len() > MAX_IMPLICIT_KEY_BYTES {
            write!(out, "? {spelt}").map(|()| Key::Explicit)
        } else {
            out.write_str(&spelt).map(|()| Key::Implicit)
        }
    }

    fn entries(self, map: &Map<String, Value>) -> Vec<(&String, &Value)> {
        let mut entries: Vec<_> = map.iter().collect();
        if self.sorts_names {
            entries.sort_unstable_by_key(|(name, _)| *name);
        }
        entries
    }
}

/// Whether a name was written after a `?`.
#[derive(PartialEq)]
enum Key {
    Explicit,
    Implicit,
}

fn break_line(out: &mut impl Write, column: usize) -> fmt::Result {
    write!(out, "\n{:column$}", "")
}

fn has_members(value: &Value) -> bool {
    match value {
        Value::Array(items) => !items.is_empty(),
        Value::Object(map) => !map.is_empty(),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn render(value: &Value, indent: Option<usize>) -> String {
        Emitter::for_people(indent).display(value).to_string()
    }

    #[test]
    fn the_layout_is_pyyamls() {
        let value =
            json!({"w": {"l": [1, [2, 3], {"k": "v", "j": 1e16}], "d": {"e": {}, "m": []}}});
        let expected = "\
w:
  d:
    e: {}
    m: []
  l:
  - 1
  - - 2
    - 3
  - j: 1.0e+16
    k: v";
        assert_eq!(render(&value, Some(2)), expected);
        let value = json!({"a": [{"b": "c,d", "e": null}]});
        assert_eq!(render(&value, Some(4)), "a:\n-   b: c,d\n    e: null");
        assert_eq!(render(&value, None), "{a: [{b: 'c,d', e: null}]}");
    }

    #[test]
    fn one_line_keeps_the_order_of_names() {
        let value = json!({"b": [1e-7, "x"], "a": null});
        let line = Emitter::one_line(Quoting::Double).display(&value);
        assert_eq!(line.to_string(), r#"{"b": [1.0e-07, "x"], "a": null}"#);
    }

    #[test]
    fn a_long_key_reads_back() {
        let value = json!([{"k".repeat(2000): [1], "z": {"k".repeat(2000): {"a": 1}}}]);
        for indent in [None, Some(2), Some(4)] {
            assert_eq!(
                crate::read_argument(&render(&value, indent), crate::Typing::Salt).unwrap(),
                value
            );
        }
    }
}
