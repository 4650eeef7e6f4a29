//! ini

use crate::function::Module;

pub(super) const MODULE: Module = Module {
    name: "ini",
    doc: "",
    functions: &[],
    added: &[],
};
