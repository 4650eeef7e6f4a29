//! postgres_user

use crate::function::Module;

pub(super) const MODULE: Module = Module {
    name: "postgres_user",
    doc: "",
    functions: &[],
    added: &[],
};
