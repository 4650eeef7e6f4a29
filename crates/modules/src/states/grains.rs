//! grains

use crate::function::Module;

pub(super) const MODULE: Module = Module {
    name: "grains",
    doc: "",
    functions: &[],
    added: &[],
};
