//! The functions that every template has, and those that its rewritten form calls.

use std::sync::Arc;

use minijinja::value::{Object, ObjectRepr, Rest, Tuple};
use minijinja::{Environment, State};

use super::arguments::{Argument, Arguments, adapt, table};
use super::{ALONE, methods};
use crate::data::{check_size, keep_order, own};
use crate::error::{Evaluated, refuse};
use crate::{Data, Dict, dict};

/// Those of minijinja and its companion crate, and those that take any arguments.
const OTHERS: [&str; 7] = [
    "range",
    "namespace",
    "cycler",
    "joiner",
    "dict",
    "odict",
    "ifelse",
];

pub(super) fn add(environment: &mut Environment<'_>) {
    for (name, function) in TABLE {
        environment.add_function(*name, adapt(*function));
    }
    environment.add_function("dict", adapt(new_dict));
    environment.add_function(
        "odict",
        adapt(|state, values| new_dict(state, values).inspect(keep_order)),
    );
    environment.add_function("ifelse", adapt(ifelse));
    // The companion crate's takes one list.
    let cycler = environment
        .globals()
        .find_map(|(name, value)| (name == "cycler").then_some(value));
    if let Some(cycler) = cycler {
        let spread = move |state: &mut State<'_, '_>, items: Rest<Data>| {
            cycler.call(state, &[items.0.into()])
        };
        environment.add_function("cycler", spread);
    }
    environment.remove_global("debug");
}

pub(super) fn exists(name: &str) -> bool {
    OTHERS.contains(&name) || TABLE.iter().any(|(known, _)| *known == name)
}

table!(
    fn raise(message) {
        Err::<Data, _>(refuse(message.text()?))
    }

    fn __own(value) {
        own(value)
    }

    fn __check_size(value) {
        check_size(&value)
    }

    fn __each(value) {
        match value.is_none() {
            true => Err(refuse("cannot loop over None")),
            false => Ok(value),
        }
    }

    fn __dict(literal) {
        let made = Dict::default();
        let pairs = literal.as_object().and_then(|literal| literal.try_iter_pairs());
        for (key, value) in pairs.into_iter().flatten() {
            made.insert(key, value)?;
        }
        Ok(Data::from_object(made))
    }

    fn __alone(name) {
        Ok(format!("{}{ALONE}", name.text()?))
    }

    fn __variadic(inner, implicit) {
        let implicit = implicit.each()?;
        let mut parameters = inner.get_attr("arguments")?.each()?;
        parameters.retain(|name| !implicit.contains(name));
        Ok(Data::from_object(Variadic { inner, parameters, implicit }))
    }
);

fn new_dict(_: &mut State<'_, '_>, values: &[Data]) -> Evaluated {
    let made = Dict::default();
    methods::update(&made, values).map(|()| Data::from_object(made))
}

/// Takes pairs of a condition and a value, and a last value for when none holds.
fn ifelse(_: &mut State<'_, '_>, values: &[Data]) -> Evaluated {
    let (pairs, [otherwise]) = values.as_chunks() else {
        return Err(refuse("ifelse takes an odd number of arguments"));
    };
    let found = pairs.iter().find(|[condition, _]| condition.is_true());
    Ok(found.map_or(otherwise, |[_, value]| value).clone())
}

/// A macro that gets its surplus arguments as `varargs` or `kwargs`.
#[derive(Debug)]
struct Variadic {
    inner: Data,
    parameters: Vec<Data>,
    implicit: Vec<Data>,
}

impl Object for Variadic {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }

    fn call(self: &Arc<Self>, state: &mut State<'_, '_>, values: &[Data]) -> Evaluated {
        let mut arguments = Arguments::split(values);
        if self.implicit.contains(&"kwargs".into()) {
            let is_surplus = |(name, _): &mut (String, Data)| {
                name != "caller" && !self.parameters.contains(&name.as_str().into())
            };
            let surplus = dict(arguments.named.extract_if(.., is_surplus));
            arguments.named.push(("kwargs".into(), surplus));
        }
        if self.implicit.contains(&"varargs".into()) {
            let known = self.parameters.len().min(arguments.positional.len());
            let surplus = Tuple::from(arguments.positional.split_off(known));
            arguments.named.push(("varargs".into(), surplus.into()));
        }
        self.inner.call(state, &arguments.join())
    }
}
