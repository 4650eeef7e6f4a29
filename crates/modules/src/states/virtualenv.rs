//! virtualenv

use crate::function::Module;

pub(super) const MODULE: Module = Module {
    name: "virtualenv",
    doc: "",
    functions: &[],
    added: &[],
};
