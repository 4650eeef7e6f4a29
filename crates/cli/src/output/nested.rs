//! Salt's default layout.

use brine_protocol::Value;

use super::{sorted, text};

pub(super) fn render(value: &Value) -> String {
    let mut out = String::new();
    write(&mut out, value, 0, "");
    out
}

/// `bullet` stands before the first line of a scalar.
fn write(out: &mut String, value: &Value, indent: usize, bullet: &str) {
    match value {
        Value::Null => line(out, indent, bullet, "None"),
        Value::Bool(true) => line(out, indent, bullet, "True"),
        Value::Bool(false) => line(out, indent, bullet, "False"),
        Value::Number(number) => line(out, indent, bullet, &text::number(number)),
        Value::String(string) => {
            // A lone carriage return ends a line too: progress meters are full of them.
            let mut lines = string.lines().flat_map(|line| line.split('\r'));
            if let Some(first) = lines.next() {
                line(out, indent, bullet, first);
            }
            lines.for_each(|rest| line(out, indent + bullet.len(), "", rest));
        }
        Value::Array(items) => {
            for item in items {
                if item.is_array() || item.is_object() {
                    line(out, indent, "", "|_");
                    write(out, item, indent + 2, "");
                } else {
                    write(out, item, indent, "- ");
                }
            }
        }
        Value::Object(map) => {
            if indent > 0 {
                line(out, indent, "", "----------");
            }
            for (key, value) in sorted(map) {
                line(out, indent, "", &format!("{key}:"));
                write(out, value, indent + 4, "");
            }
        }
    }
}

fn line(out: &mut String, indent: usize, bullet: &str, content: &str) {
    out.extend(std::iter::repeat_n(' ', indent));
    out.extend([bullet, &text::harmless(content), "\n"]);
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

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
