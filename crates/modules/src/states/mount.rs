//! mount

use crate::function::Module;

pub(super) const MODULE: Module = Module {
    name: "mount",
    doc: "",
    functions: &[],
    added: &[],
};
