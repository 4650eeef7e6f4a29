//! archive

use crate::function::Module;

pub(super) const MODULE: Module = Module {
    name: "archive",
    doc: "",
    functions: &[],
    added: &[],
};
