//! Binds arguments by position or by name, as Python does.

use minijinja::value::Kwargs;

use crate::error::{Evaluated, refuse};
use crate::{Data, Dict, python};

/// The arguments of a call.
#[derive(Clone, Default)]
pub struct Arguments {
    pub positional: Vec<Data>,
    pub named: Vec<(String, Data)>,
}

impl Arguments {
    /// minijinja passes the named arguments as one last value.
    pub(super) fn split(values: &[Data]) -> Self {
        let (positional, named) = match values.split_last() {
            Some((last, rest)) if last.is_kwargs() => (rest, Some(last)),
            _ => (values, None),
        };
        let pairs = named.and_then(|named| named.as_object()?.try_iter_pairs());
        let pairs = pairs.into_iter().flatten();
        Self {
            positional: positional.to_vec(),
            named: pairs.map(|(k, value)| (k.to_string(), value)).collect(),
        }
    }

    /// The opposite of [`Self::split`].
    pub(super) fn join(self) -> Vec<Data> {
        let named = (!self.named.is_empty()).then(|| Kwargs::from_iter(self.named).into());
        self.positional.into_iter().chain(named).collect()
    }
}

/// One value for each name. It is undefined if the argument was left out.
pub(super) fn bind<const N: usize>(values: &[Data], names: [&str; N]) -> Evaluated<[Data; N]> {
    let Arguments { positional, named } = Arguments::split(values);
    if positional.len() > N {
        return Err(refuse("too many arguments"));
    }
    let mut positional = positional.into_iter();
    let mut bound = names.map(|_| positional.next().unwrap_or_default());
    for (name, value) in named {
        let place = names.iter().position(|known| *known == name);
        bound[place.ok_or_else(|| refuse(format_args!("unknown argument `{name}`")))?] = value;
    }
    Ok(bound)
}

/// Reads one bound argument.
pub(super) trait Argument {
    /// It, unless it was left out or is `None`.
    fn given(&self) -> Option<&Data>;
    fn or(&self, default: impl Into<Data>) -> Data;
    fn defined(&self) -> Evaluated<&Data>;
    /// Any defined value, as Python prints it.
    fn text(&self) -> Evaluated<String>;
    fn text_or(&self, default: &str) -> String;
    fn whole(&self) -> Evaluated<i64>;
    /// Whatever a `for` would give.
    fn each(&self) -> Evaluated<Vec<Data>>;
    fn mapping(&self) -> Evaluated<&Dict>;
}

impl Argument for Data {
    fn given(&self) -> Option<&Data> {
        (!self.is_undefined() && !self.is_none()).then_some(self)
    }

    fn or(&self, default: impl Into<Data>) -> Data {
        match self.is_undefined() {
            true => default.into(),
            false => self.clone(),
        }
    }

    fn defined(&self) -> Evaluated<&Data> {
        match self.is_undefined() {
            true => Err(refuse("a value is undefined, or an argument is missing")),
            false => Ok(self),
        }
    }

    fn text(&self) -> Evaluated<String> {
        self.defined().map(python::str)
    }

    fn text_or(&self, default: &str) -> String {
        self.given().map_or_else(|| default.to_owned(), python::str)
    }

    fn whole(&self) -> Evaluated<i64> {
        self.clone().try_into()
    }

    fn each(&self) -> Evaluated<Vec<Data>> {
        self.defined()?.try_iter()?.checked().collect()
    }

    fn mapping(&self) -> Evaluated<&Dict> {
        let kind = self.kind();
        Dict::of(self).ok_or_else(|| refuse(format_args!("expected a mapping, not {kind}")))
    }
}

/// Defines filters, tests or functions, and lists them in `TABLE`. Each parameter is an argument of
/// that name, and is undefined if it is left out. `[state]` before them names minijinja's state.
macro_rules! table {
    ($($(#[$meta:meta])* fn $name:ident($([$state:ident])? $($parameter:ident),*) $body:block)+) => {
        $(
            $(#[$meta])*
            pub(in crate::jinja) fn $name(
                _state: &mut minijinja::State<'_, '_>,
                values: &[crate::Data],
            ) -> crate::error::Evaluated {
                let names = [$(stringify!($parameter).trim_start_matches("r#")),*];
                let [$($parameter),*] = crate::jinja::arguments::bind(values, names)?;
                $(let $state = _state;)?
                let value: crate::error::Evaluated<_> = $body;
                Ok(value?.into())
            }
        )+
        pub(in crate::jinja) const TABLE: &[(&str, crate::jinja::arguments::Callable)] =
            &[$((stringify!($name), $name)),+];
    };
}
pub(super) use table;

pub(super) type Callable = fn(&mut minijinja::State<'_, '_>, &[Data]) -> Evaluated;

/// A [`Callable`] in the form that minijinja registers.
pub(super) fn adapt(
    callable: Callable,
) -> impl Fn(
    &mut minijinja::State<'_, '_>,
    minijinja::value::Rest<minijinja::value::ValueOrKwargs>,
) -> Evaluated {
    move |state, values| callable(state, &values.into_values())
}
