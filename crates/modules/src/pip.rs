//! pip

use crate::function::Module;

pub(crate) const MODULE: Module = Module {
    name: "pip",
    doc: "",
    functions: &[],
    added: &[],
};
