//! The state of a kernel parameter.

use std::path::PathBuf;

use brine_protocol::Value;

use super::{Outcome, Step};
use crate::arguments::Parameter;
use crate::function::{Module, functions};
use crate::reply::{Answer, invalid};
use crate::sysctl::settle;

pub(super) const MODULE: Module = Module {
    name: "sysctl",
    doc: "The kernel's parameters.",
    functions: &[],
    added: &[FUNCTIONS],
};

functions!(
    /// Sets a parameter now and for each boot, as the function `sysctl.persist` does. A value that the
    /// kernel refuses is not written to `config`.
    fn present(step: Step, name: String, value: Value, config: Option<PathBuf>) -> Answer<Outcome> {
        let text = String::from_value(value.clone())
            .ok_or_else(|| invalid("'value' must be text or a number"))?;
        let has_changed = settle(&step, &name, &text, config, step.is_test())?;
        Ok(match (has_changed, step.is_test()) {
            (false, _) => Outcome::done(format!("Sysctl value {name} = {text} is already set")),
            (true, true) => {
                Outcome::pending(format!("Sysctl option {name} would be changed to {text}"))
            }
            (true, false) => {
                Outcome::done(format!("Updated sysctl value {name} = {text}")).with(name, value)
            }
        })
    }
);
