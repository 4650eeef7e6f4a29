//! States for Apache's modules.

mod switch;

pub(super) use self::switch::Switch;
use super::{Outcome, Step};
use crate::function::{Module, functions};
use crate::reply::Answer;

pub(super) const MODULE: Module = Module {
    name: "apache_module",
    doc: "Apache's modules on Debian and Ubuntu. Apache is not reloaded; have its service watch the state.",
    functions: &[],
    added: &[FUNCTIONS],
};

const SWITCH: Switch = Switch {
    folder: "mods-enabled",
    ending: ".load",
    enabler: "a2enmod",
    disabler: "a2dismod",
};

functions!(
    /// Enables a module with `a2enmod`.
    fn enabled(step: Step, name: String) -> Answer<Outcome> {
        SWITCH.set(&step, &name, true)
    }

    /// Disables a module with `a2dismod`.
    fn disabled(step: Step, name: String) -> Answer<Outcome> {
        SWITCH.set(&step, &name, false)
    }
);
