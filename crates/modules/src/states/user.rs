//! user

use crate::function::Module;

pub(super) const MODULE: Module = Module {
    name: "user",
    doc: "",
    functions: &[],
    added: &[],
};
