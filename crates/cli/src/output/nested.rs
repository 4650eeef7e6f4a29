//! Salt's default layout.

use brine_protocol::Value;

use super::page::Page;
use super::{sorted, text};

pub(super) const RED: &str = "\x1b[0;31m";
pub(super) const GREEN: &str = "\x1b[0;32m";
pub(super) const CYAN: &str = "\x1b[0;36m";
pub(super) const BOLD_YELLOW: &str = "\x1b[0;1;33m";
pub(super) const RESET: &str = "\x1b[0;0m";

/// What is written before each part of a document, and after any of them.
#[derive(Clone, Copy, Default)]
pub(super) struct Palette {
    map: &'static str,
    list: &'static str,
    text: &'static str,
    constant: &'static str,
    end: &'static str,
}

impl Palette {
    pub(super) const SUCCESS: Self = Self {
        map: CYAN,
        list: GREEN,
        text: GREEN,
        constant: BOLD_YELLOW,
        end: RESET,
    };
    pub(super) const FAILURE: Self = Self {
        map: RED,
        list: RED,
        text: RED,
        ..Self::SUCCESS
    };

    pub(super) fn has_color(self) -> bool {
        !self.end.is_empty()
    }

    pub(super) fn is_failure(self) -> bool {
        self.text == RED
    }

    pub(super) fn without_failure(self) -> Self {
        if self.is_failure() {
            Self::SUCCESS
        } else {
            self
        }
    }
}

pub(super) fn write(page: &mut Page, value: &Value, palette: Palette) {
    write_at(page, value, 0, palette);
}

pub(super) fn write_at(page: &mut Page, value: &Value, indent: usize, palette: Palette) {
    Writer { page, palette }.value(value, indent, "");
}

struct Writer<'a, 'b> {
    page: &'a mut Page<'b>,
    palette: Palette,
}

impl Writer<'_, '_> {
    /// `bullet` stands before the first line of a scalar.
    fn value(&mut self, value: &Value, indent: usize, bullet: &str) {
        let palette = self.palette;
        match value {
            Value::Null => self.line(indent, palette.constant, bullet, "None"),
            Value::Bool(true) => self.line(indent, palette.constant, bullet, "True"),
            Value::Bool(false) => self.line(indent, palette.constant, bullet, "False"),
            Value::Number(number) => {
                self.line(indent, palette.constant, bullet, &text::number(number));
            }
            Value::String(string) => {
                let mut lines = text::lines(string);
                if let Some(first) = lines.next() {
                    self.line(indent, palette.text, bullet, first);
                }
                lines.for_each(|rest| self.line(indent + bullet.len(), palette.text, "", rest));
            }
            Value::Array(items) => {
                for item in items {
                    if item.is_array() || item.is_object() {
                        self.line(indent, palette.list, "", "|_");
                        self.value(item, indent + 2, "");
                    } else {
                        self.value(item, indent, "- ");
                    }
                }
            }
            Value::Object(map) => {
                if indent > 0 {
                    self.line(indent, palette.map, "", "----------");
                }
                for (key, value) in sorted(map) {
                    self.paint(indent, palette.map, "", key);
                    self.page.push(":\n");
                    self.value(value, indent + 4, "");
                }
            }
        }
    }

    fn line(&mut self, indent: usize, color: &str, bullet: &str, content: &str) {
        self.paint(indent, color, bullet, content);
        self.page.push("\n");
    }

    fn paint(&mut self, indent: usize, color: &str, bullet: &str, content: &str) {
        self.page.spaces(indent);
        self.page.push(color);
        self.page.push(bullet);
        text::write_harmless(self.page, content);
        self.page.push(self.palette.end);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn render(value: &Value) -> String {
        Page::collect(|page| write(page, value, Palette::default()))
    }

    #[test]
    fn maps_are_sorted_and_ruled() {
        let value = json!({"web1": {"z": 1.5, "l": [true, [2], {"k": null}], "e": {}}});
        let expected = "\
web1:
    ----------
    e:
        ----------
    l:
        - True
        |_
          - 2
        |_
          ----------
          k:
              None
    z:
        1.5
";
        assert_eq!(render(&value), expected);
    }

    #[test]
    fn every_line_of_a_string_is_indented() {
        assert_eq!(
            render(&json!({"a": "x\r\n\ny\rz"})),
            "a:\n    x\n    \n    y\n    z\n"
        );
        assert_eq!(
            render(&json!(["a\nb", "", null, []])),
            "- a\n  b\n- None\n|_\n"
        );
    }

    #[test]
    fn a_minion_can_neither_drive_the_terminal_nor_pose_as_another() {
        let value = json!({"a": {"k\nweb2": "\x1b]0;x\x07"}});
        let expected = "a:\n    ----------\n    k\\x0aweb2:\n        \\x1b]0;x\\x07\n";
        assert_eq!(render(&value), expected);
    }
}
