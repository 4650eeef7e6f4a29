//! Turns templates into text, and text into data, as Salt does. Nothing here does I/O.
//!
//! [`Data`] is what a template works on: Python's values, whose lists and mappings are shared and
//! can be changed. A [`Jinja`] renders templates, and a [`Pipeline`] chains renderers as a file's
//! `#!` line asks. Whatever a template wants of the machine, it gets from a [`Host`].

mod data;
mod error;
mod jinja;
pub mod json;
pub mod merge;
mod pipeline;
pub mod portable;
pub mod python;
pub mod yaml;

pub use minijinja::Value as Data;

pub use crate::data::{Dict, List, MAX_NESTING, copy, dict, from_json, items, list, to_json};
pub use crate::error::{Error, Place};
pub use crate::jinja::{
    Arguments, Guard, Host, Isolated, Jinja, KEYWORD, Loader, MAX_TEXT_BYTES, Syntax, Use, uses,
};
pub use crate::pipeline::{Pipeline, Renderer};
