//! ssh

use crate::function::Module;

pub(crate) const MODULE: Module = Module {
    name: "ssh",
    doc: "",
    functions: &[],
    added: &[],
};
