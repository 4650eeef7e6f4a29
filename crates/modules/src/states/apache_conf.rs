//! apache_conf

use crate::function::Module;

pub(super) const MODULE: Module = Module {
    name: "apache_conf",
    doc: "",
    functions: &[],
    added: &[],
};
