//! ssh_known_hosts

use crate::function::Module;

pub(super) const MODULE: Module = Module {
    name: "ssh_known_hosts",
    doc: "",
    functions: &[],
    added: &[],
};
