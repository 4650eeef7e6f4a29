//! cron

use crate::function::Module;

pub(crate) const MODULE: Module = Module {
    name: "cron",
    doc: "",
    functions: &[],
    added: &[],
};
