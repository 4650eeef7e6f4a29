//! A replicated state machine: openraft on RocksDB.
//!
//! The state is a sequence of immutable **records**, at most one for each command, which are kept
//! for good. A snapshot is therefore only a position in that sequence: taking one costs nothing,
//! and sending one sends only the records that the receiver lacks.
//!
//! No openraft type leaves this crate, and none is stored.

mod network;
mod node;
mod routes;
mod rpc;
mod store;
mod types;

use brine_protocol::membership::{Contact, Member, View};
pub use brine_protocol::operator::StoredRecord as Record;
use brine_protocol::{Level, NodeId};
pub use node::{Membership, Node, NodeError, ProposeError, RemoveError, Settings};
pub use rpc::PROTOCOL;
pub use store::{Store, StoreError};

pub type MachineError = Box<dyn std::error::Error + Send + Sync>;

/// The state that Raft replicates. An error from it stops the node, as its state is then unknown.
pub trait Machine: Send + Sync + 'static {
    /// Carries out a committed command. Every replica must reach the same decision.
    fn execute(&self, index: u64, command: &[u8]) -> Result<Decision, MachineError>;

    /// Applies a record that `execute` made earlier, here or on another replica.
    fn replay(&self, index: u64, record: &[u8]) -> Result<(), MachineError>;

    /// The level that a node must support to apply what has been applied here.
    fn level(&self) -> Level;
}

pub struct Decision {
    /// What to keep, unless the command changed nothing.
    pub record: Option<Vec<u8>>,
    /// For whoever proposed the command.
    pub reply: Vec<u8>,
}

#[cfg(fuzzing)]
pub fn fuzz(bytes: &[u8]) {
    use brine_protocol::codec::fuzz;
    use store::format;
    fuzz::<rpc::Envelope>(bytes);
    fuzz::<rpc::Response>(bytes);
    fuzz::<format::Vote>(bytes);
    fuzz::<format::Entry>(bytes).map(types::Entry::try_from);
    fuzz::<format::Position>(bytes).map(format::Position::into_snapshot);
}
