//! The methods of Python's text that minijinja's companion crate lacks or reads otherwise.

use minijinja::value::Tuple;

use super::arguments::{Argument, bind};
use crate::error::{Evaluated, refuse};
use crate::{Data, MAX_TEXT_BYTES, items, list};

pub(super) fn call(value: &Data, method: &str, arguments: &[Data]) -> Evaluated<Option<Data>> {
    let text = value.to_string();
    let only = || bind(arguments, ["text"]).and_then(|[text]| text.text());
    let all = |test: fn(char) -> bool| Data::from(!text.is_empty() && text.chars().all(test));
    let triple = |parts: [&str; 3]| Data::from(Tuple::from(parts.map(Data::from)));
    Ok(Some(match method {
        "split" | "rsplit" => split(&text, method == "rsplit", arguments)?,
        "partition" => {
            let mark = only()?;
            let parts = text.split_once(&mark).map(|(a, b)| [a, &mark, b]);
            triple(parts.unwrap_or([&text, "", ""]))
        }
        "rpartition" => {
            let mark = only()?;
            let parts = text.rsplit_once(&mark).map(|(a, b)| [a, &mark, b]);
            triple(parts.unwrap_or(["", "", &text]))
        }
        "ljust" | "rjust" | "center" => {
            let [width, fill] = bind(arguments, ["width", "fillchar"])?;
            pad(&text, method, width.whole()?, &fill.text_or(" "))?.into()
        }
        "zfill" => {
            let [width] = bind(arguments, ["width"])?;
            let (sign, digits) = text.split_at(text.starts_with(['+', '-']).into());
            let width = width.whole()?.saturating_sub(sign.len() as i64);
            [sign, &pad(digits, "rjust", width, "0")?].concat().into()
        }
        "find" | "rfind" | "index" | "rindex" => {
            let [part, start, end] = bind(arguments, ["sub", "start", "end"])?;
            let ((skipped, within), part) = (slice(&text, &start, &end), part.text()?);
            let found = if method.starts_with('r') {
                within.rfind(&part)
            } else {
                within.find(&part)
            };
            match found {
                Some(place) => (skipped + within[..place].chars().count()).into(),
                None if method.ends_with("find") => (-1).into(),
                None => return Err(refuse("the text is not found")),
            }
        }
        "startswith" | "endswith" => {
            let [parts, start, end] = bind(arguments, ["prefix", "start", "end"])?;
            let (_, within) = slice(&text, &start, &end);
            let parts = items(&parts).unwrap_or_else(|| vec![parts]);
            let parts = parts
                .iter()
                .map(Argument::text)
                .collect::<Evaluated<Vec<_>>>()?;
            let fits = |part: &String| {
                if method == "endswith" {
                    within.ends_with(part)
                } else {
                    within.starts_with(part)
                }
            };
            parts.iter().any(fits).into()
        }
        "title" | "swapcase" => {
            let follows_letter = [false]
                .into_iter()
                .chain(text.chars().map(char::is_alphabetic));
            let recase = |(c, follows_letter): (char, bool)| match if method == "title" {
                follows_letter
            } else {
                c.is_uppercase()
            } {
                true => c.to_lowercase().to_string(),
                false => c.to_uppercase().to_string(),
            };
            String::from_iter(text.chars().zip(follows_letter).map(recase)).into()
        }
        "islower" => {
            (text.chars().any(char::is_lowercase) && !text.chars().any(char::is_uppercase)).into()
        }
        "isupper" => {
            (text.chars().any(char::is_uppercase) && !text.chars().any(char::is_lowercase)).into()
        }
        "isnumeric" => all(char::is_numeric),
        "removeprefix" => text.strip_prefix(&only()?).unwrap_or(&text).into(),
        "removesuffix" => text.strip_suffix(&only()?).unwrap_or(&text).into(),
        "casefold" => text.to_lowercase().into(),
        "isspace" => all(char::is_whitespace),
        "isdigit" | "isdecimal" => all(|c| c.is_ascii_digit()),
        "isalpha" => all(char::is_alphabetic),
        "isalnum" => all(char::is_alphanumeric),
        "encode" => Data::from_bytes(text.into_bytes()),
        "decode" => text.into(),
        _ => return Ok(None),
    }))
}

/// Python's `text[start:end]`, and how many characters come before it.
fn slice(text: &str, start: &Data, end: &Data) -> (usize, String) {
    let length = text.chars().count();
    let place = |given: &Data| {
        let given = given.as_i64()?;
        Some(usize::try_from(given).unwrap_or(length.saturating_sub(given.unsigned_abs() as usize)))
    };
    let start = place(start).unwrap_or(0);
    (
        start,
        text.chars()
            .take(place(end).unwrap_or(length))
            .skip(start)
            .collect(),
    )
}

fn split(text: &str, is_from_end: bool, arguments: &[Data]) -> Evaluated {
    let [mark, most] = bind(arguments, ["sep", "maxsplit"])?;
    let cuts = usize::try_from(most.or(-1).whole()?).unwrap_or(usize::MAX - 1);
    let mut parts: Vec<_> = match mark.given().map(Argument::text).transpose()? {
        Some(mark) if mark.is_empty() => return Err(refuse("the separator is empty")),
        Some(mark) if is_from_end => text.rsplitn(cuts + 1, &mark).collect(),
        Some(mark) => text.splitn(cuts + 1, &mark).collect(),
        None => words(text, cuts, is_from_end),
    };
    if is_from_end {
        parts.reverse();
    }
    Ok(list(parts))
}

/// Takes `most` words from one end, and then all the rest as one.
fn words(mut text: &str, most: usize, is_from_end: bool) -> Vec<&str> {
    let mut words = Vec::new();
    loop {
        let cut;
        if is_from_end {
            text = text.trim_end();
            cut = text.rsplit_once(char::is_whitespace).map(|(a, b)| (b, a));
        } else {
            text = text.trim_start();
            cut = text.split_once(char::is_whitespace);
        }
        let Some((word, rest)) = cut.filter(|_| words.len() < most) else {
            words.extend((!text.is_empty()).then_some(text));
            return words;
        };
        words.push(word);
        text = rest;
    }
}

pub(super) fn pad(text: &str, method: &str, width: i64, fill: &str) -> Evaluated<String> {
    let width = usize::try_from(width).unwrap_or(0);
    let room = width.saturating_sub(text.chars().count());
    let left = match method {
        "ljust" => 0,
        "rjust" => room,
        _ => room / 2 + (room & width & 1),
    };
    Ok(repeat(fill, left)? + text + &repeat(fill, room - left)?)
}

pub(super) fn repeat(text: &str, times: usize) -> Evaluated<String> {
    match text.len().saturating_mul(times) {
        0..=MAX_TEXT_BYTES => Ok(text.repeat(times)),
        _ => Err(refuse("the text would be too large")),
    }
}

/// Refuses a format in whose `fields` a width or a precision is 10 million or more.
pub(super) fn check_widths<'a>(mut fields: impl Iterator<Item = &'a str>) -> Evaluated<()> {
    let is_huge = |field: &str| {
        field
            .split(|c: char| !c.is_ascii_digit())
            .any(|digits| digits.len() > 7)
    };
    match fields.any(is_huge) {
        true => Err(refuse("a field of the format is too wide")),
        false => Ok(()),
    }
}
