//! debconf

use crate::function::Module;

pub(super) const MODULE: Module = Module {
    name: "debconf",
    doc: "",
    functions: &[],
    added: &[],
};
