//! What nodes say to each other.

use brine_protocol::membership::Padding;
use brine_protocol::{Level, Leveled};
use openraft::raft::{AppendEntriesResponse, VoteRequest, VoteResponse};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::store::format::{Entry, LogId, Position, Vote};
use crate::types::{Command, Types};
use crate::{Contact, NodeId, Record};

/// The TLS application protocol of Raft's connections.
pub const PROTOCOL: &str = "brine-raft/1";

#[derive(Serialize, Deserialize)]
pub(crate) struct Envelope {
    /// The node that is meant. One that took over its address must not answer for it, or an
    /// empty disk would vote in place of a full one.
    pub(crate) to: Option<NodeId>,
    pub(crate) request: Request,
    /// The node that is to pass the request on. One of 0.1.0 answers that it is not the one meant.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) via: Option<NodeId>,
    #[serde(default, skip_serializing_if = "Padding::is_empty")]
    pub(crate) padding: Padding,
}

impl Envelope {
    pub(crate) fn new(to: Option<NodeId>, request: Request) -> Self {
        Self {
            to,
            request,
            via: None,
            padding: Padding::default(),
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Request {
    Append {
        vote: Vote,
        previous: Option<LogId>,
        entries: Vec<Entry>,
        committed: Option<LogId>,
    },
    Vote(Ballot),
    PreVote(Ballot),
    /// Part of a snapshot. The answer is the first index that the receiver lacks.
    Records(Vec<Record>),
    Snapshot {
        vote: Vote,
        position: Position,
    },
    /// From a leader that steps down for `to`.
    Succession {
        vote: Vote,
        to: NodeId,
        last: Option<LogId>,
    },
    /// This and the following requests are for the leader.
    HandOver(NodeId),
    /// Takes the node out, but only if the members are still `seen`.
    Remove {
        node: NodeId,
        seen: Vec<NodeId>,
        /// Committed once the node is out, before the members can change again.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        then: Option<Command>,
    },
    Propose(Command),
    ReadIndex,
    /// Takes the node one step towards being a voter at this contact.
    Admit {
        node: NodeId,
        contact: Contact,
        /// False for a node that has voted. If such a node is no member, it was removed, and stays out.
        is_new: bool,
        /// The highest level that the node supports.
        #[serde(default, skip_serializing_if = "Level::is_one")]
        level: Level,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Response {
    Appended(Appended),
    Voted {
        ballot: Ballot,
        granted: bool,
    },
    Index(u64),
    Installed(Vote),
    Committed {
        index: u64,
        reply: ByteBuf,
    },
    Done,
    /// Nothing was done. The leader, if known, is at this address.
    NotLeader(Option<brine_protocol::Address>),
    /// Something may have been done.
    Failed(String),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Ballot {
    /// The leader has asked for this election, so its lease is no reason to refuse.
    pub(crate) is_succession: bool,
    vote: Vote,
    last: Option<LogId>,
}

impl From<VoteRequest<Types>> for Ballot {
    fn from(request: VoteRequest<Types>) -> Self {
        Self {
            is_succession: request.leadership_transfer,
            vote: request.vote.into(),
            last: request.last_log_id.map(Into::into),
        }
    }
}

impl From<Ballot> for VoteRequest<Types> {
    fn from(ballot: Ballot) -> Self {
        Self {
            leadership_transfer: ballot.is_succession,
            ..Self::new(ballot.vote.into(), ballot.last.map(Into::into))
        }
    }
}

impl Ballot {
    /// Every node that has ever voted refuses this one. As a pre-vote it changes nothing.
    pub(crate) fn hopeless() -> Self {
        VoteRequest::<Types>::new(crate::types::Vote::new(0, 0), None).into()
    }

    pub(crate) fn answered(self, granted: bool) -> VoteResponse<Types> {
        VoteResponse::new(
            crate::types::Vote::from(self.vote),
            self.last.map(Into::into),
            granted,
        )
    }
}

impl From<VoteResponse<Types>> for Response {
    fn from(response: VoteResponse<Types>) -> Self {
        let ballot = Ballot {
            is_succession: false,
            vote: response.vote.into(),
            last: response.last_log_id.map(Into::into),
        };
        Self::Voted {
            ballot,
            granted: response.vote_granted,
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Appended {
    All,
    UpTo(Option<LogId>),
    Conflict,
    HigherVote(Vote),
}

impl From<AppendEntriesResponse<Types>> for Appended {
    fn from(response: AppendEntriesResponse<Types>) -> Self {
        match response {
            AppendEntriesResponse::Success => Self::All,
            AppendEntriesResponse::PartialSuccess(id) => Self::UpTo(id.map(Into::into)),
            AppendEntriesResponse::Conflict => Self::Conflict,
            AppendEntriesResponse::HigherVote(vote) => Self::HigherVote(vote.into()),
        }
    }
}

impl From<Appended> for AppendEntriesResponse<Types> {
    fn from(appended: Appended) -> Self {
        match appended {
            Appended::All => Self::Success,
            Appended::UpTo(id) => Self::PartialSuccess(id.map(Into::into)),
            Appended::Conflict => Self::Conflict,
            Appended::HigherVote(vote) => Self::HigherVote(vote.into()),
        }
    }
}

impl Leveled for Envelope {
    /// Commands and records are opaque bytes here, and have formats of their own.
    fn level(&self) -> Level {
        use Request::*;
        match &self.request {
            Append { .. }
            | Vote(_)
            | PreVote(_)
            | Records(_)
            | Snapshot { .. }
            | Succession { .. }
            | HandOver(_)
            | Remove { then: None, .. }
            | Propose(_)
            | ReadIndex
            | Admit { .. } => Level::ONE,
            Remove { then: Some(_), .. } => Level::TWO,
        }
    }
}

impl Leveled for Response {
    fn level(&self) -> Level {
        use Response::*;
        match self {
            Appended(_)
            | Voted { .. }
            | Index(_)
            | Installed(_)
            | Committed { .. }
            | Done
            | NotLeader(_)
            | Failed(_) => Level::ONE,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn messages_keep_the_bytes_of_every_release() {
        brine_golden::check::<Envelope>("raft-request");
        brine_golden::check::<Response>("raft-response");
    }
}
