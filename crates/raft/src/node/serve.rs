//! Incoming calls.

use brine_wire::WireError;
use brine_wire::tls::TlsChannel;
use openraft::ReadPolicy;
use openraft::raft::{AppendEntriesRequest, TransferLeaderRequest};

use super::Node;
use crate::MachineError;
use crate::rpc::{Envelope, Request, Response};

impl Node {
    /// Answers another node's calls until it hangs up.
    pub async fn serve(&self, channel: TlsChannel) -> Result<(), WireError> {
        let answer = |Envelope { to, request }| async move {
            match to {
                Some(id) if id != self.id() => Response::NotLeader(None),
                _ => self.answer(request).await,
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
                let request = AppendEntriesRequest {
                    vote: vote.into(),
                    prev_log_id: previous.map(Into::into),
                    entries: entries
                        .into_iter()
                        .map(TryInto::try_into)
                        .collect::<Result<_, _>>()?,
                    leader_commit: committed.map(Into::into),
                };
                let response = raft.append_entries(request).await?;
                self.heard.send_replace(tokio::time::Instant::now());
                Response::Appended(response.into())
            }
            Request::Vote(ballot) => raft.vote(ballot.into()).await?.into(),
            Request::PreVote(ballot) => raft.pre_vote(ballot.into()).await?.into(),
            Request::Records(records) => {
                self.store().stage(records).await?;
                // Entry 0 is the first membership, and never has a record.
                Response::Index(self.applied_index() + 1)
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
                raft.handle_transfer_leader(TransferLeaderRequest::new(
                    vote.into(),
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
