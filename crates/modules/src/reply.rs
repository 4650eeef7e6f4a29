//! What comes of calling a function.

use std::error::Error;

use brine_os::log::Chain;
use brine_protocol::Value;
use brine_render::Data;

/// What a function returns, or why it could not do its work.
pub(crate) type Answer<T> = Result<T, Failure>;

pub(crate) type Failure = Box<dyn Error + Send + Sync>;

/// A failure for which the caller's arguments are to blame.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Invalid(String);

pub(crate) fn invalid(message: impl Into<String>) -> Failure {
    Invalid(message.into()).into()
}

/// Brine cannot do what was asked, and has changed nothing. Salt may be asked in its place.
#[derive(Debug, thiserror::Error)]
#[error("Brine lacks {0}. With `salt_call_fallback` set, the host's Salt is used for that")]
pub(crate) struct Lacking(pub(crate) String);

pub(crate) fn lacking(what: impl Into<String>) -> Failure {
    Lacking(what.into()).into()
}

/// A success whose value reaches a template as it is, so that changes to it are shared.
pub(crate) struct Live(pub(crate) Data);

/// What a function gives its caller.
pub(crate) enum Returned {
    Reply(Reply),
    Live(Data),
}

impl Returned {
    pub(crate) fn into_reply(self) -> Reply {
        match self {
            Self::Reply(reply) => reply,
            Self::Live(data) => Reply::data(brine_render::to_json(&data)),
        }
    }

    /// Also gives the retcode.
    pub(crate) fn into_data(self) -> (Data, i32) {
        match self {
            Self::Reply(reply) => (brine_render::from_json(&reply.value), reply.retcode),
            Self::Live(data) => (data, 0),
        }
    }
}

impl<T: Into<Reply>> From<T> for Returned {
    fn from(reply: T) -> Self {
        Self::Reply(reply.into())
    }
}

impl From<Live> for Returned {
    fn from(Live(data): Live) -> Self {
        Self::Live(data)
    }
}

/// A function's result.
pub struct Reply {
    pub value: Value,
    /// Zero if it succeeded.
    pub retcode: i32,
}

impl Reply {
    pub(crate) fn new(value: impl Into<Value>, retcode: i32) -> Self {
        let value = value.into();
        Self { value, retcode }
    }

    /// A success, even if it is a mapping with a key that happens to be named `result`.
    pub(crate) fn data(value: impl Into<Value>) -> Self {
        Self::new(value, 0)
    }

    pub(crate) fn failed(message: String) -> Self {
        Self::new(message, 1)
    }

    pub(crate) fn unavailable(function: &str) -> Self {
        Self::failed(format!("'{function}' is not available."))
    }

    /// The messages start as Salt's, which scripts match on.
    pub(crate) fn of_failure(function: &str, failure: &Failure) -> Self {
        Self::failed(if failure.is::<Invalid>() {
            format!("ERROR executing '{function}': {failure}")
        } else {
            format!("ERROR: {}", Chain(&**failure))
        })
    }
}

impl<T: Into<Value>> From<T> for Reply {
    /// As in Salt, a mapping reports failure with a false `result` or `success`.
    fn from(value: T) -> Self {
        let value = value.into();
        let failed = ["result", "success"]
            .iter()
            .filter_map(|key| value.get(key))
            .any(is_falsy);
        Self::new(value, failed.into())
    }
}

fn is_falsy(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Bool(flag) => !flag,
        Value::Number(number) => number.as_f64() == Some(0.0),
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(mapping) => mapping.is_empty(),
    }
}
