//! group

use crate::function::Module;

pub(crate) const MODULE: Module = Module {
    name: "group",
    doc: "",
    functions: &[],
    added: &[],
};
