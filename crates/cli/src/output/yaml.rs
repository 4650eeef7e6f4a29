//! YAML that reads back as the same value under the rules of both 1.1 and 1.2.

use brine_protocol::Value;

use super::{sorted, text};

/// A parser looks at most 1024 characters ahead for a key's colon. A longer key needs a `?`.
const MAX_IMPLICIT_KEY_BYTES: usize = 1000;

/// Without an `indent`, the document is one line.
pub(super) fn render(value: &Value, indent: Option<usize>) -> String {
    let Some(step) = indent else {
        return inline(value, Context::Flow);
    };
    let mut writer = Writer {
        out: String::new(),
        step: step.max(2),
    };
    writer.block(value, 0);
    writer.out
}

#[derive(Clone, Copy, PartialEq)]
enum Context {
    Block,
    /// Between brackets or braces.
    Flow,
}

struct Writer {
    out: String,
    step: usize,
}

impl Writer {
    /// Writes `value` from where the cursor is, and its further lines from `column`.
    fn block(&mut self, value: &Value, column: usize) {
        match value {
            Value::Array(items) if !items.is_empty() => {
                for (index, item) in items.iter().enumerate() {
                    if index > 0 {
                        self.break_line(column);
                    }
                    let width = if has_members(item) { self.step } else { 2 };
                    self.out += &format!("{:width$}", '-');
                    self.block(item, column + width);
                }
            }
            Value::Object(map) if !map.is_empty() => {
                for (index, (key, item)) in sorted(map).into_iter().enumerate() {
                    if index > 0 {
                        self.break_line(column);
                    }
                    self.entry(key, item, column);
                }
            }
            _ => self.out += &inline(value, Context::Block),
        }
    }

    fn entry(&mut self, key: &str, value: &Value, column: usize) {
        let key = string(key, Context::Block);
        if key.len() > MAX_IMPLICIT_KEY_BYTES {
            self.out.extend(["? ", &key]);
            self.break_line(column);
        } else {
            self.out += &key;
        }
        self.out.push(':');
        let column = if value.is_array() {
            column
        } else {
            column + self.step
        };
        if has_members(value) {
            self.break_line(column);
        } else {
            self.out.push(' ');
        }
        self.block(value, column);
    }

    fn break_line(&mut self, column: usize) {
        self.out.push('\n');
        self.out.extend(std::iter::repeat_n(' ', column));
    }
}

fn has_members(value: &Value) -> bool {
    match value {
        Value::Array(items) => !items.is_empty(),
        Value::Object(map) => !map.is_empty(),
        _ => false,
    }
}

fn inline(value: &Value, context: Context) -> String {
    match value {
        Value::Null | Value::Bool(_) => value.to_string(),
        Value::Number(number) => match text::number(number) {
            // In YAML 1.1 a float must have a point.
            spelt if !spelt.contains('.') => spelt.replace('e', ".0e"),
            spelt => spelt,
        },
        Value::String(content) => string(content, context),
        Value::Array(items) => {
            let items: Vec<_> = items
                .iter()
                .map(|item| inline(item, Context::Flow))
                .collect();
            format!("[{}]", items.join(", "))
        }
        Value::Object(map) => {
            let entries = sorted(map).into_iter().map(|(key, item)| {
                let key = string(key, Context::Flow);
                let mark = if key.len() > MAX_IMPLICIT_KEY_BYTES {
                    "? "
                } else {
                    ""
                };
                format!("{mark}{key}: {}", inline(item, Context::Flow))
            });
            format!("{{{}}}", entries.collect::<Vec<_>>().join(", "))
        }
    }
}

fn string(content: &str, context: Context) -> String {
    if content.contains(text::needs_escape) {
        text::double_quoted(content)
    } else if looks_like_syntax(content, context) || looks_like_another_type(content) {
        format!("'{}'", content.replace('\'', "''"))
    } else {
        content.to_owned()
    }
}

fn looks_like_syntax(content: &str, context: Context) -> bool {
    !content.starts_with(|c: char| c.is_alphanumeric() || matches!(c, '/' | '_' | '(' | '$'))
        || content.ends_with(|c: char| c == ':' || c.is_whitespace())
        || content.contains(": ")
        || content.contains(" #")
        || (context == Context::Flow && content.contains([',', ':', '?', '[', ']', '{', '}']))
}

/// Errs towards yes, as a needless quote does no harm.
fn looks_like_another_type(content: &str) -> bool {
    const WORDS: [&str; 9] = ["true", "false", "yes", "no", "y", "n", "on", "off", "null"];
    if !content.starts_with(|c: char| c.is_ascii_digit()) {
        return WORDS.iter().any(|word| content.eq_ignore_ascii_case(word));
    }
    let is_number_or_time = content
        .chars()
        .all(|c| c.is_ascii_digit() || "_:.+-eEtTZ ".contains(c));
    let is_version_or_address = content.matches('.').count() > 1;
    let has_radix = matches!(
        content.get(..2),
        Some("0x" | "0o" | "0b" | "0X" | "0O" | "0B")
    );
    has_radix || (is_number_or_time && !is_version_or_address)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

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
    fn text_that_yaml_would_misread_is_quoted() {
        let types =
            "yes|No|y|null|~|007|1_000|1e3|.5|.inf|-1|0x1F|12:30|2024-01-02 10:00:00.5|=|<<";
        let syntax = "| a|a |a:|a: b|a #b|- a|---|*a|&a|!a|[a]|{a}|%a|@a|\"a\"";
        for content in types.split('|').chain(syntax.split('|')) {
            assert_eq!(render(&content.into(), Some(2)), format!("'{content}'"));
        }
        assert_eq!(render(&"'a'".into(), Some(2)), "'''a'''");
        assert_eq!(
            render(&"a\n\x1b\u{85}".into(), Some(2)),
            r#""a\n\u001b\u0085""#
        );
    }

    #[test]
    fn ordinary_text_is_not() {
        for content in [
            "web1",
            "10.0.0.1",
            "/bin/sh -c x",
            "é",
            "it's",
            "12:ff",
            "a#b",
        ] {
            assert_eq!(render(&content.into(), Some(2)), content);
        }
    }

    #[test]
    fn a_long_key_reads_back() {
        let value = json!([{"k".repeat(2000): [1], "z": {"k".repeat(2000): {"a": 1}}}]);
        for indent in [None, Some(2), Some(4)] {
            assert_eq!(
                serde_saphyr::from_str::<Value>(&render(&value, indent)).unwrap(),
                value
            );
        }
    }
}
