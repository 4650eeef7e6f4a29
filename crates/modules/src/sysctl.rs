//! sysctl

use crate::function::Module;

pub(crate) const MODULE: Module = Module {
    name: "sysctl",
    doc: "",
    functions: &[],
    added: &[],
};
