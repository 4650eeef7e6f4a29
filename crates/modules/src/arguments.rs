//! Binds a call's arguments to a function's parameters, by position or by name.

mod given;
mod types;

use std::vec;

use brine_protocol::Call;

pub(crate) use self::given::Given;
pub(crate) use self::types::{Mode, Parameter};
use crate::job::Job;
use crate::signature::Reading;
use crate::text;

#[derive(Debug, thiserror::Error)]
pub(crate) enum ArgumentError {
    #[error("missing the argument '{0}'")]
    Missing(&'static str),
    #[error("got multiple values for the argument '{0}'")]
    Twice(&'static str),
    #[error("got {0} more positional argument(s) than it takes; is a pair of quotes missing?")]
    TooMany(usize),
    #[error("'{name}' must be {expected}")]
    Type {
        name: &'static str,
        expected: &'static str,
    },
    #[error("The following keyword arguments are not valid: {}", .0.join(", "))]
    Unknown(Vec<String>),
}

/// Where a parameter finds its value.
#[derive(Clone, Copy)]
pub(crate) struct Slot {
    name: &'static str,
    source: Source,
    default: Option<&'static str>,
}

/// A parameter as a caller sees it.
#[derive(Clone)]
pub(crate) struct Described {
    pub(crate) name: &'static str,
    pub(crate) source: Source,
    pub(crate) reading: Reading,
    /// Its word in the function's line of usage.
    pub(crate) usage: String,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Source {
    PositionOrName,
    Name,
    OtherPositions,
    OtherNames,
}

impl Slot {
    /// A leading underscore marks an argument that is accepted for Salt's sake, and not needed.
    pub(crate) fn new(name: &'static str) -> Self {
        Self {
            name: name.trim_start_matches("r#").trim_start_matches('_'),
            source: Source::PositionOrName,
            default: None,
        }
    }

    pub(crate) fn default(self, text: &'static str) -> Self {
        let default = Some(text);
        Self { default, ..self }
    }

    /// Marks a parameter that can be given only by name.
    pub(crate) fn keyword(self) -> Self {
        let source = Source::Name;
        Self { source, ..self }
    }

    /// Marks a parameter that takes all further positional arguments, as a list.
    pub(crate) fn rest(self) -> Self {
        let source = Source::OtherPositions;
        Self { source, ..self }
    }

    /// Marks a parameter that takes all further keyword arguments, as a mapping.
    pub(crate) fn keywords(self) -> Self {
        let source = Source::OtherNames;
        Self { source, ..self }
    }
}

/// The arguments that no parameter has taken yet. Parameters ask in their positional order.
pub(crate) struct Arguments<'a> {
    job: &'a Job,
    positional: vec::IntoIter<Given<'a>>,
    named: Vec<(&'a str, Given<'a>)>,
}

impl<'a> Arguments<'a> {
    pub(crate) fn new(job: &'a Job, call: &'a Call) -> Self {
        let named = call.kwargs.iter();
        Self {
            job,
            positional: Vec::from_iter(call.args.iter().map(Given::Json)).into_iter(),
            named: named
                .map(|(name, value)| (&**name, Given::Json(value)))
                .collect(),
        }
    }

    /// The arguments of a call from a template or a state.
    pub(crate) fn live(job: &'a Job, given: &'a brine_render::Arguments) -> Self {
        let named = given.named.iter();
        Self {
            job,
            positional: Vec::from_iter(given.positional.iter().map(Given::Live)).into_iter(),
            named: named
                .map(|(name, value)| (&**name, Given::Live(value)))
                .collect(),
        }
    }

    pub(crate) fn job(&self) -> &'a Job {
        self.job
    }

    /// The names that no parameter has taken, except those whose value is `None`.
    pub(crate) fn unused(self) -> impl Iterator<Item = &'a str> {
        let named = self.named.into_iter();
        named
            .filter(|(_, value)| !value.is_null())
            .map(|(name, _)| name)
    }

    /// Refuses whatever is left.
    pub(crate) fn finish(self) -> Result<(), ArgumentError> {
        let show =
            |(name, value): &(&str, Given<'_>)| format!("{name}={}", text::plain(&value.to_json()));
        let unknown: Vec<_> = self.named.iter().map(show).collect();
        match self.positional.len() {
            _ if !unknown.is_empty() => Err(ArgumentError::Unknown(unknown)),
            0 => Ok(()),
            extra => Err(ArgumentError::TooMany(extra)),
        }
    }

    fn take(
        &mut self,
        Slot { name, source, .. }: Slot,
    ) -> Result<Option<Given<'a>>, ArgumentError> {
        let by_position = match source {
            Source::PositionOrName => self.positional.next(),
            Source::Name => None,
            Source::OtherPositions => {
                let rest: Vec<_> = self.positional.by_ref().collect();
                (!rest.is_empty()).then_some(Given::List(rest))
            }
            Source::OtherNames => return Ok(Some(Given::Mapping(self.named.split_off(0)))),
        };
        let found = self.named.iter().position(|(given, _)| *given == name);
        match (by_position, found.map(|index| self.named.remove(index).1)) {
            (Some(_), Some(_)) => Err(ArgumentError::Twice(name)),
            (by_position, by_name) => Ok(by_position.or(by_name)),
        }
    }
}

/// Something that a function can ask for: one argument, a group of them, or its job.
pub(crate) trait Bind: Sized {
    fn bind(slot: Slot, arguments: &mut Arguments<'_>) -> Result<Self, ArgumentError>;

    fn describe(slot: Slot) -> Vec<Described>;
}

impl Bind for Job {
    fn bind(_: Slot, arguments: &mut Arguments<'_>) -> Result<Self, ArgumentError> {
        Ok(arguments.job.clone())
    }

    fn describe(_: Slot) -> Vec<Described> {
        Vec::new()
    }
}

impl<T: Parameter> Bind for T {
    /// Null, which is `None` on the command line, is the same as leaving it out, unless the
    /// type has a use for it.
    fn bind(slot: Slot, arguments: &mut Arguments<'_>) -> Result<Self, ArgumentError> {
        let name = slot.name;
        let expected = T::EXPECTED;
        let given = arguments.take(slot)?;
        let is_absent = given.as_ref().is_none_or(Given::is_null);
        match (given.as_ref().and_then(T::from_given), slot.default) {
            (Some(value), _) => Ok(value),
            (None, _) if !is_absent => Err(ArgumentError::Type { name, expected }),
            (None, Some(text)) => T::from_value(text.into()).ok_or(ArgumentError::Missing(name)),
            (None, None) => T::absent().ok_or(ArgumentError::Missing(name)),
        }
    }

    fn describe(slot: Slot) -> Vec<Described> {
        let name = slot.name;
        let placeholder = T::PLACEHOLDER;
        let usage = match (slot.source, slot.default, T::absent()) {
            (Source::OtherPositions, ..) => format!("[{name}...]"),
            (Source::OtherNames, ..) => "[NAME=VALUE...]".to_owned(),
            (_, Some(""), _) => format!("[{name}='']"),
            (_, Some(default), _) => format!("[{name}={default}]"),
            (_, None, Some(_)) => format!("[{name}={placeholder}]"),
            (Source::Name, None, None) => format!("{name}={placeholder}"),
            (Source::PositionOrName, None, None) => name.to_owned(),
        };
        let is_optional = slot.default.is_some() || T::absent().is_some();
        let reading = match T::READING {
            Reading::Text if is_optional => Reading::OptionalText,
            reading => reading,
        };
        vec![Described {
            name,
            source: slot.source,
            reading,
            usage,
        }]
    }
}

/// Defines a group of parameters that several functions share, marked as in `functions!`.
macro_rules! parameters {
    ($(#[$meta:meta])* $visibility:vis struct $group:ident {
        $($(#[$mark:ident $(($default:literal))?])* $shown:vis $field:ident: $type:ty,)+
    }) => {
        $(#[$meta])*
        $visibility struct $group { $($shown $field: $type),+ }

        impl $crate::arguments::Bind for $group {
            fn bind(
                _: $crate::arguments::Slot,
                arguments: &mut $crate::arguments::Arguments<'_>,
            ) -> Result<Self, $crate::arguments::ArgumentError> {
                Ok(Self {$($field: $crate::arguments::Bind::bind(
                    $crate::arguments::Slot::new(stringify!($field))$(.$mark($($default)?))*,
                    arguments,
                )?),+})
            }

            fn describe(_: $crate::arguments::Slot) -> Vec<$crate::arguments::Described> {
                [$(<$type as $crate::arguments::Bind>::describe(
                    $crate::arguments::Slot::new(stringify!($field))$(.$mark($($default)?))*
                )),+].concat()
            }
        }
    };
}
pub(crate) use parameters;
