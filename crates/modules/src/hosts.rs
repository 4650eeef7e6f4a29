//! hosts

use crate::function::Module;

pub(crate) const MODULE: Module = Module {
    name: "hosts",
    doc: "",
    functions: &[],
    added: &[],
};
