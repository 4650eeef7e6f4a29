//! JSON, laid out as Python does it.

use brine_protocol::Value;

use super::page::Page;
use super::text;

/// Without an `indent`, the document is one line.
pub(super) fn write(page: &mut Page, value: &Value, indent: Option<usize>) {
    Writer { page, indent }.value(value, 0);
}

struct Writer<'a, 'b> {
    page: &'a mut Page<'b>,
    indent: Option<usize>,
}

impl Writer<'_, '_> {
    fn value(&mut self, value: &Value, depth: usize) {
        match value {
            Value::Null | Value::Bool(_) => write!(self.page, "{value}"),
            Value::Number(number) => self.page.push(&text::number(number)),
            Value::String(string) => text::write_double_quoted(self.page, string),
            Value::Array(items) => {
                self.members(["[", "]"], items.iter().map(|item| (None, item)), depth);
            }
            Value::Object(map) => {
                self.members(
                    ["{", "}"],
                    map.iter().map(|(key, item)| (Some(key), item)),
                    depth,
                );
            }
        }
    }

    fn members<'a>(
        &mut self,
        [open, close]: [&str; 2],
        members: impl Iterator<Item = (Option<&'a String>, &'a Value)>,
        depth: usize,
    ) {
        self.page.push(open);
        let mut any = false;
        for (key, value) in members {
            if any {
                self.page
                    .push(if self.indent.is_some() { "," } else { ", " });
            }
            any = true;
            self.break_line(depth + 1);
            if let Some(key) = key {
                text::write_double_quoted(self.page, key);
                self.page.push(": ");
            }
            self.value(value, depth + 1);
        }
        if any {
            self.break_line(depth);
        }
        self.page.push(close);
    }

    fn break_line(&mut self, depth: usize) {
        if let Some(indent) = self.indent {
            self.page.break_line(indent * depth);
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn render(value: &Value, indent: Option<usize>) -> String {
        Page::collect(|page| write(page, value, indent))
    }

    #[test]
    fn keys_keep_their_order_at_any_indent() {
        let value = json!({"z": [1, null], "a": {}});
        assert_eq!(
            render(&value, Some(2)),
            "{\n  \"z\": [\n    1,\n    null\n  ],\n  \"a\": {}\n}"
        );
        assert_eq!(
            render(&value, Some(0)),
            "{\n\"z\": [\n1,\nnull\n],\n\"a\": {}\n}"
        );
        assert_eq!(render(&value, None), r#"{"z": [1, null], "a": {}}"#);
    }

    #[test]
    fn every_character_reads_back_and_no_control_is_left() {
        let all: String = ('\0'..='\u{10100}').collect();
        let value = json!({ &all: all });
        let document = render(&value, None);
        assert!(!document.contains(char::is_control));
        assert_eq!(serde_json::from_str::<Value>(&document).unwrap(), value);
    }
}
