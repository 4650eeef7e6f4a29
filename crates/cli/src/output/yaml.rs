//! YAML that reads back as the same value under the rules of both 1.1 and 1.2.

use brine_protocol::Value;

use super::page::Page;
use super::{sorted, text};

/// A parser looks at most 1024 characters ahead for a key's colon. A longer key needs a `?`.
const MAX_IMPLICIT_KEY_BYTES: usize = 1000;

/// Without an `indent`, the document is one line.
pub(super) fn write(page: &mut Page, value: &Value, indent: Option<usize>) {
    let Some(step) = indent.map(|step| step.max(2)) else {
        return inline(page, value, Context::Flow);
    };
    Writer { page, step }.block(value, 0);
}

#[derive(Clone, Copy, PartialEq)]
enum Context {
    Block,
    /// Between brackets or braces.
    Flow,
}

struct Writer<'a, 'b> {
    page: &'a mut Page<'b>,
    step: usize,
}

impl Writer<'_, '_> {
    /// Writes `value` from where the cursor is, and its further lines from `column`.
    fn block(&mut self, value: &Value, column: usize) {
        match value {
            Value::Array(items) if !items.is_empty() => {
                for (index, item) in items.iter().enumerate() {
                    if index > 0 {
                        self.page.break_line(column);
                    }
                    let width = if has_members(item) { self.step } else { 2 };
                    write!(self.page, "{:width$}", '-');
                    self.block(item, column + width);
                }
            }
            Value::Object(map) if !map.is_empty() => {
                for (index, (key, item)) in sorted(map).into_iter().enumerate() {
                    if index > 0 {
                        self.page.break_line(column);
                    }
                    self.entry(key, item, column);
                }
            }
            _ => inline(self.page, value, Context::Block),
        }
    }

    fn entry(&mut self, key: &str, value: &Value, column: usize) {
        let key = Page::collect(|page| string(page, key, Context::Block));
        if key.len() > MAX_IMPLICIT_KEY_BYTES {
            write!(self.page, "? {key}");
            self.page.break_line(column);
        } else {
            self.page.push(&key);
        }
        self.page.push(":");
        let column = if value.is_array() {
            column
        } else {
            column + self.step
        };
        if has_members(value) {
            self.page.break_line(column);
        } else {
            self.page.push(" ");
        }
        self.block(value, column);
    }
}

fn has_members(value: &Value) -> bool {
    match value {
        Value::Array(items) => !items.is_empty(),
        Value::Object(map) => !map.is_empty(),
        _ => false,
    }
}

fn inline(page: &mut Page, value: &Value, context: Context) {
    match value {
        Value::Null | Value::Bool(_) => write!(page, "{value}"),
        Value::Number(number) => match text::number(number) {
            // In YAML 1.1 a float must have a point.
            spelt if !spelt.contains('.') => page.push(&spelt.replace('e', ".0e")),
            spelt => page.push(&spelt),
        },
        Value::String(content) => string(page, content, context),
        Value::Array(items) => {
            page.push("[");
            for (index, item) in items.iter().enumerate() {
                page.push(if index > 0 { ", " } else { "" });
                inline(page, item, Context::Flow);
            }
            page.push("]");
        }
        Value::Object(map) => {
            page.push("{");
            for (index, (key, item)) in sorted(map).into_iter().enumerate() {
                page.push(if index > 0 { ", " } else { "" });
                let key = Page::collect(|page| string(page, key, Context::Flow));
                if key.len() > MAX_IMPLICIT_KEY_BYTES {
                    page.push("? ");
                }
                write!(page, "{key}: ");
                inline(page, item, Context::Flow);
            }
            page.push("}");
        }
    }
}

fn string(page: &mut Page, content: &str, context: Context) {
    if content.contains(text::needs_escape) {
        text::write_double_quoted(page, content);
    } else if looks_like_syntax(content, context) || looks_like_another_type(content) {
        text::write_single_quoted(page, content);
    } else {
        page.push(content);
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

    fn render(value: &Value, indent: Option<usize>) -> String {
        Page::collect(|page| write(page, value, indent))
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
