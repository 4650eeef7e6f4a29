use std::fmt;

use brine_protocol::membership::Contact;
use brine_protocol::{Level, NodeId};
use openraft::EntryPayload;
use openraft::impls::leader_id_adv::LeaderId;
use openraft::type_config::alias;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

/// What the membership holds about a node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct NodeInfo {
    pub(crate) contact: Contact,
    pub(crate) slot: u8,
    /// The highest level that it supported when it was added. Only a cluster that is being founded
    /// reads it, and a master of 0.1.0 drops it.
    #[serde(default, skip_serializing_if = "Level::is_one")]
    pub(crate) level: Level,
}

/// openraft's storage suite makes its nodes with this.
#[cfg(test)]
impl Default for NodeInfo {
    fn default() -> Self {
        let address = brine_protocol::Address {
            host: String::new(),
            port: 0,
        };
        Self {
            contact: Contact {
                address,
                client_port: 0,
            },
            slot: 0,
            level: Level::ONE,
        }
    }
}

/// A command, as bytes that only the [`crate::Machine`] reads.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Command(pub(crate) ByteBuf);

impl fmt::Display for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a command of {} bytes", self.0.len())
    }
}

impl fmt::Debug for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// A snapshot's data: how many records precede its position. They are in the store already.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct RecordCount(pub(crate) u64);

openraft::declare_raft_types!(pub(crate) Types: D = Command, R = Vec<u8>, Node = NodeInfo);

pub(crate) type Raft = openraft::Raft<Types, crate::store::StateMachine>;
pub(crate) type Entry =
    openraft::Entry<LeaderId<u64, NodeId>, EntryPayload<Command, NodeId, NodeInfo>>;
pub(crate) type LogId = alias::LogIdOf<Types>;
pub(crate) type Vote = alias::VoteOf<Types>;
pub(crate) type Membership = openraft::Membership<NodeId, NodeInfo>;
pub(crate) type StoredMembership = alias::StoredMembershipOf<Types>;
pub(crate) type SnapshotMeta = alias::SnapshotMetaOf<Types>;
pub(crate) type Snapshot = alias::SnapshotOf<Types, RecordCount>;
