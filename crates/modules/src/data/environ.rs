//! Reads the minion's environment variables.

use brine_protocol::Value;

use crate::function::{Module, functions};
use crate::reply::{Answer, Reply};

pub(crate) const MODULE: Module = Module {
    name: "environ",
    doc: "Reads the minion's environment variables.",
    functions: &[],
    added: &[FUNCTIONS],
};

functions!(
    /// Returns one variable, or `default`.
    fn get(key: String, #[default("")] default: Value) -> Answer<Reply> {
        Ok(Reply::data(variable(&key).map_or(default, Value::from)))
    }

    /// Returns whether a variable is set, or is set to `value`.
    fn has_value(key: String, value: Option<String>) -> Answer<bool> {
        Ok(variable(&key).is_some_and(|found| value.is_none_or(|wanted| wanted == found)))
    }
);

fn variable(name: &str) -> Option<String> {
    Some(std::env::var_os(name)?.to_string_lossy().into_owned())
}
