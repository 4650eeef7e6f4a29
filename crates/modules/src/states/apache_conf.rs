//! States for Apache's configuration files.

use super::apache_module::Switch;
use super::{Outcome, Step};
use crate::function::{Module, functions};
use crate::reply::Answer;

pub(super) const MODULE: Module = Module {
    name: "apache_conf",
    doc: "Apache's configuration files on Debian and Ubuntu. Apache is not reloaded; have its service watch the state.",
    functions: &[],
    added: &[FUNCTIONS],
};

const SWITCH: Switch = Switch {
    folder: "conf-enabled",
    ending: ".conf",
    enabler: "a2enconf",
    disabler: "a2disconf",
};

functions!(
    /// Enables a configuration file with `a2enconf`.
    fn enabled(step: Step, name: String) -> Answer<Outcome> {
        SWITCH.set(&step, &name, true)
    }

    /// Disables a configuration file with `a2disconf`.
    fn disabled(step: Step, name: String) -> Answer<Outcome> {
        SWITCH.set(&step, &name, false)
    }
);
