//! Revisions of files and pillar on a disk. `brine_protocol::revision` has their format.
//!
//! A [`Survey`] lists a master's folders, and a [`Snapshot`] makes a revision of them. A [`Store`]
//! holds blobs, on masters and on minions, and a [`Tree`] is a revision that was read from one.

mod index;
pub mod roots;
mod snapshot;
mod store;
mod survey;
mod tree;
pub mod walk;

use std::path::PathBuf;

use brine_os::files::FileError;
use brine_protocol::codec::DecodeError;
use brine_protocol::revision::Digest;

pub use crate::index::Index;
pub use crate::snapshot::{Snapshot, Terms};
pub use crate::store::{Intake, Store};
pub use crate::survey::{Ignored, Root, Sources, Survey};
pub use crate::tree::{Tree, environment, normalize};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    File(#[from] FileError),
    #[error("{} changed while it was read", .0.display())]
    Changed(PathBuf),
    #[error("the content of {} is damaged", .0.short())]
    Damaged(Digest),
    #[error("cannot read the listing {}", .0.short())]
    Listing(Digest, #[source] DecodeError),
    /// A whole sentence on a limit or an option.
    #[error("{0}")]
    Refused(String),
}

#[cfg(test)]
mod tests;
