//! shadow

use crate::function::Module;

pub(crate) const MODULE: Module = Module {
    name: "shadow",
    doc: "",
    functions: &[],
    added: &[],
};
