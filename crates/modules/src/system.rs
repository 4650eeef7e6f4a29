//! system

use crate::function::Module;

pub(crate) const MODULE: Module = Module {
    name: "system",
    doc: "",
    functions: &[],
    added: &[],
};
