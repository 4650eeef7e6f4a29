//! kmod

use crate::function::Module;

pub(super) const MODULE: Module = Module {
    name: "kmod",
    doc: "",
    functions: &[],
    added: &[],
};
