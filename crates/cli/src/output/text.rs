//! How strings and numbers are spelt.

use serde_json::Number;

use super::page::Page;

/// Whether a terminal would do more with `c` than show it: a C0 or C1 control, a line separator,
/// or a change of writing direction.
pub(super) fn is_active(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// `text` on one line, with active characters other than tabs spelt out.
pub(crate) fn harmless(text: &str) -> String {
    Page::collect(|page| write_harmless(page, text))
}

pub(super) fn write_harmless(page: &mut Page, text: &str) {
    write_escaped(page, text, |c| c != '\t' && is_active(c), write_code);
}

fn write_code(page: &mut Page, c: char) {
    match u32::from(c) {
        code @ ..=0xff => write!(page, "\\x{code:02x}"),
        code => write!(page, "\\u{code:04x}"),
    }
}

/// Copies the runs between special characters whole, and lets `spell` write those.
fn write_escaped(
    page: &mut Page,
    text: &str,
    is_special: impl Fn(char) -> bool,
    spell: impl Fn(&mut Page, char),
) {
    let mut start = 0;
    for (at, c) in text.char_indices().filter(|(_, c)| is_special(*c)) {
        page.push(&text[start..at]);
        spell(page, c);
        start = at + c.len_utf8();
    }
    page.push(&text[start..]);
}

/// A lone carriage return ends a line too: progress meters are full of them.
pub(super) fn lines(text: &str) -> impl Iterator<Item = &str> {
    text.lines().flat_map(|line| line.split('\r'))
}

/// Whether JSON or YAML must escape `c`. YAML has no place for the last three.
pub(super) fn needs_escape(c: char) -> bool {
    is_active(c) || matches!(c, '\u{feff}' | '\u{fffe}' | '\u{ffff}')
}

/// `text` in double quotes, with only the escapes that JSON and YAML share.
pub(super) fn write_double_quoted(page: &mut Page, text: &str) {
    page.push("\"");
    let is_special = |c| matches!(c, '"' | '\\') || needs_escape(c);
    write_escaped(page, text, is_special, |page, c| match c {
        '"' => page.push("\\\""),
        '\\' => page.push("\\\\"),
        '\n' => page.push("\\n"),
        '\r' => page.push("\\r"),
        '\t' => page.push("\\t"),
        '\x08' => page.push("\\b"),
        '\x0c' => page.push("\\f"),
        _ => write!(page, "\\u{:04x}", u32::from(c)),
    });
    page.push("\"");
}

/// `text` in YAML's single quotes.
pub(super) fn write_single_quoted(page: &mut Page, text: &str) {
    page.push("'");
    write_escaped(page, text, |c| c == '\'', |page, _| page.push("''"));
    page.push("'");
}

/// `text` as a Python literal.
pub(super) fn write_python(page: &mut Page, text: &str) {
    let quote = if text.contains('\'') && !text.contains('"') {
        '"'
    } else {
        '\''
    };
    write!(page, "{quote}");
    let is_special = |c| c == quote || c == '\\' || needs_escape(c);
    write_escaped(page, text, is_special, |page, c| match c {
        '\'' | '"' | '\\' | '\n' | '\r' | '\t' => write!(page, "{}", c.escape_default()),
        _ => write_code(page, c),
    });
    write!(page, "{quote}");
}

/// A number as Python, and so Salt, prints it.
pub(super) fn number(number: &Number) -> String {
    let Some(float) = number.as_f64().filter(|_| number.is_f64()) else {
        return number.to_string();
    };
    // Rust turns to an exponent at the same sizes, but gives it neither a plus nor two digits.
    let shortest = format!("{float:?}");
    match shortest.split_once('e') {
        None => shortest,
        Some((digits, exponent)) => match exponent.strip_prefix('-') {
            Some(exponent) => format!("{digits}e-{exponent:0>2}"),
            None => format!("{digits}e+{exponent:0>2}"),
        },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn controls_are_spelt_out() {
        assert_eq!(
            harmless("\x1b[2J\u{9b}\x7f\n\u{202e}"),
            r"\x1b[2J\x9b\x7f\x0a\u202e"
        );
        assert_eq!(harmless("é\t日本"), "é\t日本");
        assert_eq!(
            Page::collect(|page| write_double_quoted(page, "é\"\\\n\x1b\u{9b}")),
            r#""é\"\\\n\u001b\u009b""#
        );
    }

    #[test]
    fn floats_look_like_pythons() {
        for expected in [
            "1.0",
            "-0.5",
            "0.0001",
            "1e-05",
            "1000000000000000.0",
            "1e+16",
            "1.5e+300",
        ] {
            let float = Number::from_f64(expected.parse().unwrap()).unwrap();
            assert_eq!(number(&float), expected);
        }
        assert_eq!(number(&u64::MAX.into()), "18446744073709551615");
    }
}
