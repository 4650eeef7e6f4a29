//! pip

use crate::function::Module;

pub(super) const MODULE: Module = Module {
    name: "pip",
    doc: "",
    functions: &[],
    added: &[],
};
