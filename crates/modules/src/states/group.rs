//! group

use crate::function::Module;

pub(super) const MODULE: Module = Module {
    name: "group",
    doc: "",
    functions: &[],
    added: &[],
};
