//! Salt's filters for lists and mappings.

use indexmap::IndexSet;
use minijinja::State;
use minijinja::value::Tuple;

use crate::data::is_sequence;
use crate::error::{Evaluated, refuse};
use crate::jinja::arguments::{Argument, Arguments, Callable, table};
use crate::jinja::methods;
use crate::{Data, Dict, List, MAX_NESTING, dict, items, list, merge, python};

/// The most tuples that `product` makes.
const MAX_PRODUCT: usize = 1_000_000;

pub(super) const VARIADIC: &[(&str, Callable)] = &[
    ("method_call", method_call),
    ("path_join", path_join),
    ("product", product),
    ("zip_longest", zip_longest),
];

table!(
    fn traverse(data, key, default, delimiter) {
        let delimiter = delimiter.text_or(":");
        let steps = items(&key).unwrap_or_else(|| vec![key]);
        let key = steps.iter().map(Argument::text).collect::<Evaluated<Vec<_>>>()?;
        let found = merge::traverse(data.defined()?, &key.join(&delimiter), &delimiter);
        Ok(found.unwrap_or_else(|| default.or(())))
    }

    fn unique(values) {
        Ok(list(set(&values)?))
    }

    fn union(lst1, lst2) {
        Ok(list(set(&lst1)?.union(&set(&lst2)?)))
    }

    fn intersect(lst1, lst2) {
        Ok(list(set(&lst1)?.intersection(&set(&lst2)?)))
    }

    fn difference(lst1, lst2) {
        Ok(list(set(&lst1)?.difference(&set(&lst2)?)))
    }

    fn symmetric_difference(lst1, lst2) {
        Ok(list(set(&lst1)?.symmetric_difference(&set(&lst2)?)))
    }

    fn min(obj) {
        obj.each()?.into_iter().min().ok_or_else(|| refuse("the list is empty"))
    }

    fn max(obj) {
        obj.each()?.into_iter().max().ok_or_else(|| refuse("the list is empty"))
    }

    fn avg(lst) {
        let numbers = items(&lst).unwrap_or_else(|| vec![lst]).into_iter().map(f64::try_from);
        let numbers = numbers.collect::<Evaluated<Vec<_>>>()?;
        Ok(numbers.iter().sum::<f64>() / numbers.len() as f64)
    }

    fn sequence(data) {
        let is_one = !is_sequence(data.defined()?) && Dict::of(&data).is_none();
        Ok(if is_one { list([data]) } else { data })
    }

    fn is_list(value) {
        Ok(is_sequence(&value) && !value.is_tuple())
    }

    fn is_iter(thing) {
        Ok(is_sequence(&thing) || Dict::of(&thing).is_some())
    }

    fn exactly_n_true(iterable, amount) {
        let count = iterable.each()?.iter().filter(|item| item.is_true()).count();
        Ok(amount.or(1) == count.into())
    }

    fn exactly_one_true(iterable) {
        Ok(iterable.each()?.iter().filter(|item| item.is_true()).count() == 1)
    }

    fn sorted_ignorecase(to_sort) {
        let mut items = to_sort.each()?;
        items.sort_by_cached_key(|item| python::str(item).to_lowercase());
        Ok(list(items))
    }

    fn flatten(data, levels, preserve_nulls) {
        let mut flat = data.each()?;
        for _ in 0..levels.as_usize().unwrap_or(MAX_NESTING).min(MAX_NESTING) {
            if flat.len() > MAX_PRODUCT {
                return Err(refuse("the list would be too long"));
            } else if flat.iter().any(is_sequence) {
                flat = flat.into_iter().flat_map(|item| items(&item).unwrap_or_else(|| vec![item])).collect();
            }
        }
        let is_null = |item: &Data| item.is_none() || matches!(item.as_str(), Some("None" | "null"));
        Ok(list(flat.into_iter().filter(|item| preserve_nulls.is_true() || !is_null(item))))
    }

    fn compare_lists(old, new) {
        let (old, new) = (set(&old)?, set(&new)?);
        let changes = [("new", list(new.difference(&old))), ("old", list(old.difference(&new)))];
        Ok(dict(changes.into_iter().filter(|(_, items)| items.is_true())))
    }

    fn compare_dicts(old, new) {
        let (before, after) = (old.mapping()?, new.mapping()?);
        let change = |key: &Data| {
            let values = [("old", before.get(key)), ("new", after.get(key))];
            let is_changed = values[0].1 != values[1].1;
            let values = values.map(|(name, value)| (name, value.unwrap_or_else(|| "".into())));
            is_changed.then(|| (key.clone(), dict(values)))
        };
        Ok(dict(set(&new)?.union(&set(&old)?).filter_map(change)))
    }

    fn to_entries(data) {
        let entries = match items(&data) {
            Some(items) => (0_usize..).map(Data::from).zip(items).collect(),
            None => data.mapping()?.entries(),
        };
        Ok(list(entries.into_iter().map(|(key, value)| dict([("key", key), ("value", value)]))))
    }

    fn from_entries(entries) {
        let made = Dict::default();
        for entry in entries.each()? {
            let field = |names: &[&str]| names.iter().find_map(|name| Dict::of(&entry)?.get(*name));
            made.insert(field(&["key", "Key", "name", "Name"]), field(&["value", "Value"]))?;
        }
        Ok(Data::from_object(made))
    }

    fn set_dict_key_value(in_dict, keys, value, delimiter, ordered_dict) {
        _ = ordered_dict;
        let (parent, key) = descend(&in_dict, &keys, &delimiter)?;
        parent.mapping()?.insert(key, value).map(|()| in_dict)
    }

    fn update_dict_key_value(in_dict, keys, value, delimiter) {
        let target = entry(&in_dict, &keys, &delimiter, dict::<Data, Data>([]))?;
        methods::update(target.mapping()?, &[value]).map(|()| in_dict)
    }

    fn append_dict_key_value(in_dict, keys, value, delimiter) {
        extend(&in_dict, &keys, &delimiter, vec![value]).map(|()| in_dict)
    }

    fn extend_dict_key_value(in_dict, keys, value, delimiter) {
        extend(&in_dict, &keys, &delimiter, value.each()?).map(|()| in_dict)
    }
);

fn set(values: &Data) -> Evaluated<IndexSet<Data>> {
    values.each().map(IndexSet::from_iter)
}

/// The mapping that holds the last key of a path, and that key. Mappings on the way are made.
fn descend(root: &Data, path: &Data, delimiter: &Data) -> Evaluated<(Data, String)> {
    let (path, delimiter) = (path.text()?, delimiter.text_or(":"));
    let mut steps: Vec<_> = path.split(&delimiter).collect();
    let last = steps.pop().unwrap_or_default().to_owned();
    let mut parent = root.clone();
    for step in steps {
        let mapping = parent.mapping()?;
        let child = mapping.get(step).filter(|child| Dict::of(child).is_some());
        let child = child.unwrap_or_else(|| dict::<Data, Data>([]));
        mapping.insert(step, &child)?;
        parent = child;
    }
    Ok((parent, last))
}

/// The value at a path, which is set to `empty` if there is none.
fn entry(root: &Data, path: &Data, delimiter: &Data, empty: Data) -> Evaluated {
    let (parent, key) = descend(root, path, delimiter)?;
    let value = parent.mapping()?.get(&key).filter(|value| !value.is_none());
    let value = value.unwrap_or(empty);
    parent.mapping()?.insert(key, &value).map(|()| value)
}

fn extend(root: &Data, path: &Data, delimiter: &Data, more: Vec<Data>) -> Evaluated<()> {
    let target = entry(root, path, delimiter, list::<Data>([]))?;
    let target = List::of(&target).ok_or_else(|| refuse("the key holds no list"))?;
    more.into_iter().try_for_each(|item| target.push(item))
}

fn method_call(state: &mut State<'_, '_>, values: &[Data]) -> Evaluated {
    let [value, method, arguments @ ..] = values else {
        return Err(refuse("method_call needs the name of a method"));
    };
    value.call_method(state, &method.text()?, arguments)
}

/// Unlike Python's, it keeps what stands before a part that starts with a slash.
fn path_join(_: &mut State<'_, '_>, values: &[Data]) -> Evaluated {
    let parts = Arguments::split(values).positional;
    let parts = parts
        .iter()
        .map(Argument::text)
        .collect::<Evaluated<Vec<_>>>()?;
    let joined = parts.join("/");
    let root = if joined.starts_with('/') { "/" } else { "" };
    Ok([root, &crate::jinja::join(&format!("/{joined}"), "")]
        .concat()
        .into())
}

fn product(_: &mut State<'_, '_>, values: &[Data]) -> Evaluated {
    let Arguments { positional, named } = Arguments::split(values);
    let times = named.first().and_then(|(_, repeat)| repeat.as_usize());
    let factors = (0..times.unwrap_or(1).min(MAX_NESTING)).flat_map(|_| &positional);
    let mut rows = vec![Vec::new()];
    for factor in factors {
        let choices = factor.each()?;
        if rows.len() * choices.len() > MAX_PRODUCT {
            return Err(refuse("the list would be too long"));
        }
        let longer =
            |row: &Vec<Data>, choice: &Data| [&row[..], std::slice::from_ref(choice)].concat();
        rows = rows
            .iter()
            .flat_map(|row| choices.iter().map(move |one| longer(row, one)))
            .collect();
    }
    Ok(list(rows.into_iter().map(Tuple::from)))
}

fn zip_longest(_: &mut State<'_, '_>, values: &[Data]) -> Evaluated {
    let Arguments { positional, named } = Arguments::split(values);
    let fill = Data::from(named.first().map(|(_, fill)| fill));
    let columns = positional
        .iter()
        .map(Argument::each)
        .collect::<Evaluated<Vec<_>>>()?;
    let row = |index| {
        let cells = columns
            .iter()
            .map(|column| column.get(index).unwrap_or(&fill));
        Tuple::from(cells.cloned().collect::<Vec<Data>>())
    };
    Ok(list(
        (0..columns.iter().map(Vec::len).max().unwrap_or(0)).map(row),
    ))
}
