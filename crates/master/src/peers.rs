//! What masters ask of each other outside Raft. It has connections of its own, so that job
//! traffic never stands in front of a key decision.

use std::collections::{BTreeMap, HashSet};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use brine_protocol::branch::Question;
use brine_protocol::operator::{self, MasterReport, Replay};
use brine_protocol::{FleetPath, JobId};
use brine_raft::{Member, NodeId};
use brine_wire::tls::{HANDSHAKE_LIMIT, IncomingTls, PeerTls};
use brine_wire::{Pool, WireError};
use serde::{Deserialize, Serialize};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

use crate::branches::AskError;
use crate::clones::Claim;
use crate::feeds::{Pull, Pulled};
use crate::formation::Formation;
use crate::listen;
use crate::master::{Master, Stage};

const PROTOCOL: &str = "brine-peer/1";

const REPORT_LIMIT: Duration = Duration::from_millis(1500);

const MAX_CONNECTIONS: usize = 4096;

#[derive(Serialize, Deserialize)]
pub(crate) enum Request {
    Report,
    /// Who is at work on the job, as far as that master sees.
    Work(JobId),
    OpenJobs,
    Rivals(Vec<Claim>),
    /// Replays the events up to this index.
    Replay(u64),
    /// Puts a question to a branch that is linked there.
    Branch(FleetPath, Box<Question>),
    Pull(Pull),
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Response {
    Report(Report),
    Work(Work),
    OpenJobs(HashSet<JobId>),
    Rivals(Vec<Claim>),
    Replay(Result<Replay, String>),
    Branch(Result<Vec<operator::Response>, AskError>),
    Pulled(Pulled),
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Report {
    pub(crate) figures: MasterReport,
    pub(crate) members: Vec<NodeId>,
    pub(crate) is_leaving: bool,
    /// The options that should be the same on every master, each with its value or a digest.
    pub(crate) settings: BTreeMap<String, String>,
    pub(crate) troubles: Vec<String>,
    /// Each live link's branch and lower master.
    pub(crate) links: Vec<(FleetPath, String)>,
    /// The branches that it refuses, each with the reason.
    pub(crate) refusals: Vec<(FleetPath, String)>,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Work {
    pub(crate) running: Vec<FleetPath>,
    /// The branches whose live links have the job in hand.
    pub(crate) followed: Vec<FleetPath>,
}

#[derive(Serialize)]
struct Envelope(NodeId, Request);

impl brine_protocol::Leveled for Envelope {
    fn level(&self) -> brine_protocol::Level {
        brine_protocol::Level::ONE
    }
}

impl brine_protocol::Leveled for Response {
    fn level(&self) -> brine_protocol::Level {
        brine_protocol::Level::ONE
    }
}

pub(crate) struct Peers {
    peer_tls: PeerTls,
    pool: Pool,
}

impl Peers {
    pub(crate) fn new(peer_tls: PeerTls) -> Self {
        Self {
            pool: Pool::new(peer_tls.clone(), PROTOCOL),
            peer_tls,
        }
    }

    /// `None` if that member did not answer in time, or could not.
    pub(crate) async fn ask(
        &self,
        member: &Member,
        request: Request,
        limit: Duration,
    ) -> Option<Response> {
        self.pool
            .call(
                &member.contact.address,
                &Envelope(member.id, request),
                limit,
            )
            .await
            .ok()?
    }
}

impl Master {
    pub(crate) async fn work_on(&self, job: JobId) -> Work {
        let mut work = self.branches.work_on(job, self.clock.now());
        work.running.extend(self.dispatch.running(job).await);
        work
    }

    pub(crate) async fn open_jobs(&self) -> HashSet<JobId> {
        let mut jobs = self.dispatch.open_jobs().await;
        jobs.extend(self.branches.followed_jobs(self.clock.now()));
        jobs
    }

    /// `None` if that member does not answer.
    pub(crate) async fn report_of(&self, member: &Member) -> Option<Report> {
        if member.id == self.node.id() {
            return Some(self.report());
        }
        match self
            .peers
            .ask(member, Request::Report, REPORT_LIMIT)
            .await?
        {
            Response::Report(report) => Some(report),
            _ => None,
        }
    }
}

pub(crate) async fn listen(
    listener: TcpListener,
    formation: Arc<Formation>,
    stages: watch::Receiver<Stage>,
) -> anyhow::Result<Infallible> {
    let handle = |(stream, _)| serve(stream, formation.clone(), stages.clone());
    Ok(listen::serve(MAX_CONNECTIONS, || listener.accept(), handle).await)
}

async fn serve(
    stream: TcpStream,
    formation: Arc<Formation>,
    stages: watch::Receiver<Stage>,
) -> Result<(), WireError> {
    let caller = WireError::within(HANDSHAKE_LIMIT, IncomingTls::greet(stream)).await?;
    let (stage, is_raft) = (stages.borrow().clone(), caller.wants(brine_raft::PROTOCOL));
    let Some(master) = stage.master().filter(|_| is_raft || caller.wants(PROTOCOL)) else {
        return formation.answer(caller, stage).await;
    };
    let channel = WireError::within(HANDSHAKE_LIMIT, master.peers.peer_tls.accept(caller)).await?;
    if is_raft {
        master.node.serve(channel).await
    } else {
        channel
            .serve(|(to, request)| answer(&master, to, request))
            .await
    }
}

async fn answer(master: &Master, to: NodeId, request: Request) -> Option<Response> {
    // A wiped master must not count towards a majority in the place of its old self.
    if to != master.node.id() {
        return None;
    }
    Some(match request {
        Request::Report => Response::Report(master.report()),
        Request::Work(job) => Response::Work(master.work_on(job).await),
        Request::Rivals(claims) => Response::Rivals(master.rivals_here(claims).await),
        Request::Replay(index) => Response::Replay(
            master
                .replay(index)
                .await
                .map_err(|error| format!("{error:#}")),
        ),
        Request::OpenJobs => Response::OpenJobs(master.open_jobs().await),
        Request::Branch(branch, question) => {
            Response::Branch(master.ask_own_links(&branch, &question).await)
        }
        Request::Pull(pull) => {
            let pulled = master.answer_pull(pull).await;
            Response::Pulled(
                pulled
                    .inspect_err(|error| tracing::error!("{error:#}"))
                    .ok()?,
            )
        }
    })
}
