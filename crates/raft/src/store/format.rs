//! Raft's state as it is stored and sent. These types are Brine's own, so that a new openraft
//! changes neither the disk nor the network. Names are permanent.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use openraft::EntryPayload;
use openraft::impls::leader_id_adv::LeaderId;
use serde::{Deserialize, Serialize};

use crate::NodeId;
use crate::types::{self, Command, NodeInfo, RecordCount};

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Vote {
    pub(super) term: u64,
    pub(super) node: NodeId,
    pub(super) committed: bool,
}

impl From<types::Vote> for Vote {
    fn from(vote: types::Vote) -> Self {
        let LeaderId {
            term,
            node_id: node,
        } = vote.leader_id;
        Self {
            term,
            node,
            committed: vote.committed,
        }
    }
}

impl From<Vote> for types::Vote {
    fn from(
        Vote {
            term,
            node: node_id,
            committed,
        }: Vote,
    ) -> Self {
        Self {
            leader_id: LeaderId { term, node_id },
            committed,
        }
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct LogId {
    pub(super) term: u64,
    pub(super) node: NodeId,
    pub(crate) index: u64,
}

impl From<types::LogId> for LogId {
    fn from(id: types::LogId) -> Self {
        let LeaderId {
            term,
            node_id: node,
        } = id.leader_id;
        Self {
            term,
            node,
            index: id.index,
        }
    }
}

impl From<LogId> for types::LogId {
    fn from(
        LogId {
            term,
            node: node_id,
            index,
        }: LogId,
    ) -> Self {
        Self::new(LeaderId { term, node_id }, index)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Membership {
    /// Two sets while a change is under way.
    pub(super) voters: Vec<BTreeSet<NodeId>>,
    #[serde(rename = "seats")]
    pub(super) nodes: BTreeMap<NodeId, NodeInfo>,
}

impl From<&types::Membership> for Membership {
    fn from(membership: &types::Membership) -> Self {
        Self {
            voters: membership.get_joint_config().clone(),
            nodes: membership
                .nodes()
                .map(|(id, info)| (*id, info.clone()))
                .collect(),
        }
    }
}

impl TryFrom<Membership> for types::Membership {
    type Error = io::Error;

    fn try_from(Membership { voters, nodes }: Membership) -> io::Result<Self> {
        Self::new(voters, nodes).map_err(io::Error::other)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Entry {
    pub(crate) id: LogId,
    pub(crate) payload: Payload,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Payload {
    Blank,
    Command(Command),
    Membership(Membership),
}

impl From<types::Entry> for Entry {
    fn from(entry: types::Entry) -> Self {
        let payload = match entry.payload {
            EntryPayload::Blank => Payload::Blank,
            EntryPayload::Normal(command) => Payload::Command(command),
            EntryPayload::Membership(membership) => Payload::Membership((&membership).into()),
        };
        Self {
            id: entry.log_id.into(),
            payload,
        }
    }
}

impl TryFrom<Entry> for types::Entry {
    type Error = io::Error;

    fn try_from(entry: Entry) -> io::Result<Self> {
        let payload = match entry.payload {
            Payload::Blank => EntryPayload::Blank,
            Payload::Command(command) => EntryPayload::Normal(command),
            Payload::Membership(membership) => EntryPayload::Membership(membership.try_into()?),
        };
        Ok(Self {
            log_id: entry.id.into(),
            payload,
        })
    }
}

/// How far the state machine has come. A snapshot is one of these, kept.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Position {
    pub(crate) applied: Option<LogId>,
    pub(crate) membership: Option<(LogId, Membership)>,
    pub(crate) records: RecordCount,
}

impl Position {
    pub(crate) fn of(meta: &types::SnapshotMeta, records: RecordCount) -> Self {
        let stored = &meta.last_membership;
        Self {
            applied: meta.last_log_id.map(Into::into),
            membership: stored
                .log_id()
                .map(|id| (id.into(), stored.membership().into())),
            records,
        }
    }

    /// The first index that is not applied.
    pub(crate) fn next_index(&self) -> u64 {
        self.applied.map_or(0, |id| id.index + 1)
    }

    pub(crate) fn into_snapshot(self) -> io::Result<types::Snapshot> {
        let last_membership = match self.membership {
            Some((id, members)) => {
                types::StoredMembership::new(Some(id.into()), members.try_into()?)
            }
            None => types::StoredMembership::default(),
        };
        let last_log_id = self.applied.map(Into::into);
        let meta = types::SnapshotMeta {
            last_log_id,
            last_membership,
        };
        Ok(types::Snapshot {
            meta,
            snapshot: self.records,
        })
    }
}
