//! Scalars and their types: those of YAML 1.1, without octal, base 60 and dates.

use serde_json::{Number, Value};
use zeroize::Zeroizing;

/// One value, as it was typed. It may be a secret, so it is wiped when dropped.
#[derive(Clone)]
pub struct Scalar {
    text: Zeroizing<String>,
    style: Style,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Style {
    Plain,
    /// Plain, and continued on an indented line.
    Continued,
    /// Marked as text: in quotes, in a block, or by `!!str`.
    Quoted,
}

/// What unquoted words mean.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Typing {
    /// What they mean to Salt.
    Salt,
    /// The same, but `-.5`, `._5` and `1.0e+1_0` are floats, as config files have always read them.
    Config,
    /// All but null are text.
    Text,
}

impl Scalar {
    pub(crate) fn new(text: String, style: Style) -> Self {
        let text = Zeroizing::new(text);
        Self { text, style }
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    /// Whether it has no quotes and runs on into the next line, which is often a slip.
    pub fn is_continued(&self) -> bool {
        self.style == Style::Continued
    }

    pub fn is_blank(&self) -> bool {
        self.style == Style::Plain && self.text.is_empty()
    }

    pub fn is_null(&self) -> bool {
        self.style == Style::Plain && is_null(self.text())
    }

    pub(crate) fn to_value(&self, typing: Typing) -> Value {
        match self.text() {
            text if self.style != Style::Plain => text.into(),
            text => read_word(text, typing).unwrap_or_else(|| text.into()),
        }
    }
}

/// What a word without quotes means, unless it is text.
pub fn read_word(word: &str, typing: Typing) -> Option<Value> {
    match word {
        _ if is_null(word) => Some(Value::Null),
        _ if typing == Typing::Text => None,
        "true" | "True" | "TRUE" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" => Some(true.into()),
        "false" | "False" | "FALSE" | "no" | "No" | "NO" | "off" | "Off" | "OFF" => {
            Some(false.into())
        }
        _ => integer(word)
            .or_else(|| float(word, typing))
            .map(Value::Number),
    }
}

fn is_null(word: &str) -> bool {
    matches!(word, "" | "~" | "null" | "Null" | "NULL")
}

fn without_sign(text: &str) -> &str {
    text.strip_prefix(['+', '-']).unwrap_or(text)
}

/// `None` also beyond 64 bits, so that such a number keeps its digits as text.
fn integer(text: &str) -> Option<Number> {
    let unsigned = without_sign(text);
    let (digits, written_in, read_in) = match unsigned.as_bytes() {
        [b'0', b'x', ..] => (&unsigned[2..], 16, 16),
        [b'0', b'b', ..] => (&unsigned[2..], 2, 2),
        // Salt reads 0755 as 755, so that a file mode keeps its digits. It leaves 08 as text.
        [b'0', ..] => (unsigned, 8, 10),
        [b'1'..=b'9', ..] => (unsigned, 10, 10),
        _ => return None,
    };
    if !digits.chars().all(|c| c == '_' || c.is_digit(written_in)) {
        return None;
    }
    let size = i128::from_str_radix(&digits.replace('_', ""), read_in).ok()?;
    Number::from_i128(if text.starts_with('-') { -size } else { size })
}

/// A float needs a point, and its exponent needs a sign: `1e3` is text.
fn float(text: &str, typing: Typing) -> Option<Number> {
    let unsigned = without_sign(text);
    let (mantissa, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "+"));
    let is_well_formed = match typing {
        Typing::Salt | Typing::Text => {
            let digits = text.strip_prefix('.').unwrap_or(unsigned);
            digits.starts_with(|c: char| c.is_ascii_digit()) && !exponent.contains('_')
        }
        Typing::Config => !mantissa.starts_with('_'),
    };
    if !(is_well_formed && mantissa.contains('.') && exponent.starts_with(['+', '-'])) {
        return None;
    }
    Number::from_f64(text.replace('_', "").parse().ok()?)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn typed(words: &str, typing: Typing) -> Value {
        let value = |word: &str| Scalar::new(word.into(), Style::Plain).to_value(typing);
        words.split(' ').map(value).collect()
    }

    fn assert_both(words: &str, expected: Value) {
        assert_eq!(typed(words, Typing::Salt), expected);
        assert_eq!(typed(words, Typing::Config), expected);
    }

    #[test]
    fn numbers_and_booleans_are_salts() {
        assert_both(
            "0 -7 +7 00 0755 0x1F 0b11",
            json!([0, -7, 7, 0, 755, 31, 3]),
        );
        assert_both(
            "1.0 1.10 .5 -1. 1.0e+3",
            json!([1.0, 1.1, 0.5, -1.0, 1000.0]),
        );
        assert_both(
            "TRUE yes on Off no",
            json!([true, true, true, false, false]),
        );
    }

    #[test]
    fn near_misses_are_text() {
        let words =
            "y tRue 08 0o17 0x 0x-1 --1 _1 _1.0 1e3 1.0e3 . 1.2.3 12:30 2024-01-02 .inf 1.0e+999";
        assert_both(words, words.split(' ').collect());
    }

    #[test]
    fn an_integer_beyond_64_bits_keeps_its_digits() {
        assert_both(
            "18446744073709551615 -9223372036854775808 20260131120000123407",
            json!([u64::MAX, i64::MIN, "20260131120000123407"]),
        );
    }

    #[test]
    fn config_files_have_a_few_more_floats() {
        let words = "-.5 +.5 ._5 1.0e+1_0";
        assert_eq!(
            typed(words, Typing::Salt),
            Value::from_iter(words.split(' '))
        );
        assert_eq!(typed(words, Typing::Config), json!([-0.5, 0.5, 0.5, 1e10]));
    }
}
