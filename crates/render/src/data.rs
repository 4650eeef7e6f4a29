//! Lists and mappings that are shared and can be changed, as Python's are.
//!
//! Each knows the deepest level at which it was ever put into another, and what it holds is always
//! deeper. So none can come to hold itself, and every walk through a value ends.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use indexmap::IndexMap;
use minijinja::value::{Enumerator, Object, ObjectRepr, Tuple, ValueKind};
use parking_lot::RwLock;
use serde_json::Value;

use crate::error::{Evaluated, refuse};
use crate::{Data, json, python};

/// How many lists and mappings may stand inside each other.
pub const MAX_NESTING: usize = 100;

/// The most values in one, with each shared part counted wherever it stands.
pub(crate) const MAX_VALUES: usize = 2_000_000;

#[derive(Default)]
pub struct Dict {
    entries: RwLock<IndexMap<Data, Data>>,
    /// Whether it is written as YAML in its own order, as Salt's `OrderedDict` is, and not sorted.
    keeps_order: AtomicBool,
    level: AtomicUsize,
}

#[derive(Default)]
pub struct List {
    items: RwLock<Vec<Data>>,
    level: AtomicUsize,
}

pub fn dict<K: Into<Data>, V: Into<Data>>(entries: impl IntoIterator<Item = (K, V)>) -> Data {
    let entries = entries.into_iter();
    let entries: IndexMap<Data, Data> = entries.map(|(k, v)| (k.into(), v.into())).collect();
    entries.values().for_each(|value| _ = sink(value, 1));
    Data::from_object(Dict {
        entries: entries.into(),
        ..Dict::default()
    })
}

pub fn list<V: Into<Data>>(items: impl IntoIterator<Item = V>) -> Data {
    let items: Vec<Data> = items.into_iter().map(Into::into).collect();
    items.iter().for_each(|item| _ = sink(item, 1));
    Data::from_object(List {
        items: items.into(),
        level: 0.into(),
    })
}

/// The items of a list, a tuple or the like. Text and mappings have none.
pub fn items(value: &Data) -> Option<Vec<Data>> {
    match List::of(value) {
        Some(list) => Some(list.items()),
        None if is_sequence(value) => Some(value.try_iter().ok()?.collect()),
        None => None,
    }
}

pub(crate) fn is_sequence(value: &Data) -> bool {
    matches!(value.kind(), ValueKind::Seq | ValueKind::Iterable)
}

/// Notes that `value` stands at `level`. Returns whether all of it is within the limit.
fn sink(value: &Data, level: usize) -> bool {
    let below = |value: &Data| sink(value, level + 1);
    let was_there = |known: &AtomicUsize| known.fetch_max(level, Ordering::Relaxed) >= level;
    if value.as_object().is_none() {
        true
    } else if level >= MAX_NESTING {
        false
    } else if let Some(dict) = Dict::of(value) {
        was_there(&dict.level) || dict.entries.read().values().all(below)
    } else if let Some(list) = List::of(value) {
        was_there(&list.level) || list.items.read().iter().all(below)
    } else {
        parts(value).iter().all(below)
    }
}

/// What a tuple or a namespace holds.
fn parts(value: &Data) -> Vec<Data> {
    match (value.downcast_object_ref::<Tuple>(), value.as_object()) {
        (Some(tuple), _) => tuple.to_vec(),
        // minijinja does not export the type.
        (_, Some(object)) if object.type_name().ends_with("::Namespace") => {
            let pairs = object.try_iter_pairs().into_iter().flatten();
            pairs.map(|(_, part)| part).collect()
        }
        _ => Vec::new(),
    }
}

/// Fails for a value that holds itself through a namespace, or that is huge once its shared parts
/// are written out.
pub(crate) fn check_size(value: &Data) -> Evaluated<()> {
    fn walk(value: &Data, level: usize, count: &mut usize) -> Evaluated<()> {
        *count += 1;
        if *count > MAX_VALUES {
            return Err(refuse(format_args!(
                "a value has more than {MAX_VALUES} parts"
            )));
        } else if level > MAX_NESTING {
            return Err(too_deep());
        }
        let inside = match (Dict::of(value), List::of(value)) {
            (Some(dict), _) => dict.entries.read().values().cloned().collect(),
            (_, Some(list)) => list.items(),
            _ => parts(value),
        };
        inside
            .iter()
            .try_for_each(|part| walk(part, level + 1, count))
    }
    walk(value, 0, &mut 0)
}

/// Readies `value` to be put into the list or mapping that stands at `level`.
fn admit(level: &AtomicUsize, value: Data) -> Evaluated {
    let value = own(value)?;
    let before = level.load(Ordering::Relaxed);
    if !sink(&value, before + 1) {
        Err(too_deep())
    } else if level.load(Ordering::Relaxed) != before {
        Err(refuse("a list or mapping cannot hold itself"))
    } else {
        Ok(value)
    }
}

fn too_deep() -> minijinja::Error {
    refuse(format_args!("values nest more than {MAX_NESTING} deep"))
}

/// Makes a [`List`] of any of minijinja's own sequences, which cannot be changed and may be lazy.
pub(crate) fn own(value: Data) -> Evaluated {
    if value.is_tuple() {
        return sink(&value, 0).then_some(value).ok_or_else(too_deep);
    } else if !is_sequence(&value) || List::of(&value).is_some() {
        return Ok(value);
    }
    let list = List::default();
    for item in value.try_iter()?.checked() {
        list.push(item?)?;
    }
    Ok(Data::from_object(list))
}

/// Has every mapping in `value` written as YAML in its own order.
pub(crate) fn keep_order(value: &Data) {
    if let Some(mapping) = Dict::of(value) {
        if !mapping.keeps_order.swap(true, Ordering::Relaxed) {
            mapping.entries.read().values().for_each(keep_order);
        }
    } else if let Some(list) = List::of(value) {
        list.items.read().iter().for_each(keep_order);
    }
}

impl Dict {
    pub(crate) fn keeps_order(&self) -> bool {
        self.keeps_order.load(Ordering::Relaxed)
    }

    pub(crate) fn set_keeps_order(&self, keeps_order: bool) {
        self.keeps_order.store(keeps_order, Ordering::Relaxed);
    }

    pub fn of(value: &Data) -> Option<&Self> {
        value.downcast_object_ref()
    }

    pub fn get(&self, key: impl Into<Data>) -> Option<Data> {
        self.entries.read().get(&key.into()).cloned()
    }

    /// A key that is there keeps its place.
    pub fn insert(&self, key: impl Into<Data>, value: impl Into<Data>) -> Evaluated<()> {
        let key = key.into();
        if Self::of(&key).is_some() || List::of(&key).is_some() {
            return Err(refuse("a list or mapping cannot be a key"));
        }
        let value = admit(&self.level, value.into())?;
        self.entries.write().insert(key, value);
        Ok(())
    }

    pub fn remove(&self, key: impl Into<Data>) -> Option<Data> {
        self.entries.write().shift_remove(&key.into())
    }

    pub fn entries(&self) -> Vec<(Data, Data)> {
        let entries = self.entries.read();
        let pair = |(key, value): (&Data, &Data)| (key.clone(), value.clone());
        entries.iter().map(pair).collect()
    }

    pub fn len(&self) -> usize {
        self.entries.read().len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub(crate) fn clear(&self) {
        self.entries.write().clear();
    }
}

impl List {
    pub fn of(value: &Data) -> Option<&Self> {
        value.downcast_object_ref()
    }

    pub fn items(&self) -> Vec<Data> {
        self.items.read().clone()
    }

    pub fn push(&self, item: Data) -> Evaluated<()> {
        self.insert(usize::MAX, item)
    }

    /// A place past the end is the end.
    pub(crate) fn insert(&self, place: usize, item: Data) -> Evaluated<()> {
        let item = admit(&self.level, item)?;
        let mut items = self.items.write();
        let place = place.min(items.len());
        items.insert(place, item);
        Ok(())
    }

    pub(crate) fn remove(&self, place: usize) -> Option<Data> {
        let mut items = self.items.write();
        (place < items.len()).then(|| items.remove(place))
    }

    /// `items` must all be the list's own.
    pub(crate) fn rearrange(&self, items: Vec<Data>) {
        *self.items.write() = items;
    }
}

impl Object for Dict {
    fn get_value(self: &Arc<Self>, key: &Data) -> Option<Data> {
        self.get(key)
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Values(self.entries.read().keys().cloned().collect())
    }

    fn enumerator_len(self: &Arc<Self>) -> Option<usize> {
        Some(self.len())
    }

    fn render(self: &Arc<Self>, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&python::repr(&Data::from_dyn_object(self.clone())))
    }
}

impl Object for List {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Seq
    }

    fn get_value(self: &Arc<Self>, key: &Data) -> Option<Data> {
        self.items.read().get(key.as_usize()?).cloned()
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Iter(Box::new(Cursor(self.clone(), 0)))
    }

    fn enumerator_len(self: &Arc<Self>) -> Option<usize> {
        Some(self.items.read().len())
    }

    fn render(self: &Arc<Self>, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&python::repr(&Data::from_dyn_object(self.clone())))
    }
}

/// Walks a list by place, so that a loop also meets what it appends, as in Python.
struct Cursor(Arc<List>, usize);

impl Iterator for Cursor {
    type Item = Data;

    fn next(&mut self) -> Option<Data> {
        let item = self.0.items.read().get(self.1).cloned()?;
        self.1 += 1;
        Some(item)
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        let left = self.0.items.read().len().saturating_sub(self.1);
        (left, Some(left))
    }
}

// What they hold may be pillar, so neither shows it.
impl fmt::Debug for Dict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("{..}")
    }
}

impl fmt::Debug for List {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("[..]")
    }
}

/// A value that shares no list or mapping with the original.
pub fn copy(value: &Data) -> Data {
    if let Some(mapping) = Dict::of(value) {
        let entries = mapping.entries().into_iter();
        let copied = dict(entries.map(|(key, value)| (key, copy(&value))));
        if let Some(copied) = Dict::of(&copied) {
            copied.set_keeps_order(mapping.keeps_order());
        }
        copied
    } else if let Some(original) = List::of(value) {
        list(original.items().iter().map(copy))
    } else {
        value.clone()
    }
}

pub fn from_json(value: &Value) -> Data {
    match value {
        Value::Null => ().into(),
        Value::Bool(flag) => (*flag).into(),
        Value::Number(number) => match (number.as_i64(), number.as_u64()) {
            (Some(whole), _) => whole.into(),
            (_, Some(whole)) => whole.into(),
            _ => number.as_f64().into(),
        },
        Value::String(text) => text.into(),
        Value::Array(items) => list(items.iter().map(from_json)),
        Value::Object(entries) => dict(entries.iter().map(|(key, item)| (key, from_json(item)))),
    }
}

/// Keys become text, and so does whatever JSON has no type for.
pub fn to_json(value: &Data) -> Value {
    if let Some(mapping) = Dict::of(value) {
        let entry = |(key, value)| (json::key(&key), to_json(&value));
        return mapping.entries().into_iter().map(entry).collect();
    }
    let number = || match value.is_integer() {
        true => serde_json::Number::from_i128(value.clone().try_into().ok()?),
        false => serde_json::Number::from_f64(value.clone().try_into().ok()?),
    };
    match (value.kind(), items(value)) {
        (_, Some(items)) => items.iter().map(to_json).collect(),
        (ValueKind::None | ValueKind::Undefined, _) => Value::Null,
        (ValueKind::Bool, _) => value.is_true().into(),
        (ValueKind::Number, _) => number().map_or_else(|| python::str(value).into(), Value::from),
        _ => value.to_string().into(),
    }
}
