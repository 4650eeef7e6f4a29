//! The filters that are Salt's own, or that minijinja has in another form.

mod collections;
mod digests;
mod host;
mod network;
mod serial;
mod standard;
mod text;

use minijinja::Environment;

pub(super) use self::text::regexp;
use super::arguments::{Callable, adapt};

const TABLES: [&[(&str, Callable)]; 9] = [
    collections::TABLE,
    collections::VARIADIC,
    digests::TABLE,
    host::TABLE,
    host::FORWARDED,
    network::TABLE,
    serial::TABLE,
    standard::TABLE,
    text::TABLE,
];

const ALIASES: [(&str, Callable); 8] = [
    ("d", standard::default),
    ("format", standard::format),
    ("date_format", host::strftime),
    ("json_decode_dict", serial::unchanged),
    ("json_decode_list", serial::unchanged),
    ("json_encode_dict", serial::unchanged),
    ("json_encode_list", serial::unchanged),
    ("str_to_num", text::to_num),
];

pub(super) fn all() -> impl Iterator<Item = (&'static str, Callable)> {
    TABLES.into_iter().flatten().chain(&ALIASES).copied()
}

pub(super) fn add(environment: &mut Environment<'_>) {
    for (name, filter) in all() {
        environment.add_filter(name, adapt(filter));
    }
}
