//! Values as Python spells them, and the formats that are built on that.

use brine_protocol::Value;

use super::page::Page;
use super::{sorted, text};

/// The columns of a line of `pprint`.
const WIDTH: usize = 80;

/// Each line of a value, after its name.
pub(super) fn txt(page: &mut Page, value: &Value) {
    match value {
        Value::Object(map) => {
            for (name, value) in map {
                lines(page, &format!("{}: ", text::harmless(name)), value);
            }
        }
        Value::String(_) => raw(page, value),
        _ => pprint(page, value, 1),
    }
}

/// The values without their names, and the items of lists one to a line.
pub(super) fn values_only(page: &mut Page, value: &Value) {
    let mut items = |value: &Value| match value {
        Value::Array(items) => items.iter().for_each(|item| lines(page, "", item)),
        _ => lines(page, "", value),
    };
    match value {
        Value::Object(map) => map.values().for_each(items),
        _ => items(value),
    }
}

pub(super) fn raw(page: &mut Page, value: &Value) {
    lines(page, "", value);
}

/// What Python's `str` gives. Text comes back as it is, and is not yet harmless.
pub(super) fn plain(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        other => Page::collect(|page| literal(page, other, Keys::AsGiven)),
    }
}

fn lines(page: &mut Page, prefix: &str, value: &Value) {
    let Value::String(string) = value else {
        page.push(prefix);
        literal(page, value, Keys::AsGiven);
        return page.push("\n");
    };
    for line in text::lines(string) {
        page.push(prefix);
        text::write_harmless(page, line);
        page.push("\n");
    }
}

#[derive(Clone, Copy)]
enum Keys {
    AsGiven,
    Sorted,
}

fn literal(page: &mut Page, value: &Value, keys: Keys) {
    match value {
        Value::Null => page.push("None"),
        Value::Bool(true) => page.push("True"),
        Value::Bool(false) => page.push("False"),
        Value::Number(number) => page.push(&text::number(number)),
        Value::String(content) => text::write_python(page, content),
        Value::Array(items) => {
            page.push("[");
            for (index, item) in items.iter().enumerate() {
                page.push(if index > 0 { ", " } else { "" });
                literal(page, item, keys);
            }
            page.push("]");
        }
        Value::Object(map) => {
            let entries = match keys {
                Keys::AsGiven => map.iter().collect(),
                Keys::Sorted => sorted(map),
            };
            page.push("{");
            for (index, (key, item)) in entries.into_iter().enumerate() {
                page.push(if index > 0 { ", " } else { "" });
                text::write_python(page, key);
                page.push(": ");
                literal(page, item, keys);
            }
            page.push("}");
        }
    }
}

/// A literal whose lists and maps are broken into lines where they are too wide.
pub(super) fn pprint(page: &mut Page, value: &Value, step: usize) {
    wrapped(page, value, step, 0, 0);
}

/// `closers` is the number of characters that will follow the value on its line.
fn wrapped(page: &mut Page, value: &Value, step: usize, column: usize, closers: usize) {
    let (brackets, members): (_, Vec<_>) = match value {
        _ if fits(value, WIDTH.saturating_sub(column + closers)) => {
            return literal(page, value, Keys::Sorted);
        }
        Value::Array(items) => (["[", "]"], items.iter().map(|item| (None, item)).collect()),
        Value::Object(map) => {
            let entries = sorted(map).into_iter();
            (
                ["{", "}"],
                entries.map(|(key, item)| (Some(key), item)).collect(),
            )
        }
        _ => return literal(page, value, Keys::Sorted),
    };
    page.push(brackets[0]);
    page.spaces(step.saturating_sub(1));
    for (index, (key, item)) in members.iter().enumerate() {
        if index > 0 {
            page.push(",");
            page.break_line(column + step);
        }
        let label = key.map_or_else(String::new, |key| {
            Page::collect(|page| text::write_python(page, key)) + ": "
        });
        page.push(&label);
        let closers = if index + 1 == members.len() {
            closers + 1
        } else {
            1
        };
        // A huge key must not indent every line below it by its length.
        let column = column + step + label.chars().take(WIDTH).count();
        wrapped(page, item, step, column, closers);
    }
    page.push(brackets[1]);
}

fn fits(value: &Value, columns: usize) -> bool {
    // A character takes at most four bytes.
    room_after(value, 4 * columns).is_some()
        && Page::collect(|page| literal(page, value, Keys::Sorted))
            .chars()
            .count()
            <= columns
}

/// Finds out that a value is large without going through all of it.
fn room_after(value: &Value, bytes: usize) -> Option<usize> {
    let bytes = bytes.checked_sub(1)?;
    match value {
        Value::String(content) => bytes.checked_sub(content.len()),
        Value::Array(items) => items
            .iter()
            .try_fold(bytes, |left, item| room_after(item, left)),
        Value::Object(map) => map.iter().try_fold(bytes, |left, (key, item)| {
            room_after(item, left.checked_sub(key.len())?)
        }),
        _ => Some(bytes),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn txt_names_every_line() {
        let value = json!({"w": "one\ntwo", "e": "", "d": {"z": [true, null], "a": "it's"}});
        assert_eq!(
            Page::collect(|page| txt(page, &value)),
            "w: one\nw: two\nd: {'z': [True, None], 'a': \"it's\"}\n"
        );
    }

    #[test]
    fn values_come_one_to_a_line() {
        let value = json!({"a": ["x", 1], "b": "y"});
        assert_eq!(Page::collect(|page| values_only(page, &value)), "x\n1\ny\n");
    }

    #[test]
    fn pprint_breaks_only_what_is_too_wide() {
        let (a, b) = ("a".repeat(40), "b".repeat(40));
        let value = json!({"w": {"z": [1, 2.5], "l": [a, b]}});
        assert_eq!(
            Page::collect(|page| pprint(page, &value, 1)),
            format!("{{'w': {{'l': ['{a}',\n             '{b}'],\n       'z': [1, 2.5]}}}}")
        );
    }
}
