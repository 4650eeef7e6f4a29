//! alias

use crate::function::Module;

pub(super) const MODULE: Module = Module {
    name: "alias",
    doc: "",
    functions: &[],
    added: &[],
};
