//! openraft's outgoing calls.

use std::sync::Arc;
use std::time::Duration;

use brine_protocol::Address;
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::{RPCOption, RaftNetworkFactory, RaftNetworkV2};
use openraft::raft::{
    AppendEntriesRequest, AppendEntriesResponse, SnapshotResponse, TransferLeaderRequest,
    TransferLeaderResponse, VoteRequest, VoteResponse,
};

use crate::routes::Routes;
use crate::rpc::{Request, Response};
use crate::store::format::Position;
use crate::types::{NodeInfo, RecordCount, Snapshot, Types, Vote};
use crate::{NodeId, Store};

/// How long the bytes of a vote or an append may stand still.
const CALL_LIMIT: Duration = Duration::from_secs(5);

/// For each step of a snapshot. The last one replays all that was sent.
const SNAPSHOT_STEP_LIMIT: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub(crate) struct Network {
    pub(crate) routes: Arc<Routes>,
    pub(crate) store: Store,
}

impl RaftNetworkFactory<Types> for Network {
    type Network = Peer;

    async fn new_client(&mut self, id: NodeId, info: &NodeInfo) -> Peer {
        Peer {
            network: self.clone(),
            id,
            address: info.contact.address.clone(),
        }
    }
}

pub(crate) struct Peer {
    network: Network,
    id: NodeId,
    address: Address,
}

type Failure = Unreachable<Types>;

fn unexpected(response: Response) -> Failure {
    Failure::from_string(format!("{response:?}"))
}

impl Peer {
    async fn call(&self, request: Request, limit: Duration) -> Result<Response, Failure> {
        let routes = self.network.routes.clone();
        let (to, address) = (self.id, self.address.clone());
        // openraft may abandon a call before a distant TLS handshake completes. In a task of its
        // own the call finishes anyway, and leaves a connection for the next one.
        let call = tokio::spawn(async move { routes.call(to, &address, request, limit).await });
        call.await
            .map_err(|error| Failure::new(&error))?
            .map_err(|error| Failure::new(&error))
    }

    async fn ballot(&self, request: Request) -> Result<VoteResponse<Types>, RPCError<Types>> {
        match self.call(request, CALL_LIMIT).await? {
            Response::Voted { ballot, granted } => Ok(ballot.answered(granted)),
            other => Err(unexpected(other).into()),
        }
    }

    async fn send_snapshot(&self, vote: Vote, position: Position) -> Result<Vote, Failure> {
        let last = position.applied.map_or(0, |id| id.index);
        let (mut page, mut next) = (Vec::new(), 0);
        loop {
            match self
                .call(Request::Records(page), SNAPSHOT_STEP_LIMIT)
                .await?
            {
                Response::Index(lacking) => next = lacking.max(next),
                other => return Err(unexpected(other)),
            }
            if next > last {
                break;
            }
            let read = self
                .network
                .store
                .blocking(move |store| Ok(store.records(next..=last)?));
            page = read.await.map_err(|error| Failure::new(&error))?;
            let Some(end) = page.last() else { break };
            next = end.index + 1;
        }
        let request = Request::Snapshot {
            vote: vote.into(),
            position,
        };
        match self.call(request, SNAPSHOT_STEP_LIMIT).await? {
            Response::Installed(vote) => Ok(vote.into()),
            other => Err(unexpected(other)),
        }
    }
}

impl RaftNetworkV2<Types> for Peer {
    type SnapshotData = RecordCount;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendEntriesResponse<Types>, RPCError<Types>> {
        let request = Request::Append {
            vote: request.vote.into(),
            previous: request.prev_log_id.map(Into::into),
            entries: request.entries.into_iter().map(Into::into).collect(),
            committed: request.leader_commit.map(Into::into),
        };
        match self.call(request, CALL_LIMIT).await? {
            Response::Appended(appended) => Ok(appended.into()),
            other => Err(unexpected(other).into()),
        }
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.ballot(Request::Vote(request.into())).await
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.ballot(Request::PreVote(request.into())).await
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        let request = Request::Succession {
            vote: (*request.from_leader()).into(),
            to: *request.to_node_id(),
            last: request.last_log_id().map(|id| (*id).into()),
        };
        match self.call(request, CALL_LIMIT).await? {
            Response::Done => Ok(Ok(())),
            other => Err(unexpected(other).into()),
        }
    }

    async fn full_snapshot(
        &mut self,
        vote: Vote,
        snapshot: Snapshot,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        let position = Position::of(&snapshot.meta, snapshot.snapshot);
        tokio::select! {
            closed = cancel => Err(closed.into()),
            sent = self.send_snapshot(vote, position) => Ok(SnapshotResponse::new(sent?)),
        }
    }
}
