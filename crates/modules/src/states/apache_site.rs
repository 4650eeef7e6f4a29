//! apache_site

use crate::function::Module;

pub(super) const MODULE: Module = Module {
    name: "apache_site",
    doc: "",
    functions: &[],
    added: &[],
};
