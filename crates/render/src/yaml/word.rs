//! What a word without quotes means.

use brine_yaml::{Typing, read_word};

use crate::{Data, from_json};

/// `None` if it is text. A state file has a few more numbers than a config file or an argument.
pub(crate) fn read(word: &str) -> Option<Data> {
    let (sign, unsigned) = match word.strip_prefix('-') {
        Some(unsigned) => (-1, unsigned),
        None => (1, word.strip_prefix('+').unwrap_or(word)),
    };
    match unsigned {
        ".inf" | ".Inf" | ".INF" => return Some((f64::INFINITY * f64::from(sign)).into()),
        ".nan" | ".NaN" | ".NAN" if unsigned == word => return Some(f64::NAN.into()),
        _ => {}
    }
    let whole = match unsigned.as_bytes() {
        // Salt drops a leading zero only where no sign stands before it.
        [b'0', b'0'..=b'7', ..] if unsigned != word => i64::from_str_radix(unsigned, 8).ok(),
        [b'1'..=b'9', ..] => base_60(unsigned),
        _ => None,
    };
    match whole {
        Some(whole) => Some((whole * i64::from(sign)).into()),
        None => read_word(word, Typing::Salt).as_ref().map(from_json),
    }
}

/// Reads `22:22` as 1342.
fn base_60(word: &str) -> Option<i64> {
    let (first, rest) = word.split_once(':')?;
    let first = first.replace('_', "").parse().ok()?;
    rest.split(':').try_fold(first, |sum: i64, digit| {
        let is_digit = digit.len() <= 2 && !digit.starts_with(['+', '-']);
        let digit = digit.parse().ok().filter(|digit| is_digit && *digit < 60)?;
        sum.checked_mul(60)?.checked_add(digit)
    })
}

/// Whether any reader of YAML 1.1 takes the word for text.
pub(super) fn is_text(word: &str) -> bool {
    let is_long_number = word.len() > 18 && word.bytes().all(|byte| byte.is_ascii_digit());
    read(word).is_none() && !matches!(word, "<<" | "=") && !is_long_number && !is_date(word)
}

fn is_date(word: &str) -> bool {
    let is_digit = |c: char| c.is_ascii_digit();
    let shape: String = word.chars().take(19).collect();
    match shape.replace(is_digit, "0").as_str() {
        "0000-00-00" => true,
        "0000-00-00T00:00:00" | "0000-00-00t00:00:00" | "0000-00-00 00:00:00" => word[19..]
            .chars()
            .all(|c| is_digit(c) || ".Z+-: ".contains(c)),
        _ => false,
    }
}
