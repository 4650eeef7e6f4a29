//! postgres_privileges

use crate::function::Module;

pub(super) const MODULE: Module = Module {
    name: "postgres_privileges",
    doc: "",
    functions: &[],
    added: &[],
};
