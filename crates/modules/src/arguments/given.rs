//! One argument, from a job or from a template.

use brine_protocol::Value;
use brine_render::{Data, dict, from_json, list, to_json};

/// It is converted only if the parameter is of the other kind, as a template's values can be large.
pub(crate) enum Given<'a> {
    Json(&'a Value),
    Live(&'a Data),
    /// All further positional arguments.
    List(Vec<Self>),
    /// All further named arguments.
    Mapping(Vec<(&'a str, Self)>),
}

impl Given<'_> {
    pub(crate) fn is_null(&self) -> bool {
        match self {
            Self::Json(value) => value.is_null(),
            Self::Live(data) => data.is_none(),
            Self::List(_) | Self::Mapping(_) => false,
        }
    }

    pub(crate) fn to_json(&self) -> Value {
        match self {
            Self::Json(value) => (*value).clone(),
            Self::Live(data) => to_json(data),
            Self::List(items) => items.iter().map(Self::to_json).collect(),
            Self::Mapping(named) => named
                .iter()
                .map(|(name, one)| (*name, one.to_json()))
                .collect(),
        }
    }

    pub(crate) fn to_data(&self) -> Data {
        match self {
            Self::Json(value) => from_json(value),
            Self::Live(data) => (*data).clone(),
            Self::List(items) => list(items.iter().map(Self::to_data)),
            Self::Mapping(named) => dict(named.iter().map(|(name, one)| (*name, one.to_data()))),
        }
    }
}
