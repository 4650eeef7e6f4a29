//! file

use crate::function::Module;

pub(super) const MODULE: Module = Module {
    name: "file",
    doc: "",
    functions: &[],
    added: &[],
};
