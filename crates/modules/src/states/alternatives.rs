//! alternatives

use crate::function::Module;

pub(super) const MODULE: Module = Module {
    name: "alternatives",
    doc: "",
    functions: &[],
    added: &[],
};
