//! kmod

use crate::function::Module;

pub(crate) const MODULE: Module = Module {
    name: "kmod",
    doc: "",
    functions: &[],
    added: &[],
};
