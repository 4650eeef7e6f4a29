//! What masters ask of each other outside Raft. It has connections of its own, so that job traffic
//! never stands in front of a key decision. `serve::peers` answers.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::atomic::Ordering;
use std::time::Duration;

use brine_delivery::master::Claim;
use brine_jobflow::Peers;
use brine_jobflow::dispatch::Standbys;
use brine_jobflow::feeds::{Pull, Pulled};
use brine_jobflow::jobs::{SURVEY_LIMIT, Work};
use brine_jobflow::links::AskError;
use brine_protocol::Timestamp;
use brine_protocol::branch::Question;
use brine_protocol::files::{Piece, Push, Wanted};
use brine_protocol::login::Instance;
use brine_protocol::membership::Member;
use brine_protocol::operator::{self, Health, MasterReport, Replay};
use brine_protocol::revision::Digest;
use brine_protocol::revision::RevisionId;
use brine_protocol::standby::Wish;
use brine_protocol::{Fingerprint, VerifyingKey};
use brine_protocol::{FleetPath, JobId, Level, Leveled, LogIndex, NodeId};
use brine_wire::tls::PeerTls;
use brine_wire::{Pool, WireError};
use futures_util::future::{BoxFuture, join_all};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::{Cluster, ClusterView};

pub(crate) const PROTOCOL: &str = "brine-peer/1";

const REPORT_LIMIT: Duration = Duration::from_millis(1500);

/// A request, after the master that it is meant for.
#[derive(Serialize, Deserialize)]
pub(crate) struct Envelope(pub(crate) NodeId, pub(crate) Request);

#[derive(Serialize, Deserialize)]
pub(crate) enum Request {
    Report,
    /// Who is at work on the job, as far as that master sees.
    Work(JobId),
    OpenJobs,
    Rivals(Vec<Claim>),
    /// Replays the events up to this index.
    Replay(LogIndex),
    /// Puts a question to a branch that is linked there.
    Branch(FleetPath, Box<Question>),
    Pull(Pull),
    /// Copies a revision from the other masters, and from this one first.
    Hold(RevisionId, Option<NodeId>),
    FetchFromAbove(RevisionId),
    /// Answered by as many pieces as that master has in a row, up to a few megabytes.
    Blobs(Wanted),
    /// Copies the roster from this master. It and the next are answered by [`Response::Done`].
    PullRoster(NodeId),
    Push(FleetPath, Push),
    /// Who is connected there. The minions are left out if they are still those of this version.
    Attached(Option<AttachedVersion>),
    /// A segment of the audit log, by its number, to keep. Answered by [`Response::Done`].
    KeepAudit(u64, ByteBuf),
    FetchAudit(u64, Digest),
    VerifyAudit,
    /// Without wishes, it only asks whether that master offers any.
    Standbys(Vec<Wish>),
}

/// How far a master is with a revision.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Holding {
    /// All of it is on its disk.
    Whole,
    Copying,
    Failed(String),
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
    Holding(Holding),
    Pieces(Vec<Piece>),
    Done,
    Attached(Attached),
    AuditSegment(ByteBuf),
    /// How many segments it keeps, and a sentence on each fault.
    AuditVerified(usize, Vec<String>),
    Standbys(Standbys),
}

/// The start of a master's run, and two numbers that change with its minions.
pub(crate) type AttachedVersion = (Timestamp, u64, usize);

#[derive(Serialize, Deserialize)]
pub(crate) struct Attached {
    pub(crate) version: AttachedVersion,
    pub(crate) minions: Option<Vec<(FleetPath, Instance)>>,
    pub(crate) branches: Vec<FleetPath>,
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
    /// The key to which a new root key is sent, and that which comes from its `cluster_secret`. Only from level 2 on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) own_keys: Option<Box<(VerifyingKey, Option<Fingerprint>)>>,
}

impl Leveled for Envelope {
    fn level(&self) -> Level {
        use Request::*;
        match &self.1 {
            Branch(_, question) => question.level(),
            Pull(pull) => pull.level(),
            Hold(..) | FetchFromAbove(_) | Blobs(_) | PullRoster(_) | Push(..) | Attached(_)
            | KeepAudit(..) | FetchAudit(..) | VerifyAudit | Standbys(_) => Level::TWO,
            Report | Work(_) | OpenJobs | Rivals(_) | Replay(_) => Level::ONE,
        }
    }
}

impl Leveled for Response {
    fn level(&self) -> Level {
        match self {
            Self::Branch(Ok(responses)) => Level::of_all(responses),
            Self::Branch(Err(error)) => error.level(),
            Self::Pulled(pulled) => pulled.level(),
            Self::Holding(_)
            | Self::Pieces(_)
            | Self::Done
            | Self::Attached(_)
            | Self::AuditSegment(_)
            | Self::AuditVerified(..)
            | Self::Standbys(_) => Level::TWO,
            Self::Report(_)
            | Self::Work(_)
            | Self::OpenJobs(_)
            | Self::Rivals(_)
            | Self::Replay(_) => Level::ONE,
        }
    }
}

pub(crate) struct PeerPool {
    pub(crate) tls: PeerTls,
    pool: Pool,
    /// For each master whose last pull brought an answer that cannot be read here, a sentence on it.
    unreadable: Mutex<HashMap<NodeId, String>>,
}

impl PeerPool {
    pub(crate) fn new(tls: PeerTls) -> Self {
        Self {
            pool: Pool::new(tls.clone(), PROTOCOL),
            tls,
            unreadable: Mutex::default(),
        }
    }
}

impl Cluster {
    /// `None` if that member did not answer in time, or could not.
    pub(crate) async fn ask(
        &self,
        member: &Member,
        request: Request,
        limit: Duration,
    ) -> Option<Response> {
        let is_pull = matches!(request, Request::Pull(_));
        let (address, envelope) = (&member.contact.address, Envelope(member.id, request));
        if envelope.level() > self.level() {
            tracing::error!(
                "a request of level {} is not sent to {address}; run `brine-cluster upgrade`",
                envelope.level()
            );
            return None;
        }
        let pool = &self.peers.pool;
        let answer = match envelope.1 {
            Request::Branch(..) | Request::Push(..) => pool.call(address, &envelope, limit).await,
            _ => pool.call_again_if_cut(address, &envelope, limit).await,
        };
        match answer {
            Ok(response) => {
                if is_pull {
                    self.peers.unreadable.lock().remove(&member.id);
                }
                response
            }
            Err(WireError::Decode(cause)) => {
                let trouble = format!(
                    "cannot read an answer of {address}: {}",
                    cause.to_string().escape_debug()
                );
                // A pull is repeated several times a second, so its trouble is logged once and
                // then stands in `status`.
                let known = is_pull.then(|| {
                    self.peers
                        .unreadable
                        .lock()
                        .insert(member.id, trouble.clone())
                });
                if known.flatten().as_ref() != Some(&trouble) {
                    tracing::error!("{trouble}");
                }
                None
            }
            Err(_) => None,
        }
    }

    /// `None` if that member does not answer. For this master it is [`Cluster::own_report`].
    pub(crate) async fn report_of(&self, member: &Member) -> Option<Report> {
        if member.id == self.id() {
            return Some(self.own_report());
        }
        match self.ask(member, Request::Report, REPORT_LIMIT).await? {
            Response::Report(report) => Some(report),
            _ => None,
        }
    }

    /// The jobs that minions and branches are at work on, at the other masters that answer.
    pub(crate) async fn open_jobs_elsewhere(&self) -> HashSet<JobId> {
        let others = self.others();
        let ask = async |member| match self.ask(member, Request::OpenJobs, SURVEY_LIMIT).await {
            Some(Response::OpenJobs(jobs)) => jobs,
            _ => HashSet::new(),
        };
        join_all(others.iter().map(ask))
            .await
            .into_iter()
            .flatten()
            .collect()
    }

    /// The part of this master's report that concerns Raft. The higher layers add theirs.
    pub(crate) fn own_report(&self) -> Report {
        let members: Vec<_> = self.view().members.iter().map(|member| member.id).collect();
        let condition = self.condition.lock().clone();
        let unreadable = self.peers.unreadable.lock();
        Report {
            figures: MasterReport {
                applied_index: self.node.applied_index(),
                aes_epoch: self.read().epoch(),
                minions_connected: 0,
                syndics_connected: 0,
                version: env!("CARGO_PKG_VERSION").into(),
                highest_level: Level::HIGHEST,
                health: Some(Health {
                    unfit: condition.trouble,
                    quorum_latency: condition.quorum_latency,
                    ..Health::default()
                }),
            },
            troubles: members
                .iter()
                .filter_map(|id| unreadable.get(id))
                .cloned()
                .collect(),
            members,
            is_leaving: self.is_leaving.load(Ordering::Relaxed),
            settings: BTreeMap::new(),
            links: Vec::new(),
            refusals: Vec::new(),
            own_keys: (!self.level().is_one()).then(|| {
                (
                    self.root.own_key(),
                    self.formation
                        .as_ref()
                        .map(|formation| formation.secret_fingerprint),
                )
                    .into()
            }),
        }
    }
}

impl Peers for Cluster {
    fn pull<'a>(
        &'a self,
        from: &'a Member,
        pull: Pull,
        limit: Duration,
    ) -> BoxFuture<'a, Option<Pulled>> {
        Box::pin(async move {
            match self.ask(from, Request::Pull(pull), limit).await? {
                Response::Pulled(pulled) => Some(pulled),
                _ => None,
            }
        })
    }

    fn work_on<'a>(
        &'a self,
        at: &'a Member,
        job: JobId,
        limit: Duration,
    ) -> BoxFuture<'a, Option<Work>> {
        Box::pin(async move {
            match self.ask(at, Request::Work(job), limit).await? {
                Response::Work(work) => Some(work),
                _ => None,
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn messages_keep_the_bytes_of_every_release() {
        brine_golden::check::<Envelope>("peer-request");
        brine_golden::check::<Option<Response>>("peer-response");
    }
}
