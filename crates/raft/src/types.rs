use std::fmt;

use brine_protocol::Address;
use openraft::EntryPayload;
use openraft::impls::leader_id_adv::LeaderId;
use openraft::type_config::alias;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

/// Random, and made with the store: a node that loses its disk comes back as another.
pub type NodeId = u64;

/// Where a node is reached.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Contact {
    /// By other nodes.
    pub address: Address,
    /// By its clients, on the same host.
    pub client_port: u16,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Member {
    pub id: NodeId,
    pub contact: Contact,
    /// A number below 100 that no other member has.
    pub slot: u8,
    pub votes: bool,
}

/// The cluster as one node knows it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct View {
    pub leader: Option<NodeId>,
    pub members: Vec<Member>,
}

impl View {
    pub fn member(&self, id: NodeId) -> Option<&Member> {
        self.members.iter().find(|member| member.id == id)
    }

    /// Whether the members for which `counts` holds are a majority of the voters.
    pub fn is_majority(&self, counts: impl Fn(NodeId) -> bool) -> bool {
        let voters = || self.members.iter().filter(|member| member.votes);
        2 * voters().filter(|member| counts(member.id)).count() > voters().count()
    }
}

/// What the membership holds about a node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Seat {
    pub(crate) contact: Contact,
    pub(crate) slot: u8,
}

/// openraft's storage suite makes its nodes with this.
#[cfg(test)]
impl Default for Seat {
    fn default() -> Self {
        let address = Address {
            host: String::new(),
            port: 0,
        };
        Self {
            contact: Contact {
                address,
                client_port: 0,
            },
            slot: 0,
        }
    }
}

/// The machine's own bytes.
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

openraft::declare_raft_types!(pub(crate) Types: D = Command, R = Vec<u8>, Node = Seat);

pub(crate) type Raft = openraft::Raft<Types, crate::store::StateMachine>;
pub(crate) type Entry = openraft::Entry<LeaderId<u64, NodeId>, EntryPayload<Command, NodeId, Seat>>;
pub(crate) type LogId = alias::LogIdOf<Types>;
pub(crate) type Vote = alias::VoteOf<Types>;
pub(crate) type Membership = openraft::Membership<NodeId, Seat>;
pub(crate) type StoredMembership = alias::StoredMembershipOf<Types>;
pub(crate) type SnapshotMeta = alias::SnapshotMetaOf<Types>;
pub(crate) type Snapshot = alias::SnapshotOf<Types, RecordCount>;
