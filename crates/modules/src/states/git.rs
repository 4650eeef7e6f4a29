//! git

use crate::function::Module;

pub(super) const MODULE: Module = Module {
    name: "git",
    doc: "",
    functions: &[],
    added: &[],
};
