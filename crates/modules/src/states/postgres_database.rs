//! postgres_database

use crate::function::Module;

pub(super) const MODULE: Module = Module {
    name: "postgres_database",
    doc: "",
    functions: &[],
    added: &[],
};
