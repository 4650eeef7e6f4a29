//! Salt's filters for text.

use brine_pattern::{Flags, Found, Regexp};
use minijinja::value::{Tuple, ValueKind};

use crate::error::{Evaluated, refuse};
use crate::jinja::arguments::{Argument, table};
use crate::{Data, python};

table!(
    fn regex_search(txt, rgx, ignorecase, multiline) {
        let found = regexp(&rgx, &ignorecase, &multiline)?.find(&txt.text()?);
        Ok(found.map_err(refuse)?.map(groups))
    }

    fn regex_match(txt, rgx, ignorecase, multiline) {
        let found = regexp(&rgx, &ignorecase, &multiline)?.find(&txt.text()?);
        Ok(found.map_err(refuse)?.filter(|found| found.is_at_start).map(groups))
    }

    fn regex_replace(txt, rgx, val, ignorecase, multiline) {
        let pattern = regexp(&rgx, &ignorecase, &multiline)?;
        let replacement = pattern.replacement(&val.text()?).map_err(refuse)?;
        let bytes = pattern.replace(txt.text()?.as_bytes(), &replacement, 0);
        String::from_utf8(bytes.map_err(refuse)?).map_err(refuse)
    }

    fn regex_escape(value) {
        Ok(brine_pattern::escape(&value.text()?))
    }

    /// For a shell.
    fn quote(txt) {
        let text = txt.text()?;
        let is_safe = |c: char| c.is_ascii_alphanumeric() || "_@%+=:,./-".contains(c);
        Ok(match !text.is_empty() && text.chars().all(is_safe) {
            true => text,
            false => format!("'{}'", text.replace('\'', r#"'"'"'"#)),
        })
    }

    fn to_bool(val) {
        Ok(match val.defined()?.kind() {
            ValueKind::String => matches!(&*val.text()?.to_lowercase(), "yes" | "1" | "true"),
            ValueKind::Number => val.is_integer() && val > 0.into(),
            _ => val.is_true(),
        })
    }

    fn to_num(text) {
        let written = text.text()?;
        let whole = written.trim().parse::<i64>().map(Data::from);
        Ok(whole.or_else(|_| written.trim().parse::<f64>().map(Data::from)).unwrap_or(text))
    }

    fn to_bytes(s, encoding) {
        _ = encoding;
        Ok(Data::from_bytes(s.defined()?.to_string().into_bytes()))
    }

    fn is_hex(value) {
        let text = value.text()?;
        let digits = text.strip_prefix("0x").unwrap_or(&text);
        Ok(!digits.is_empty() && digits.chars().all(|c| c.is_ascii_hexdigit()))
    }

    fn contains_whitespace(text) {
        Ok(text.text()?.contains(char::is_whitespace))
    }

    fn substring_in_list(string_to_search_for, list_to_search) {
        let wanted = string_to_search_for.text()?;
        Ok(list_to_search.each()?.iter().any(|item| python::str(item).contains(&wanted)))
    }

    fn to_snake_case(camel_input) {
        let text: Vec<_> = camel_input.text()?.chars().collect();
        let is_lower = |index: usize| text.get(index).is_some_and(|c| c.is_lowercase());
        let mut snake = String::new();
        for (index, c) in text.iter().enumerate() {
            if index > 0 && c.is_uppercase() && (is_lower(index - 1) || is_lower(index + 1)) {
                snake.push('_');
            }
            snake.extend(c.to_lowercase());
        }
        Ok(snake)
    }

    fn to_camelcase(snake_input, uppercamel) {
        let mut camel = String::new();
        for (index, word) in snake_input.text()?.split('_').enumerate() {
            let (first, rest) = word.split_at(word.ceil_char_boundary(1));
            camel += &match index > 0 || uppercamel.is_true() {
                true => first.to_uppercase() + &rest.to_lowercase(),
                false => word.to_owned(),
            };
        }
        Ok(camel)
    }

    /// Reads `2K` or `1.5 GiB`. With `handle_metric`, `KB` is 1000 bytes.
    fn human_to_bytes(size, default_unit, handle_metric) {
        let text = size.text()?.to_uppercase();
        let (digits, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
        let unit = if unit.is_empty() { default_unit.text_or("B").to_uppercase() } else { unit.into() };
        let is_metric = handle_metric.is_true() && unit.len() == 2 && unit.ends_with('B');
        let power = "BKMGTPEZY".find(unit.chars().next().unwrap_or('B'));
        let bytes = digits.trim().parse::<f64>().ok().zip(power).map(|(number, power)| {
            number * (if is_metric { 1000_f64 } else { 1024.0 }).powi(power as i32)
        });
        Ok(bytes.map_or(0, |bytes| bytes as u64))
    }

    fn skip(data) {
        _ = data;
        Ok("")
    }
);

pub(in crate::jinja) fn regexp(
    pattern: &Data,
    ignorecase: &Data,
    multiline: &Data,
) -> Evaluated<Regexp> {
    let flag = |given: &Data, flag| {
        if given.is_true() {
            flag
        } else {
            Flags::default()
        }
    };
    let flags = flag(ignorecase, Flags::IGNORECASE) | flag(multiline, Flags::MULTILINE);
    Regexp::new(&pattern.text()?, flags).map_err(refuse)
}

/// The groups, or the whole match if the pattern has none.
fn groups(Found { groups, .. }: Found) -> Data {
    let start = usize::from(groups.len() > 1);
    Tuple::from(Vec::from_iter(
        groups.into_iter().skip(start).map(Data::from),
    ))
    .into()
}
