//! mount

use crate::function::Module;

pub(crate) const MODULE: Module = Module {
    name: "mount",
    doc: "",
    functions: &[],
    added: &[],
};
