//! sysctl

use crate::function::Module;

pub(super) const MODULE: Module = Module {
    name: "sysctl",
    doc: "",
    functions: &[],
    added: &[],
};
