//! apache_module

use crate::function::Module;

pub(super) const MODULE: Module = Module {
    name: "apache_module",
    doc: "",
    functions: &[],
    added: &[],
};
