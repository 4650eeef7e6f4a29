//! One node, as the rest of Brine sees it.

mod departure;
mod elections;
mod lease;
mod membership;
mod reads;
mod serve;

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use brine_protocol::Address;
use brine_wire::Pool;
use brine_wire::tls::PeerTls;
use openraft::async_runtime::WatchReceiver;
use openraft::{Config, SnapshotPolicy};
use tokio::sync::{Mutex, watch};
use tokio::time::{Instant, sleep, timeout_at};

pub use self::departure::RemoveError;
use self::elections::Elections;
pub use self::membership::Membership;
use self::reads::Reads;
use crate::network::Network;
use crate::routes::Routes;
use crate::rpc::{PROTOCOL, Request, Response};
use crate::store::{LogStore, StateMachine};
use crate::types::{Command, Raft};
use crate::{Machine, Member, NodeId, Store, View};

/// openraft's own timers are fixed, and also limit its calls. So they are set for the slowest link,
/// and [`Elections`] sends the heartbeats and calls the elections as early as the real link allows.
const HEARTBEAT_LIMIT_MS: u64 = 1500;
const ELECTION_MS: (u64, u64) = (1600, lease::LONGEST.as_millis() as u64);

/// How long the bytes of a call to the leader may stand still.
const LEADER_CALL_LIMIT: Duration = Duration::from_secs(10);

const RETRY_PAUSE: Duration = Duration::from_millis(25);

pub struct Settings {
    /// Entries between compactions of the log. Half as many stay for nodes that lag.
    pub snapshot_every: u64,
    /// Where to look for a node that has left its recorded address.
    pub seeds: Vec<Address>,
}

#[derive(Debug, thiserror::Error)]
pub enum NodeError {
    #[error("cannot load the stored state")]
    Load(#[source] io::Error),
    #[error("Raft has stopped: {0}")]
    Stopped(String),
}

fn stopped(cause: impl ToString) -> NodeError {
    NodeError::Stopped(cause.to_string())
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ProposeError {
    #[error("there is no quorum")]
    NoQuorum,
    /// The command may yet be committed.
    #[error("the quorum was lost before the outcome was known")]
    Unknown,
}

pub struct Node {
    raft: Raft,
    network: Network,
    machine: Arc<dyn Machine>,
    view: watch::Receiver<View>,
    /// Held by the leader through each change of the members.
    admitting: Mutex<()>,
    reads: Reads,
    elections: Arc<Elections>,
    /// The last record of a snapshot that has arrived. A transfer that broke goes on from there.
    staged: AtomicU64,
}

impl Node {
    /// Replays the stored records into `machine`, and starts Raft.
    ///
    /// The future is boxed so that openraft is compiled with this crate, and not again with every
    /// change to its caller.
    pub fn start(
        store: Store,
        machine: Arc<dyn Machine>,
        peer_tls: PeerTls,
        settings: Settings,
    ) -> Pin<Box<dyn Future<Output = Result<Self, NodeError>> + Send>> {
        Box::pin(Self::launch(store, machine, peer_tls, settings))
    }

    async fn launch(
        store: Store,
        machine: Arc<dyn Machine>,
        peer_tls: PeerTls,
        settings: Settings,
    ) -> Result<Self, NodeError> {
        let config = Config {
            heartbeat_interval: HEARTBEAT_LIMIT_MS,
            election_timeout_min: ELECTION_MS.0,
            election_timeout_max: ELECTION_MS.1,
            enable_pre_vote: Some(true),
            // A leader that resumed its term after a crash could reuse the id of an entry that
            // it had sent and not flushed.
            enable_leader_restore: Some(false),
            // A follower whose disk has lost entries must not stop the leader.
            allow_log_reversion: Some(true),
            snapshot_policy: SnapshotPolicy::LogsSinceLast(settings.snapshot_every),
            max_in_snapshot_log_to_keep: settings.snapshot_every / 2,
            ..Config::default()
        };
        let config = Arc::new(config.validate().map_err(stopped)?);
        let state = StateMachine::open(store.clone(), machine.clone())
            .await
            .map_err(NodeError::Load)?;
        let (id, log) = (store.node_id(), LogStore::new(store.clone()));
        let (publisher, view) = watch::channel(View::default());
        let routes = Routes::new(
            Pool::new(peer_tls, PROTOCOL),
            id,
            settings.seeds,
            view.clone(),
        );
        let network = Network { routes, store };
        let raft = Raft::new(id, config, network.clone(), log, state)
            .await
            .map_err(stopped)?;
        publisher.send_replace(view_of(&raft));
        tokio::spawn(publish_views(raft.clone(), publisher));
        Ok(Self {
            elections: Elections::start(raft.clone(), id, view.clone()),
            staged: AtomicU64::new(0),
            raft,
            network,
            machine,
            view,
            admitting: Mutex::default(),
            reads: Reads::new(),
        })
    }

    pub fn id(&self) -> NodeId {
        self.network.store.node_id()
    }

    pub fn store(&self) -> &Store {
        &self.network.store
    }

    pub fn view(&self) -> watch::Receiver<View> {
        self.view.clone()
    }

    /// A node that is not eager stands for election only after the others have had their turns.
    pub fn set_eager(&self, is_eager: bool) {
        self.elections.set_eager(is_eager);
    }

    pub fn term(&self) -> u64 {
        self.raft.metrics().borrow_watched().current_term
    }

    pub fn applied_index(&self) -> u64 {
        self.raft
            .metrics()
            .borrow_watched()
            .last_applied
            .map_or(0, |id| id.index)
    }

    /// Waits until this node has applied all that was committed before the call, and returns
    /// the index that it waited for.
    pub async fn barrier(&self, deadline: Instant) -> Result<u64, ProposeError> {
        let caught_up = timeout_at(deadline, async {
            loop {
                let ask = async {
                    match self.ask_leader(Request::ReadIndex).await? {
                        Response::Index(index) => Some(index),
                        _ => None,
                    }
                };
                if let Some(index) = self.reads.index(ask).await {
                    return self.applied(index).await.then_some(index);
                }
                sleep(RETRY_PAUSE).await;
            }
        });
        caught_up.await.ok().flatten().ok_or(ProposeError::NoQuorum)
    }

    /// Commits `command` and returns the machine's reply. The command is sent again when the
    /// leader changes, so the machine must recognise a repeat.
    pub async fn propose(
        &self,
        command: Vec<u8>,
        deadline: Instant,
    ) -> Result<Vec<u8>, ProposeError> {
        // A leader without a quorum would append the command and leave its fate open. Asking
        // first lets the usual failure be a definite one.
        self.barrier(deadline).await?;
        let request = Request::Propose(Command(command.into()));
        let committed = timeout_at(deadline, async {
            loop {
                match self.ask_leader(request.clone()).await {
                    Some(Response::Committed { index, reply }) => break (index, reply),
                    _ => sleep(RETRY_PAUSE).await,
                }
            }
        });
        let (index, reply) = committed.await.map_err(|_| ProposeError::Unknown)?;
        // It is committed whether or not this node hears of it in time.
        let _ = timeout_at(deadline, self.applied(index)).await;
        Ok(reply.into_vec())
    }

    /// Waits until the entry at `index` is applied here. Returns false if Raft stops first.
    pub async fn applied(&self, index: u64) -> bool {
        self.raft
            .wait(None)
            .applied_index_at_least(Some(index), "")
            .await
            .is_ok()
    }

    /// Waits until Raft stops for good, which it does when the disk fails.
    pub async fn failure(&self) -> NodeError {
        let mut metrics = self.raft.metrics();
        loop {
            if let Err(fatal) = &metrics.borrow_watched().running_state {
                return stopped(fatal);
            }
            if metrics.changed().await.is_err() {
                return stopped("its task has ended");
            }
        }
    }

    pub async fn shut_down(&self) {
        if let Err(error) = self.raft.shutdown().await {
            tracing::warn!("Raft did not stop cleanly: {error}");
        }
    }

    /// Asks whoever leads now. Gives up as soon as another does, since a leader that hangs
    /// would otherwise use up the caller's time.
    async fn ask_leader(&self, request: Request) -> Option<Response> {
        let mut views = self.view();
        let leader = {
            let view = views.borrow();
            view.member(view.leader?)?.clone()
        };
        let call = async {
            if leader.id == self.id() {
                return Some(self.answer(request).await);
            }
            let routes = &self.network.routes;
            let call = routes.call(
                leader.id,
                &leader.contact.address,
                request,
                LEADER_CALL_LIMIT,
            );
            call.await.ok()
        };
        tokio::select! {
            response = call => response,
            _ = views.wait_for(|view| view.leader != Some(leader.id)) => None,
        }
    }
}

fn view_of(raft: &Raft) -> View {
    let metrics = raft.server_metrics().borrow_watched().clone();
    let membership = &metrics.membership_config;
    let members = membership.nodes().map(|(&id, info)| Member {
        id,
        contact: info.contact.clone(),
        slot: info.slot,
        votes: membership.voter_ids().any(|voter| voter == id),
    });
    View {
        leader: metrics.current_leader,
        members: members.collect(),
    }
}

async fn publish_views(raft: Raft, publisher: watch::Sender<View>) {
    let mut metrics = raft.server_metrics();
    loop {
        let view = view_of(&raft);
        publisher.send_if_modified(|known| std::mem::replace(known, view.clone()) != view);
        if metrics.changed().await.is_err() {
            return;
        }
    }
}
