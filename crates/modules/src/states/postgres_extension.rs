//! postgres_extension

use crate::function::Module;

pub(super) const MODULE: Module = Module {
    name: "postgres_extension",
    doc: "",
    functions: &[],
    added: &[],
};
