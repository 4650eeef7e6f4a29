//! Answers other masters, on `cluster_pool_port`.

use std::convert::Infallible;
use std::sync::Arc;

use brine_jobflow::feeds::{MAJORITY_LIMIT, Scope};
use brine_os::log::Chain;
use brine_wire::WireError;
use brine_wire::open_files::Reserve;
use brine_wire::tls::{HANDSHAKE_LIMIT, IncomingTls};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::block_in_place;

use super::{Master, Stage, listen, pushed};
use crate::cluster::ClusterView;
use crate::cluster::formation::Formation;
use crate::cluster::peers::{Envelope, PROTOCOL, Request, Response};
use crate::revisions::Route;

const MAX_CONNECTIONS: usize = 4096;
const PIECES_BYTES: usize = 4 << 20;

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
        return formation
            .give_root_key(caller, &cluster.key_for_joining())
            .await;
    }
    let mut retirements = cluster.root.retirements();
    let channel = WireError::within(HANDSHAKE_LIMIT, cluster.peers.tls.accept(caller)).await?;
    let ended = tokio::select! {
        ended = async { if is_raft { cluster.node.serve(channel).await } else { channel.serve(|envelope| answer(&master, envelope)).await } } => ended,
        _ = retirements.changed() => Ok(()),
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
    let holdings = &master.revisions.holdings;
    Some(match request {
        Request::Report => Response::Report(master.report()),
        Request::Work(job) => Response::Work(master.jobs.work_on(job).await),
        Request::Rivals(claims) => Response::Rivals(master.minions.rivals_here(claims).await),
        Request::Standbys(wishes) => {
            Response::Standbys(master.minions.keep_standbys(wishes).await?)
        }
        Request::Replay(index) => {
            let replay = master.verify(index).await;
            Response::Replay(replay.map_err(|error| format!("{error:#}")))
        }
        Request::Hold(revision, from) => {
            Response::Holding(holdings.copy(revision, Route::Peers(from)).state().await)
        }
        Request::FetchFromAbove(revision) => {
            Response::Holding(holdings.copy(revision, Route::Above).state().await)
        }
        Request::Blobs(mut wanted) => {
            let pieces = block_in_place(|| holdings.store.pieces(&mut wanted, PIECES_BYTES));
            Response::Pieces(
                pieces
                    .inspect_err(|error| tracing::error!("{}", Chain(error)))
                    .ok()?,
            )
        }
        Request::PullRoster(from) => {
            let from = master.cluster.view().member(from)?.clone();
            let pulled = master
                .feeds
                .pull_all_from(&from, Scope::Roster, MAJORITY_LIMIT)
                .await;
            pulled.ok()?.then_some(Response::Done)?
        }
        Request::Push(minion, push) => {
            let written = block_in_place(|| pushed::write(&master.cluster.config, &minion, &push));
            written
                .inspect_err(|error| {
                    tracing::warn!(
                        "cannot keep a file of {minion}: {}",
                        format!("{error:#}").escape_debug()
                    )
                })
                .ok()?;
            Response::Done
        }
        Request::Attached(known) => {
            Response::Attached(master.automation.attached_here(known).await?)
        }
        Request::KeepAudit(number, bytes) => {
            block_in_place(|| master.audit.shelf.put(number, &bytes))
                .inspect_err(|error| tracing::error!("{}", Chain(error)))
                .ok()?;
            Response::Done
        }
        Request::FetchAudit(number, digest) => Response::AuditSegment(
            block_in_place(|| master.audit.shelf.get(number, digest))
                .ok()?
                .into(),
        ),
        Request::VerifyAudit => {
            let (segments, faults) = master.audit.verify().await;
            Response::AuditVerified(segments, faults)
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
