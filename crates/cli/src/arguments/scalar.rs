//! The type of an unquoted scalar: YAML 1.1's, without octal, base 60 and dates.

use brine_protocol::Value;
use serde_json::Number;

pub(super) fn resolve(text: &str) -> Value {
    match text {
        "" | "~" | "null" | "Null" | "NULL" => Value::Null,
        "true" | "True" | "TRUE" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" => true.into(),
        "false" | "False" | "FALSE" | "no" | "No" | "NO" | "off" | "Off" | "OFF" => false.into(),
        _ => integer(text)
            .or_else(|| float(text))
            .map_or_else(|| text.into(), Value::Number),
    }
}

fn integer(text: &str) -> Option<Number> {
    let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
    // The digits are those of the first radix, and are read in the second.
    let (digits, written_in, read_in) = match unsigned.as_bytes() {
        [b'0', b'x', ..] => (&unsigned[2..], 16, 16),
        [b'0', b'b', ..] => (&unsigned[2..], 2, 2),
        // Salt reads 0755 as 755, so that a file mode keeps its digits.
        [b'0', ..] => (unsigned, 8, 10),
        [b'1'..=b'9', ..] => (unsigned, 10, 10),
        _ => return None,
    };
    if !are_digits(digits, written_in) {
        return None;
    }
    let size = i128::from_str_radix(&digits.replace('_', ""), read_in).ok()?;
    Number::from_i128(if text.starts_with('-') { -size } else { size })
}

/// A float has a point, and its exponent has a sign.
fn float(text: &str) -> Option<Number> {
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "+"));
    let unsigned = mantissa.strip_prefix(['-', '+']).unwrap_or(mantissa);
    let (whole, fraction) = unsigned.split_once('.')?;
    let leading = if mantissa.starts_with('.') {
        fraction
    } else {
        whole
    };
    let is_float = leading.starts_with(|c: char| c.is_ascii_digit())
        && are_digits(whole, 10)
        && are_digits(fraction, 10)
        && exponent.starts_with(['-', '+'])
        && !exponent.contains('_');
    Number::from_f64(text.replace('_', "").parse().ok().filter(|_| is_float)?)
}

fn are_digits(text: &str, radix: u32) -> bool {
    text.chars().all(|c| c.is_digit(radix) || c == '_')
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn resolve_all(words: &str) -> Value {
        words.split(' ').map(resolve).collect()
    }

    #[test]
    fn numbers_and_booleans_are_salts() {
        assert_eq!(
            resolve_all("0 -7 +7 00 0755 0x1F 0b11"),
            json!([0, -7, 7, 0, 755, 31, 3])
        );
        assert_eq!(
            resolve_all("1.0 1.10 .5 -1. 1.0e+3"),
            json!([1.0, 1.1, 0.5, -1.0, 1000.0])
        );
        assert_eq!(
            resolve_all("TRUE yes on Off no"),
            json!([true, true, true, false, false])
        );
    }

    #[test]
    fn near_misses_are_text() {
        let words =
            "y tRue 08 0o17 0x 0x-1 --1 1e3 1.0e3 -.5 . 1.2.3 12:30 2024-01-02 .inf 1.0e+999";
        assert_eq!(resolve_all(words), words.split(' ').collect::<Value>());
    }

    #[test]
    fn an_integer_beyond_64_bits_keeps_its_digits() {
        assert_eq!(resolve("18446744073709551615"), json!(u64::MAX));
        assert_eq!(
            resolve("20260131120000123407"),
            json!("20260131120000123407")
        );
    }
}
