//! alternatives

use crate::function::Module;

pub(crate) const MODULE: Module = Module {
    name: "alternatives",
    doc: "",
    functions: &[],
    added: &[],
};
