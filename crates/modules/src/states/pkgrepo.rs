//! pkgrepo

use crate::function::Module;

pub(super) const MODULE: Module = Module {
    name: "pkgrepo",
    doc: "",
    functions: &[],
    added: &[],
};
