//! service

use crate::function::Module;

pub(super) const MODULE: Module = Module {
    name: "service",
    doc: "",
    functions: &[],
    added: &[],
};
