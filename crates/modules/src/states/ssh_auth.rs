//! ssh_auth

use crate::function::Module;

pub(super) const MODULE: Module = Module {
    name: "ssh_auth",
    doc: "",
    functions: &[],
    added: &[],
};
