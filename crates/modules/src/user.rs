//! user

use crate::function::Module;

pub(crate) const MODULE: Module = Module {
    name: "user",
    doc: "",
    functions: &[],
    added: &[],
};
