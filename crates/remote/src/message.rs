//! What `brine-ssh` and the program that it copies say to each other.
//!
//! The program greets with a line. It then reads one [`Request`], to the end of its input, and
//! writes one [`Response`] after four bytes that give its length.
//!
//! A request for which files and pillar are served starts with [`SERVED`] and its length instead, and
//! the input stays open. Before its response, the program may then write asks, each after its length
//! with the bit [`ASKS`], and read the answer to each after its length.

use std::path::PathBuf;

use brine_protocol::{Call, Map, MinionId, MinionPublicKey, Return, Value};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

/// Starts each line that is meant for `brine-ssh`, among whatever a login script prints.
pub const MARK: &str = "brine-ssh/1 ";

/// No encoded request starts with this byte.
pub const SERVED: u8 = 0;
pub const ASKS: u32 = 1 << 31;

/// A program whose bytes hold this text takes [`SERVED`]. That of 0.1.0 would wait for the input's end.
pub const TAKES_SERVED: &str = "cannot read the request that files and pillar are served for";

/// Room for a copy of `brine-minion`, also of a build that is not optimised.
pub const MAX_REQUEST_BYTES: usize = 256 << 20;

pub const MAX_RESULT_BYTES: usize = 256 << 20;

#[derive(Serialize, Deserialize)]
pub struct Request {
    pub id: MinionId,
    /// As in a minion's config file.
    pub options: Map<String, Value>,
    /// Whether to leave neither the program nor its config behind.
    pub wipe: bool,
    pub task: Task,
}

#[derive(Serialize, Deserialize)]
pub enum Task {
    Call(Call),
    /// Sets up a minion with the request's options, and starts it.
    Install {
        /// Stands for `/`.
        root: PathBuf,
        /// A `brine-minion`, for a host that has answered [`Response::NeedsMinion`].
        minion: Option<ByteBuf>,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Response {
    Returned(Return),
    NeedsMinion,
    Installed {
        key: MinionPublicKey,
        /// What keeps it running, for people.
        service: String,
    },
    Failed(String),
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn messages_keep_the_bytes_of_every_release() {
        brine_golden::check_plain::<Request>("ssh-request");
        brine_golden::check_plain::<Response>("ssh-response");
    }
}
