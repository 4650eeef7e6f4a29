//! Answers other masters, on `cluster_pool_port`.

use std::convert::Infallible;
use std::sync::Arc;

use brine_os::log::Chain;
use brine_wire::WireError;
use brine_wire::open_files::Reserve;
use brine_wire::tls::{HANDSHAKE_LIMIT, IncomingTls};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

use super::{Master, Stage, listen};
use crate::cluster::ClusterView;
use crate::cluster::formation::Formation;
use crate::cluster::peers::{Envelope, PROTOCOL, Request, Response};

const MAX_CONNECTIONS: usize = 4096;

pub(crate) async fn listen(
    listener: TcpListener,
    formation: Arc<Formation>,
    stages: watch::Receiver<Stage>,
) -> anyhow::Result<Infallible> {
    let handle = |(stream, _)| serve(stream, formation.clone(), stages.clone());
    Ok(listen::serve(
        MAX_CONNECTIONS,
        Reserve::FROM_MASTERS,
        || listener.accept(),
        handle,
    )
    .await)
}

async fn serve(
    stream: TcpStream,
    formation: Arc<Formation>,
    stages: watch::Receiver<Stage>,
) -> Result<(), WireError> {
    let from = stream.peer_addr()?.ip();
    let mut caller = WireError::within(HANDSHAKE_LIMIT, IncomingTls::greet(stream)).await?;
    let stage = stages.borrow().clone();
    let master = match stage {
        Stage::Opening => return Ok(()),
        Stage::Forming(intent) => return formation.give_intent(caller, &intent).await,
        Stage::CatchingUp(master) | Stage::Serving(master) => master,
    };
    let cluster = &master.cluster;
    let is_raft = caller.choose(brine_raft::PROTOCOL);
    if !is_raft && !caller.choose(PROTOCOL) {
        return formation.give_root_key(caller, &cluster.root).await;
    }
    let channel = WireError::within(HANDSHAKE_LIMIT, cluster.peers.tls.accept(caller)).await?;
    let ended = if is_raft {
        cluster.node.serve(channel).await
    } else {
        channel.serve(|envelope| answer(&master, envelope)).await
    };
    // The caller has proved that it is a master, and sees only that this one hangs up.
    if let Err(WireError::Decode(cause)) = &ended {
        tracing::error!(
            "cannot read a request of the master at {from}: {}",
            cause.to_string().escape_debug()
        );
    }
    ended
}

async fn answer(master: &Master, Envelope(to, request): Envelope) -> Option<Response> {
    // A wiped master must not count towards a majority in the place of its old self.
    if to != master.cluster.id() {
        return None;
    }
    Some(match request {
        Request::Report => Response::Report(master.report()),
        Request::Work(job) => Response::Work(master.jobs.work_on(job).await),
        Request::Rivals(claims) => Response::Rivals(master.minions.rivals_here(claims).await),
        Request::Replay(index) => {
            let replay = master.cluster.replay(index).await;
            Response::Replay(replay.map_err(|error| format!("{error:#}")))
        }
        Request::OpenJobs => Response::OpenJobs(master.jobs.open_jobs().await),
        Request::Branch(branch, question) => {
            let answer = master.branches.ask_own_links(&branch, &question).await;
            Response::Branch(answer.map_err(|error| error.for_level(master.cluster.level())))
        }
        Request::Pull(pull) => {
            let pulled = master.feeds.answer_pull(pull).await;
            Response::Pulled(
                pulled
                    .inspect_err(|error| tracing::error!("{}", Chain(error)))
                    .ok()?,
            )
        }
    })
}
