//! The masters of a cluster.

use serde::{Deserialize, Serialize};

use crate::{Address, NodeId};

/// Where a master is reached. The Raft log stores it, so its names are permanent.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Contact {
    /// By other masters.
    pub address: Address,
    /// By minions and syndics, on the same host.
    pub client_port: u16,
}

impl Contact {
    pub fn login_address(&self) -> Address {
        self.address.with_port(self.client_port)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Member {
    pub id: NodeId,
    pub contact: Contact,
    /// A number below 100 that no other member has.
    pub slot: u8,
    pub votes: bool,
}

/// The cluster as one master knows it.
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

/// Makes a request or an answer fill a whole packet, so that it fails on a path which loses those.
/// Its bytes mean nothing, and 0.1.0 ignores them.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Padding(serde_bytes::ByteBuf);

impl Padding {
    pub fn full_packet() -> Self {
        Self(vec![0; 1500].into())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
