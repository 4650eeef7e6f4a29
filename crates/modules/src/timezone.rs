//! timezone

use crate::function::Module;

pub(crate) const MODULE: Module = Module {
    name: "timezone",
    doc: "",
    functions: &[],
    added: &[],
};
