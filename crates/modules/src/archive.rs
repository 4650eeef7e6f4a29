//! archive

use crate::function::Module;

pub(crate) const MODULE: Module = Module {
    name: "archive",
    doc: "",
    functions: &[],
    added: &[],
};
