//! What defines a function, and what comes of calling one.

use std::error::Error;
use std::pin::Pin;

use brine_host::log::Chain;
use brine_protocol::{Call, Value};

use crate::Host;
use crate::arguments::{ArgumentError, Arguments};

pub(crate) struct Function {
    pub(crate) name: &'static str,
    /// How to call it, and what it does.
    pub(crate) doc: &'static str,
    /// Takes the arguments that it knows, and does nothing yet: the work starts only if none
    /// is left over, so no function can ignore one.
    pub(crate) bind: for<'a> fn(&'a Host, &mut Arguments<'a>) -> Result<Work<'a>, ArgumentError>,
}

pub(crate) type Work<'a> = Pin<Box<dyn Future<Output = Result<Reply, Failure>> + Send + 'a>>;

/// Why a function could not do its work.
pub(crate) type Failure = Box<dyn Error + Send + Sync>;

/// Work that never waits.
pub(crate) fn ready(value: Value) -> Work<'static> {
    Box::pin(async { Ok(value.into()) })
}

/// Work that reads files or computes, kept off the threads that serve other jobs.
pub(crate) fn blocking(
    work: impl FnOnce() -> Result<Value, Failure> + Send + 'static,
) -> Work<'static> {
    Box::pin(async { tokio::task::spawn_blocking(work).await?.map(Reply::from) })
}

impl Function {
    /// The messages are worded as Salt's, which scripts match on.
    pub(crate) async fn call(&self, host: &Host, call: &Call) -> Reply {
        let Self { name, doc, bind } = self;
        let mut arguments = Arguments::new(call);
        match bind(host, &mut arguments).and_then(|work| arguments.finish().map(|()| work)) {
            Ok(work) => work
                .await
                .unwrap_or_else(|failure| Reply::failed(format!("ERROR: {}", Chain(&*failure)))),
            Err(error @ ArgumentError::Unknown(_)) => {
                Reply::failed(format!("ERROR executing '{name}': {error}"))
            }
            Err(error) => Reply::failed(format!(
                "Passed invalid arguments to {name}: {error}\n\n{doc}"
            )),
        }
    }
}

/// A function's result.
pub struct Reply {
    pub value: Value,
    /// Zero if it succeeded.
    pub retcode: i32,
}

impl Reply {
    pub(crate) fn failed(message: String) -> Self {
        let value = message.into();
        Self { value, retcode: 1 }
    }
}

impl From<Value> for Reply {
    /// As in Salt, a mapping reports failure with a false `result` or `success`.
    fn from(value: Value) -> Self {
        let failed = ["result", "success"]
            .iter()
            .filter_map(|key| value.get(key))
            .any(is_falsy);
        let retcode = failed.into();
        Self { value, retcode }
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
