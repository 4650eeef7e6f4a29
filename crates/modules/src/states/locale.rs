//! locale

use crate::function::Module;

pub(super) const MODULE: Module = Module {
    name: "locale",
    doc: "",
    functions: &[],
    added: &[],
};
