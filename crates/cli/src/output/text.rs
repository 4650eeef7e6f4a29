//! How strings and numbers are spelt. A write to a page cannot fail, so no result is looked at.

pub(crate) use brine_protocol::text::harmless;
use brine_protocol::text::write_code;
pub(super) use brine_yaml::number;

use super::page::Page;

pub(super) fn write_harmless(page: &mut Page, text: &str) {
    let _ = brine_protocol::text::write_harmless(page, text);
}

/// A lone carriage return ends a line too: progress meters are full of them.
pub(super) fn lines(text: &str) -> impl Iterator<Item = &str> {
    text.lines().flat_map(|line| line.split('\r'))
}

/// Writes `text` as a string of JSON.
pub(super) fn write_double_quoted(page: &mut Page, text: &str) {
    let _ = brine_yaml::write_double_quoted(page, text);
}

/// Writes `text` as a Python literal.
pub(super) fn write_python(page: &mut Page, text: &str) {
    let quote = if text.contains('\'') && !text.contains('"') {
        '"'
    } else {
        '\''
    };
    write!(page, "{quote}");
    let is_special = |c| c == quote || c == '\\' || brine_yaml::needs_escape(c);
    let mut start = 0;
    for (at, c) in text.char_indices().filter(|(_, c)| is_special(*c)) {
        page.push(&text[start..at]);
        match c {
            '\'' | '"' | '\\' | '\n' | '\r' | '\t' => write!(page, "{}", c.escape_default()),
            _ => _ = write_code(page, c),
        }
        start = at + c.len_utf8();
    }
    write!(page, "{}{quote}", &text[start..]);
}
