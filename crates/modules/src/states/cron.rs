//! cron

use crate::function::Module;

pub(super) const MODULE: Module = Module {
    name: "cron",
    doc: "",
    functions: &[],
    added: &[],
};
