//! host

use crate::function::Module;

pub(super) const MODULE: Module = Module {
    name: "host",
    doc: "",
    functions: &[],
    added: &[],
};
