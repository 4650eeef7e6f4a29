//! How strings and numbers are written.

use std::fmt::{self, Write};

use brine_protocol::text::is_active;
use serde_json::Number;

/// When a string gets quotes, and which characters it spells out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Quoting {
    /// Only if YAML would read it as something else. For people.
    IfNeeded,
    /// Always, as in JSON.
    Double,
    /// Always, and with nothing but printable ASCII. For an argument of Salt's commands, which
    /// leave the quotes on a word that holds a `#`, so that is spelt out too.
    Ascii,
}

/// Where a string stands. More characters are syntax between brackets or braces.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Context {
    Block,
    Flow,
}

pub(crate) fn write_string(
    out: &mut impl Write,
    text: &str,
    quoting: Quoting,
    context: Context,
) -> fmt::Result {
    match quoting {
        Quoting::Ascii => write_ascii(out, text),
        Quoting::Double => write_double_quoted(out, text),
        Quoting::IfNeeded if text.contains(needs_escape) => write_double_quoted(out, text),
        Quoting::IfNeeded if looks_like_syntax(text, context) || looks_like_another_type(text) => {
            write_quoted(out, '\'', text, |c| c == '\'', |out, _| out.write_str("''"))
        }
        Quoting::IfNeeded => out.write_str(text),
    }
}

/// Whether `c` could drive a terminal, or is one of the three characters that YAML cannot hold.
pub fn needs_escape(c: char) -> bool {
    is_active(c) || matches!(c, '\u{feff}' | '\u{fffe}' | '\u{ffff}')
}

/// Writes `text` in double quotes, with only the escapes that JSON and YAML share.
pub fn write_double_quoted(out: &mut impl Write, text: &str) -> fmt::Result {
    let is_special = |c| matches!(c, '"' | '\\') || needs_escape(c);
    write_quoted(out, '"', text, is_special, |out, c| match c {
        '"' => out.write_str("\\\""),
        '\\' => out.write_str("\\\\"),
        '\n' => out.write_str("\\n"),
        '\r' => out.write_str("\\r"),
        '\t' => out.write_str("\\t"),
        '\x08' => out.write_str("\\b"),
        '\x0c' => out.write_str("\\f"),
        _ => write!(out, "\\u{:04x}", u32::from(c)),
    })
}

fn write_ascii(out: &mut impl Write, text: &str) -> fmt::Result {
    let is_special = |c| !matches!(c, ' '..='~') || matches!(c, '"' | '\\' | '#');
    write_quoted(out, '"', text, is_special, |out, c| {
        write!(out, "\\U{:08x}", u32::from(c))
    })
}

/// Copies the runs between special characters whole, and lets `escape` write those.
fn write_quoted<W: Write>(
    out: &mut W,
    quote: char,
    text: &str,
    is_special: impl Fn(char) -> bool,
    escape: impl Fn(&mut W, char) -> fmt::Result,
) -> fmt::Result {
    out.write_char(quote)?;
    let mut start = 0;
    for (at, c) in text.char_indices().filter(|(_, c)| is_special(*c)) {
        out.write_str(&text[start..at])?;
        escape(out, c)?;
        start = at + c.len_utf8();
    }
    out.write_str(&text[start..])?;
    out.write_char(quote)
}

fn looks_like_syntax(text: &str, context: Context) -> bool {
    !text.starts_with(|c: char| c.is_alphanumeric() || matches!(c, '/' | '_' | '(' | '$'))
        || text.ends_with(|c: char| c == ':' || c.is_whitespace())
        || text.contains(": ")
        || text.contains(" #")
        || (context == Context::Flow && text.contains([',', ':', '?', '[', ']', '{', '}']))
}

/// Covers the types of any reader of YAML 1.1 or 1.2. In doubt it says yes, as a needless quote
/// does no harm.
fn looks_like_another_type(text: &str) -> bool {
    const WORDS: [&str; 9] = ["true", "false", "yes", "no", "y", "n", "on", "off", "null"];
    if !text.starts_with(|c: char| c.is_ascii_digit()) {
        return WORDS.iter().any(|word| text.eq_ignore_ascii_case(word));
    }
    let is_number_or_time = text
        .chars()
        .all(|c| c.is_ascii_digit() || "_:.+-eEtTZ ".contains(c));
    let is_version_or_address = text.matches('.').count() > 1;
    let has_radix = matches!(text.get(..2), Some("0x" | "0o" | "0b" | "0X" | "0O" | "0B"));
    has_radix || (is_number_or_time && !is_version_or_address)
}

/// A number as Python, and so Salt, prints it.
pub fn number(number: &Number) -> String {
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

pub(crate) fn write_number(out: &mut impl Write, value: &Number) -> fmt::Result {
    match number(value) {
        // In YAML 1.1 a float must have a point.
        spelt if !spelt.contains('.') => out.write_str(&spelt.replace('e', ".0e")),
        spelt => out.write_str(&spelt),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spelt(text: &str, quoting: Quoting) -> String {
        let mut out = String::new();
        write_string(&mut out, text, quoting, Context::Block).unwrap();
        out
    }

    #[test]
    fn text_that_yaml_would_misread_is_quoted() {
        let types =
            "yes|No|y|null|~|007|1_000|1e3|.5|.inf|-1|0x1F|12:30|2024-01-02 10:00:00.5|=|<<";
        let syntax = "| a|a |a:|a: b|a #b|- a|---|*a|&a|!a|[a]|{a}|%a|@a|\"a\"";
        for text in types.split('|').chain(syntax.split('|')) {
            assert_eq!(spelt(text, Quoting::IfNeeded), format!("'{text}'"));
        }
        assert_eq!(spelt("'a'", Quoting::IfNeeded), "'''a'''");
        assert_eq!(
            spelt("a\n\x1b\u{85}", Quoting::IfNeeded),
            r#""a\n\u001b\u0085""#
        );
    }

    #[test]
    fn ordinary_text_is_not() {
        for text in [
            "web1",
            "10.0.0.1",
            "/bin/sh -c x",
            "é",
            "it's",
            "12:ff",
            "a#b",
        ] {
            assert_eq!(spelt(text, Quoting::IfNeeded), text);
        }
    }

    #[test]
    fn double_quotes_spell_out_controls_and_ascii_spells_out_more() {
        assert_eq!(
            spelt("é\"\\\n\x1b\u{9b}", Quoting::Double),
            r#""é\"\\\n\u001b\u009b""#
        );
        assert_eq!(spelt("a é#", Quoting::Ascii), r#""a \U000000e9\U00000023""#);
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
