//! ps

use crate::function::Module;

pub(crate) const MODULE: Module = Module {
    name: "ps",
    doc: "",
    functions: &[],
    added: &[],
};
