//! Incoming calls.

use std::sync::atomic::Ordering;

use brine_wire::WireError;
use brine_wire::tls::TlsChannel;
use openraft::ReadPolicy;
use openraft::raft::{AppendEntriesRequest, AppendEntriesResponse, TransferLeaderRequest};
use tokio::time::Instant;

use super::Node;
use super::lease::Reign;
use crate::MachineError;
use crate::rpc::{Ballot, Envelope, Request, Response};
use crate::types::Vote;

fn reign(vote: Vote) -> Reign {
    (vote.leader_id.term, vote.leader_id.node_id)
}

impl Node {
    /// Answers another node's calls until it hangs up.
    pub async fn serve(&self, channel: TlsChannel) -> Result<(), WireError> {
        let answer = |envelope: Envelope| async move {
            match envelope.to.filter(|to| *to != self.id()) {
                None => self.answer(envelope.request).await,
                Some(to) if envelope.via == Some(self.id()) => {
                    let answer = self.network.routes.forward(to, envelope).await;
                    answer.unwrap_or(Response::NotLeader(None))
                }
                Some(_) => Response::NotLeader(None),
            }
        };
        channel.serve(answer).await
    }

    pub(super) async fn answer(&self, request: Request) -> Response {
        let response = self.try_answer(request).await;
        response.unwrap_or_else(|error| Response::Failed(error.to_string()))
    }

    async fn try_answer(&self, request: Request) -> Result<Response, MachineError> {
        let raft = &self.raft;
        Ok(match request {
            Request::Append {
                vote,
                previous,
                entries,
                committed,
            } => {
                let vote = vote.into();
                let request = AppendEntriesRequest {
                    vote,
                    prev_log_id: previous.map(Into::into),
                    entries: entries
                        .into_iter()
                        .map(TryInto::try_into)
                        .collect::<Result<_, _>>()?,
                    leader_commit: committed.map(Into::into),
                };
                let response = raft.append_entries(request).await?;
                if !matches!(response, AppendEntriesResponse::HigherVote(_)) {
                    self.elections.lease().heard(reign(vote), Instant::now());
                }
                Response::Appended(response.into())
            }
            Request::Vote(ballot) | Request::PreVote(ballot)
                if !ballot.is_succession && self.elections.lease().holds(Instant::now()) =>
            {
                raft.pre_vote(Ballot::hopeless().into()).await?.into()
            }
            Request::Vote(ballot) => {
                self.elections.release().await;
                let response = raft.vote(ballot.into()).await?;
                if response.vote_granted {
                    self.elections.lease().wait_again(Instant::now());
                }
                response.into()
            }
            Request::PreVote(ballot) => {
                self.elections.release().await;
                raft.pre_vote(ballot.into()).await?.into()
            }
            Request::Records(records) => {
                let last = records.last().map_or(0, |record| record.index);
                self.store().stage(records).await?;
                // Each page begins where an earlier answer said, so there are no gaps.
                let staged = self.staged.fetch_max(last, Ordering::Relaxed).max(last);
                // Entry 0 is the first membership, and never has a record.
                Response::Index(self.applied_index().max(staged) + 1)
            }
            Request::Snapshot { vote, position } => {
                let index = position.applied.map_or(0, |id| id.index);
                let response = raft
                    .install_full_snapshot(vote.into(), position.into_snapshot()?)
                    .await?;
                tracing::info!("received a snapshot up to entry {index}");
                Response::Installed(response.vote.into())
            }
            Request::Succession { vote, to, last } => {
                let vote = vote.into();
                self.elections.lease().resign(reign(vote));
                raft.handle_transfer_leader(TransferLeaderRequest::new(
                    vote,
                    to,
                    last.map(Into::into),
                ))
                .await??;
                Response::Done
            }
            _ if !raft.is_leader() => {
                let view = self.view.borrow();
                let leader = view.leader.and_then(|id| view.member(id));
                Response::NotLeader(leader.map(|leader| leader.contact.address.clone()))
            }
            Request::Propose(command) => {
                let written = raft.client_write(command).await?;
                Response::Committed {
                    index: written.log_id.index,
                    reply: written.data.into(),
                }
            }
            Request::ReadIndex => {
                Response::Index(raft.get_read_log_id(ReadPolicy::ReadIndex).await?.0.index())
            }
            Request::HandOver(to) => {
                self.step_down_for(to).await?;
                Response::Done
            }
            Request::Remove { node, seen, then } => {
                self.remove_as_leader(node, &seen, then).await?;
                Response::Done
            }
            Request::Admit {
                node,
                contact,
                is_new,
                level,
            } => {
                self.admit(node, contact, is_new, level).await?;
                Response::Done
            }
        })
    }
}
