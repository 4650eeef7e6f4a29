//! timezone

use crate::function::Module;

pub(super) const MODULE: Module = Module {
    name: "timezone",
    doc: "",
    functions: &[],
    added: &[],
};
