//! pkg

use crate::function::Module;

pub(super) const MODULE: Module = Module {
    name: "pkg",
    doc: "",
    functions: &[],
    added: &[],
};
