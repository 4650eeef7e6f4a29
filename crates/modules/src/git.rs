//! git

use crate::function::Module;

pub(crate) const MODULE: Module = Module {
    name: "git",
    doc: "",
    functions: &[],
    added: &[],
};
