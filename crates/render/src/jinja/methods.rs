//! The methods of Python's lists and mappings.

use minijinja::value::{Tuple, ValueKind};
use minijinja::{ErrorKind, State};

use super::arguments::{Argument, Arguments, bind};
use super::strings;
use crate::data::own;
use crate::error::{Evaluated, refuse};
use crate::{Data, Dict, List, dict, items, list, python};

pub(super) fn call(
    state: &mut State<'_, '_>,
    value: &Data,
    method: &str,
    arguments: &[Data],
) -> Evaluated {
    if let ("format", Some(text)) = (method, value.as_str()) {
        arguments
            .iter()
            .try_for_each(|value| value.defined().map(drop))?;
        let text = text.replace("{{", "");
        strings::check_widths(
            text.split('{')
                .skip(1)
                .filter_map(|field| field.split('}').next()),
        )?;
    }
    let known = match (Dict::of(value), List::of(value), value.kind()) {
        (Some(mapping), ..) => of_mapping(mapping, method, arguments)?,
        (_, Some(list), _) if method != "index" => of_list(list, method, arguments)?,
        (.., ValueKind::String | ValueKind::Bytes) => strings::call(value, method, arguments)?,
        _ => match (items(value), method, arguments) {
            (Some(items), "index", [wanted]) => Some(place_of(&items, wanted)?.into()),
            _ => None,
        },
    };
    match known {
        Some(result) => Ok(result),
        None if value.is_undefined() => Err(ErrorKind::UnknownMethod.into()),
        None => {
            minijinja_contrib::pycompat::unknown_method_callback(state, value, method, arguments)
                .and_then(own)
        }
    }
}

fn of_mapping(mapping: &Dict, method: &str, arguments: &[Data]) -> Evaluated<Option<Data>> {
    let key_and_default = || {
        let [key, default] = bind(arguments, ["key", "default"])?;
        Evaluated::Ok((
            key.defined()?.clone(),
            (arguments.len() > 1).then_some(default),
        ))
    };
    let entries = || mapping.entries().into_iter();
    let pair = |(key, value)| Tuple::from([key, value]);
    Ok(Some(match method {
        "get" => {
            let (key, default) = key_and_default()?;
            mapping.get(key).or(default).into()
        }
        "keys" => list(entries().map(|(key, _)| key)),
        "values" => list(entries().map(|(_, value)| value)),
        "items" => list(entries().map(pair)),
        "copy" => dict(entries()),
        "update" => update(mapping, arguments)?.into(),
        "clear" => {
            mapping.clear();
            ().into()
        }
        "setdefault" => {
            let (key, default) = key_and_default()?;
            if mapping.get(&key).is_none() {
                mapping.insert(&key, default)?;
            }
            mapping.get(key).into()
        }
        "pop" => {
            let (key, default) = key_and_default()?;
            let absent = || refuse(format_args!("there is no key {}", python::repr(&key)));
            mapping.remove(&key).or(default).ok_or_else(absent)?
        }
        "popitem" => {
            let last = entries().next_back();
            let (key, value) = last.ok_or_else(|| refuse("the mapping is empty"))?;
            mapping.remove(&key);
            pair((key, value)).into()
        }
        _ => return Ok(None),
    }))
}

/// Takes a mapping or a list of pairs, and named arguments.
pub(super) fn update(mapping: &Dict, arguments: &[Data]) -> Evaluated<()> {
    let Arguments { positional, named } = Arguments::split(arguments);
    for source in positional {
        if source.is_none() {
            return Err(refuse("cannot update a mapping from None"));
        }
        for item in source.each()? {
            let pair = match source.kind() {
                ValueKind::Map => Some([item.clone(), source.get_item(&item)?]),
                _ => items(&item).and_then(|pair| pair.try_into().ok()),
            };
            let [key, value] = pair.ok_or_else(|| refuse("expected a mapping, or pairs"))?;
            mapping.insert(key, value)?;
        }
    }
    let mut named = named.into_iter();
    named.try_for_each(|(key, value)| mapping.insert(key, value))
}

fn of_list(target: &List, method: &str, arguments: &[Data]) -> Evaluated<Option<Data>> {
    // A negative place counts from the end.
    let place = |given: i64| match usize::try_from(given) {
        Ok(place) => place,
        Err(_) => target
            .items()
            .len()
            .saturating_sub(given.unsigned_abs() as usize),
    };
    match (method, arguments) {
        ("append", [item]) => target.push(item.clone())?,
        ("extend", [more]) => more
            .each()?
            .into_iter()
            .try_for_each(|item| target.push(item))?,
        ("insert", [at, item]) => target.insert(place(at.whole()?), item.clone())?,
        ("remove", [item]) => _ = target.remove(place_of(&target.items(), item)?),
        ("clear", []) => target.rearrange(Vec::new()),
        ("reverse", []) => target.rearrange(target.items().into_iter().rev().collect()),
        ("sort", _) => {
            let [reverse] = bind(arguments, ["reverse"])?;
            let mut items = target.items();
            items.sort_by(|a, b| {
                if reverse.is_true() {
                    b.cmp(a)
                } else {
                    a.cmp(b)
                }
            });
            target.rearrange(items);
        }
        ("copy", []) => return Ok(Some(list(target.items()))),
        ("pop", [] | [_]) => {
            let at = arguments.first().map_or(Ok(-1), Argument::whole)?;
            let item = target.remove(place(at));
            return item
                .map(Some)
                .ok_or_else(|| refuse("the list has no such item"));
        }
        _ => return Ok(None),
    }
    Ok(Some(().into()))
}

fn place_of(items: &[Data], wanted: &Data) -> Evaluated<usize> {
    let place = items.iter().position(|item| item == wanted);
    place.ok_or_else(|| refuse("the item is not in the list"))
}
