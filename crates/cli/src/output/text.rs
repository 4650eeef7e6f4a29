//! How strings and numbers are spelt.

use serde_json::Number;

/// Whether a terminal would do more with `c` than show it: a C0 or C1 control, a line separator,
/// or a change of writing direction.
pub(super) fn is_active(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// `text` on one line, with active characters other than tabs spelt out.
pub(crate) fn harmless(text: &str) -> String {
    let mut out = String::with_capacity(text.len());
    for c in text.chars() {
        match u32::from(c) {
            _ if c == '\t' || !is_active(c) => out.push(c),
            code @ ..=0xff => out += &format!("\\x{code:02x}"),
            code => out += &format!("\\u{code:04x}"),
        }
    }
    out
}

/// Whether JSON or YAML must escape `c`. YAML has no place for the last three.
pub(super) fn needs_escape(c: char) -> bool {
    is_active(c) || matches!(c, '\u{feff}' | '\u{fffe}' | '\u{ffff}')
}

/// `text` in double quotes, with only the escapes that JSON and YAML share.
pub(super) fn double_quoted(text: &str) -> String {
    let mut out = String::with_capacity(text.len() + 2);
    out.push('"');
    for c in text.chars() {
        match c {
            '"' => out += "\\\"",
            '\\' => out += "\\\\",
            '\n' => out += "\\n",
            '\r' => out += "\\r",
            '\t' => out += "\\t",
            '\x08' => out += "\\b",
            '\x0c' => out += "\\f",
            _ if needs_escape(c) => out += &format!("\\u{:04x}", u32::from(c)),
            _ => out.push(c),
        }
    }
    out.push('"');
    out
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
            double_quoted("é\"\\\n\x1b\u{9b}"),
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
