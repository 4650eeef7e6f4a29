//! States for Apache's sites.

use super::apache_module::Switch;
use super::{Outcome, Step};
use crate::function::{Module, functions};
use crate::reply::Answer;

pub(super) const MODULE: Module = Module {
    name: "apache_site",
    doc: "Apache's sites on Debian and Ubuntu. Apache is not reloaded; have its service watch the state.",
    functions: &[],
    added: &[FUNCTIONS],
};

const SWITCH: Switch = Switch {
    folder: "sites-enabled",
    ending: ".conf",
    enabler: "a2ensite",
    disabler: "a2dissite",
};

functions!(
    /// Enables a site with `a2ensite`.
    fn enabled(step: Step, name: String) -> Answer<Outcome> {
        SWITCH.set(&step, &name, true)
    }

    /// Disables a site with `a2dissite`.
    fn disabled(step: Step, name: String) -> Answer<Outcome> {
        SWITCH.set(&step, &name, false)
    }
);
