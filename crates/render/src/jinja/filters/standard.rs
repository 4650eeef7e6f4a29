//! Jinja's own filters, where minijinja's take other arguments or give other results.

use std::cmp::Ordering;

use minijinja::State;
use minijinja::formatting::{self, FormatStyle};
use minijinja::value::{Tuple, ValueKind};

use crate::error::{Evaluated, refuse};
use crate::jinja::arguments::{Argument, Arguments, table};
use crate::jinja::strings;
use crate::{Data, items, merge, python};

table!(
    fn default(value, default_value, boolean) {
        let is_lacking = value.is_undefined() || (boolean.is_true() && !value.is_true());
        Ok(if is_lacking { default_value.or("") } else { value })
    }

    fn string(value) {
        value.text()
    }

    fn int(value, default, base) {
        let base = u32::try_from(base.or(10).whole()?).ok().filter(|base| (2..=36).contains(base));
        let parsed = value.as_str().zip(base).and_then(|(text, base)| {
            let prefix = match base {
                2 => "0b",
                8 => "0o",
                _ => "0x",
            };
            let digits = text.trim().replace('_', "").to_lowercase();
            let digits = digits.strip_prefix(prefix).filter(|_| base != 10).unwrap_or(&digits);
            i64::from_str_radix(digits, base).ok()
        });
        Ok(match (parsed, number(value.defined()?)) {
            _ if value.is_integer() => value,
            (Some(whole), _) => whole.into(),
            (_, Some(number)) if number.is_finite() => (number as i64).into(),
            _ => default.or(0),
        })
    }

    fn float(value, default) {
        Ok(number(value.defined()?).map_or_else(|| default.or(0.0), Data::from))
    }

    fn round(value, precision, method) {
        let digits = i32::try_from(precision.or(0).whole()?).map_err(refuse)?;
        let scale = 10_f64.powi(digits);
        let number = f64::try_from(value.clone())?;
        Ok(match (&*method.text_or("common"), usize::try_from(digits)) {
            ("ceil", _) => ((number * scale).ceil() / scale).into(),
            ("floor", _) => ((number * scale).floor() / scale).into(),
            (_, Ok(_)) if value.is_integer() => value,
            // Printing rounds the exact value, as Python does. Scaling it first would not.
            (_, Ok(digits @ ..=300)) => format!("{number:.digits$}").parse::<f64>().ok().into(),
            _ if value.is_integer() => (((number * scale).round_ties_even() / scale).round() as i64).into(),
            _ => Data::from((number * scale).round_ties_even() / scale),
        })
    }

    fn indent(s, width, first, blank) {
        let margin = match width.as_str() {
            Some(margin) => margin.to_owned(),
            None => strings::repeat(" ", width.or(4).whole()?.try_into().unwrap_or(0))?,
        };
        let text = s.text()?.replace("\r\n", "\n");
        strings::repeat(&margin, text.matches('\n').count())?;
        let lines = text.split('\n').enumerate().map(|(index, line)| {
            let is_indented = match index {
                0 => first.is_true(),
                _ => blank.is_true() || !line.is_empty(),
            };
            [if is_indented { &*margin } else { "" }, line].concat()
        });
        Ok(Vec::from_iter(lines).join("\n"))
    }

    fn truncate(s, length, killwords, end, leeway) {
        let (text, end) = (s.text()?, end.text_or("..."));
        let [length, leeway] = [length.or(255), leeway.or(5)].map(|number| number.as_usize().unwrap_or(0));
        if text.chars().count() <= length.saturating_add(leeway) {
            return Ok(text.into());
        }
        let start: String = text.chars().take(length.saturating_sub(end.chars().count())).collect();
        let words = start.rsplit_once(' ').filter(|_| !killwords.is_true());
        Ok([words.map_or(&*start, |(words, _)| words), &end].concat())
    }

    fn forceescape([state] value) {
        state.apply_filter("escape", &[value.text()?.into()])
    }

    fn center(value, width) {
        strings::pad(&value.text()?, "center", width.or(80).whole()?, " ")
    }

    fn wordwrap(s, width, break_long_words, wrapstring, break_on_hyphens) {
        let options = [("width", width), ("break_long_words", break_long_words), ("wrapstring", wrapstring), ("break_on_hyphens", break_on_hyphens)];
        let given = options.into_iter().filter(|(_, value)| value.given().is_some());
        minijinja_contrib::filters::wordwrap(&s.text()?.into(), given.collect())
    }

    fn join(value, d, attribute) {
        let texts = not_none(&value)?.each()?.into_iter().map(|item| key(&item, &true.into(), &attribute).text());
        Ok(texts.collect::<Evaluated<Vec<_>>>()?.join(&d.text_or("")))
    }

    fn list(value) {
        not_none(&value)?.each().map(crate::list)
    }

    fn sort(value, reverse, case_sensitive, attribute) {
        let names = attribute.as_str().map(|names| names.split(',').map(Data::from).collect());
        let names: Vec<Data> = names.unwrap_or_else(|| vec![attribute.clone()]);
        let keys = |item: &Data| Vec::from_iter(names.iter().map(|name| key(item, &case_sensitive, name)));
        let mut items = not_none(&value)?.each()?;
        items.sort_by(|a, b| ordered(keys(a).cmp(&keys(b)), &reverse));
        Ok(crate::list(items))
    }

    fn dictsort(value, case_sensitive, by, reverse) {
        let is_by_value = by.as_str() == Some("value");
        let key = |(name, value): &(Data, Data)| {
            key(if is_by_value { value } else { name }, &case_sensitive, &Data::UNDEFINED)
        };
        let mut entries = value.mapping()?.entries();
        entries.sort_by(|a, b| ordered(key(a).cmp(&key(b)), &reverse));
        Ok(crate::list(entries.into_iter().map(|(key, value)| Tuple::from([key, value]))))
    }

    /// Stands for `%`.
    fn __modulo(left, right) {
        match (left.defined()?.as_str(), right.defined()?.is_tuple()) {
            (Some(template), true) => printf(template, &items(&right).unwrap_or_default()),
            (Some(template), false) => printf(template, &[right]),
            (None, _) => remainder(&left, &right).ok_or_else(|| refuse("cannot take this remainder")),
        }
    }
);

pub(super) fn format(_: &mut State<'_, '_>, values: &[Data]) -> Evaluated {
    let Arguments { positional, named } = Arguments::split(values);
    let (template, values) = positional.split_first().ok_or_else(|| refuse("no value"))?;
    match named.is_empty() {
        true => printf(&template.text()?, values),
        false => printf(&template.text()?, &[crate::dict(named)]),
    }
}

/// It has the sign of the divisor, as in Python.
fn remainder(left: &Data, right: &Data) -> Option<Data> {
    let whole = |value: &Data| {
        i128::try_from(value.clone())
            .ok()
            .filter(|_| value.is_integer())
    };
    if let Some((a, b)) = whole(left).zip(whole(right)) {
        let rest = a.checked_rem_euclid(b)?;
        return Some((if b < 0 && rest != 0 { rest + b } else { rest }).into());
    }
    let (a, b) = (
        f64::try_from(left.clone()).ok()?,
        f64::try_from(right.clone()).ok()?,
    );
    (b != 0.0).then(|| (a - b * (a / b).floor()).into())
}

fn printf(template: &str, values: &[Data]) -> Evaluated {
    // Python cuts a fraction off for `%d`, where minijinja refuses it.
    let fields = template.replace("%%", "");
    let layouts = fields.split('%').skip(1);
    strings::check_widths(layouts.filter_map(|field| {
        let layout = field
            .strip_prefix('(')
            .and_then(|named| named.split_once(')'));
        layout
            .map_or(field, |(_, rest)| rest)
            .split(char::is_alphabetic)
            .next()
    }))?;
    let kinds = fields
        .split('%')
        .skip(1)
        .map(|field| field.chars().find(char::is_ascii_alphabetic));
    let mut values = values.to_vec();
    for (value, kind) in values.iter_mut().zip(kinds) {
        if let (Some(number), Some('d' | 'i')) = (python::as_float(value.defined()?), kind) {
            *value = (number as i64).into();
        }
    }
    formatting::format(FormatStyle::Printf, template, &values).map(Data::from)
}

/// minijinja takes `None` for an empty list.
fn not_none(value: &Data) -> Evaluated<&Data> {
    (!value.is_none())
        .then_some(value)
        .ok_or_else(|| refuse("cannot loop over None"))
}

fn number(value: &Data) -> Option<f64> {
    match value.kind() {
        ValueKind::String => value.as_str()?.trim().parse().ok(),
        ValueKind::Bool => Some(u8::from(value.is_true()).into()),
        _ => value.clone().try_into().ok(),
    }
}

/// What an item is compared by. `attribute` may be a path such as `a.b`.
fn key(item: &Data, case_sensitive: &Data, attribute: &Data) -> Data {
    let key = match attribute.given() {
        Some(path) => merge::traverse(item, &python::str(path), ".").unwrap_or_default(),
        None => item.clone(),
    };
    match key.as_str() {
        Some(text) if !case_sensitive.is_true() => text.to_lowercase().into(),
        _ => key,
    }
}

fn ordered(ordering: Ordering, reverse: &Data) -> Ordering {
    match reverse.is_true() {
        true => ordering.reverse(),
        false => ordering,
    }
}
