//! Reads and writes YAML, with Salt's typing. Nothing here does I/O.
//!
//! Text becomes a tree of [`Node`]s that keeps the order of names, the line of each value, and each
//! scalar as it was typed. What `007` or `no` means can depend on who asks, so typing is a later
//! step: [`Node::to_value`]. An [`Emitter`] writes values so that they read back the same.

mod argument;
mod build;
mod emit;
mod error;
mod file;
mod scalar;
mod slips;
mod spell;
mod tree;

pub use argument::read_argument;
pub use emit::Emitter;
pub use error::{Error, Location};
pub use file::{Document, Repeat, read_document, read_file};
pub use scalar::{Scalar, Typing, read_word};
pub use spell::{Quoting, needs_escape, number, write_double_quoted};
pub use tree::{Content, Mapping, Node, to_map};
