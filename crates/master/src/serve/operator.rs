//! The operator socket: who may use it, and how an answer is sent.

mod answers;
mod audit;
mod enrol;
mod import;
mod jobs;
mod key_log;
pub(crate) mod keys;
mod ledger;
pub(super) mod lookups;
mod membership;
mod publish;
mod revisions;
mod root;
mod status;
pub(crate) mod tree;
mod views;
mod work;

use std::convert::Infallible;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;
use std::time::Duration;

use brine_config::MasterConfig;
use brine_jobflow::jobs::Publisher;
use brine_ledger::Action;
use brine_os::log::Chain;
use brine_protocol::RequestId;
use brine_protocol::access::{Backend, Token};
use brine_protocol::codec::DecodeError;

use brine_protocol::operator::{MAX_MESSAGE_BYTES, Request, Response};
use brine_protocol::ticket::Sealed;
use brine_protocol::work::WorkRequest;
use brine_protocol::{Failure, FailureKind};
use brine_wire::open_files::Reserve;
use brine_wire::tls::{HANDSHAKE_LIMIT, TlsChannel};
use brine_wire::{Channel, WireError};
use nix::unistd::Uid;
use tokio::net::{UnixListener, UnixStream};
use tokio::sync;
use tokio::time::{sleep, timeout};

pub(super) use self::answers::Operator;
use super::{listen, uplink};
use crate::access::{Access, tokens};
use crate::ca;
use crate::cluster::root::Use;
use crate::serve::{Master, Stage};

const MAX_CONNECTIONS: usize = 2048;

const REQUEST_LIMIT: Duration = Duration::from_secs(30);

/// A user without any grant is heard only so that the refusal can say what they asked.
const STRANGER_LIMIT: Duration = Duration::from_secs(2);
const MAX_STRANGER_BYTES: usize = 64 << 10;

/// How long a request waits for a master to read its disk, and then to find its cluster.
const OPENING_WAIT: Duration = Duration::from_secs(60);
const START_WAIT: Duration = Duration::from_secs(4);

/// Counts the commands that would fail if the master stopped now.
#[derive(Clone, Default)]
pub(crate) struct Commands(sync::watch::Sender<()>);

type UnderWay = sync::watch::Receiver<()>;

impl Commands {
    /// Gives up on those that take longer than any key change does.
    pub(crate) async fn finished(&self) {
        // A command that has just connected is not counted until it is accepted.
        sleep(Duration::from_millis(20)).await;
        drop(timeout(Duration::from_secs(10), self.0.closed()).await);
    }
}

pub(crate) fn bind(config: &MasterConfig) -> std::io::Result<UnixListener> {
    let listener = brine_wire::unix::listen(&config.operator_socket())?;
    set_modes(config, !config.access.publisher_acl.is_empty()).map(|()| listener)
}

/// With a `publisher_acl` the socket `is_shared`: every user can connect, and is then judged by their
/// credentials.
pub(crate) fn set_modes(config: &MasterConfig, is_shared: bool) -> std::io::Result<()> {
    let socket = config.operator_socket();
    if !is_shared {
        fs::set_permissions(socket, Permissions::from_mode(0o600))?;
    } else {
        let (daemon, shared) = (&config.daemon, config.sock_dir.canonicalize()?);
        let private = [&daemon.pki_dir, &daemon.cachedir, &config.data_dir];
        if private
            .iter()
            .any(|folder| folder.canonicalize().is_ok_and(|folder| folder == shared))
        {
            return Err(std::io::Error::other(
                "publisher_acl opens sock_dir to all users, so it cannot also be pki_dir, cachedir or data_dir",
            ));
        }
        fs::set_permissions(socket, Permissions::from_mode(0o666))?;
        let mode = config.sock_dir.metadata()?.permissions().mode();
        if mode & 0o055 != 0o055 {
            fs::set_permissions(&config.sock_dir, Permissions::from_mode(mode | 0o055))?;
        }
    }
    Ok(())
}

pub(crate) async fn listen(
    listener: UnixListener,
    access: Arc<Access>,
    stages: sync::watch::Receiver<Stage>,
    commands: Commands,
) -> anyhow::Result<Infallible> {
    let handle = |(stream, _)| {
        serve(
            stream,
            access.clone(),
            stages.clone(),
            commands.0.subscribe(),
        )
    };
    Ok(listen::serve_or_refuse(
        MAX_CONNECTIONS,
        Reserve::FROM_OPERATORS,
        || listener.accept(),
        handle,
        refuse,
    )
    .await)
}

/// Reads the request first, or the command would fail to send it and not look for an answer.
async fn refuse(stream: UnixStream) -> Result<(), WireError> {
    let mut channel = Channel::new(stream, MAX_STRANGER_BYTES);
    let (_, asker) = channel.receive_request::<Request>().await?;
    let failure = FailureKind::Limit.because(format!(
        "{}. Nothing was changed or sent",
        listen::SHORT_OF_FILES
    ));
    channel
        .send(&Response::Error(failure).for_level(asker.level))
        .await
}

async fn serve(
    stream: UnixStream,
    access: Arc<Access>,
    stages: sync::watch::Receiver<Stage>,
    under_way: UnderWay,
) -> Result<(), WireError> {
    let uid = Uid::from_raw(stream.peer_cred()?.uid());
    let principal = tokio::task::spawn_blocking(move || access.local_caller(uid)).await;
    let mut principal = principal.map_err(std::io::Error::other)?;
    if !principal.is_owner() && !Reserve::FROM_STRANGERS.is_left_by(&stream) {
        return WireError::within(STRANGER_LIMIT, refuse(stream)).await;
    }
    let (bytes, patience) = match principal.rights.is_empty() {
        true => (MAX_STRANGER_BYTES, STRANGER_LIMIT),
        false => (MAX_MESSAGE_BYTES, REQUEST_LIMIT),
    };
    let mut channel = Channel::new(stream, bytes);
    let _permit = match principal.take_share() {
        Ok(permit) => permit,
        Err(denial) => return channel.send(&Response::Denied(denial)).await,
    };
    let (request, asker) = match WireError::within(patience, channel.receive_request()).await {
        Ok(request) => request,
        Err(_) if principal.rights.is_empty() => {
            let denial = principal.deny("publisher_acl grants this user nothing");
            return channel.send(&Response::Denied(denial)).await;
        }
        Err(error) => {
            let cause = Chain(&error).to_string();
            // Only a later release sends what is newer than this one, so it knows typed errors.
            let response = match error {
                WireError::Decode(newer @ DecodeError::Version(_)) => Response::Error(FailureKind::NeedsUpgrade.because(format!(
                    "this brine-master is too old for the request, so upgrade and restart it: {newer}. Nothing was changed or sent"
                ))),
                _ => Response::Failed(cause),
            };
            return channel.send(&response).await;
        }
    };
    principal.set_sudo_user(asker.sudo_user.as_deref());
    if let Err(denial) = principal.admit(&request) {
        return channel.send(&Response::Denied(denial)).await;
    }
    if let Request::Link { manage_keys } = request {
        drop(under_way);
        let master = stages.borrow().serving().map_err(|_| WireError::Closed)?;
        return uplink::serve(master, channel, manage_keys).await;
    }
    let answers = Operator::answer(principal, asker.level, async |operator| {
        let stage = wait_for_stage(&request, stages).await;
        match request {
            Request::As { token, request } => answer_as(&operator, &token, *request, stage).await,
            request => answer(&operator, request, stage).await,
        }
    });
    answers.send_over(channel, Some(under_way)).await
}

/// Serves a command whose own master has died, for the one job that its ticket names.
pub(crate) async fn serve_ticket(
    master: Arc<Master>,
    mut channel: TlsChannel,
) -> Result<(), WireError> {
    let sealed: Sealed = WireError::within(HANDSHAKE_LIMIT, channel.receive()).await?;
    let terms = master
        .cluster
        .root
        .open(Use::Ticket, |key| sealed.open(key))
        .map_err(|_| WireError::Protocol)?;
    channel.set_limit(MAX_MESSAGE_BYTES);
    let (publish, asker) = WireError::within(REQUEST_LIMIT, channel.receive_request()).await?;
    // The target may mean other minions by now, so the grants count again.
    let principal = master.access.principal(terms.who.clone());
    let answers = Operator::answer(principal, asker.level, async move |operator| {
        publish::resume(&master, &operator, terms, publish).await
    });
    answers.send_over(channel, None).await
}

async fn wait_for_stage(request: &Request, mut stages: sync::watch::Receiver<Stage>) -> Stage {
    let is_ready = |stage: &Stage| match request {
        Request::Status => !matches!(stage, Stage::Opening),
        _ => stage.serving().is_ok(),
    };
    drop(
        timeout(
            OPENING_WAIT,
            stages.wait_for(|stage| !matches!(stage, Stage::Opening)),
        )
        .await,
    );
    drop(timeout(START_WAIT, stages.wait_for(is_ready)).await);
    stages.borrow().clone()
}

fn serving(stage: &Stage) -> Result<Arc<Master>, Failure> {
    stage.serving().map_err(|cause| {
        cause
            .kind
            .because(format!("{cause}. Nothing was changed or sent"))
    })
}

/// Answers with the rights of a token's user.
async fn answer_as(
    api: &Operator,
    token: &Token,
    request: Request,
    stage: Stage,
) -> anyhow::Result<()> {
    let master = serving(&stage)?;
    let login = tokens::check(&master.cluster, &master.access, token).await?;
    let principal = master.access.principal(login.identity.clone());
    let _permit = principal.take_share()?;
    principal.admit(&request)?;
    let operator = Operator::new(principal, api.responder.clone());
    let is_endless = matches!(
        request,
        Request::Events | Request::Work(WorkRequest::Events { .. })
    );
    tokio::select! {
        answered = answer(&operator, request, stage) => answered,
        cause = tokens::lapse(&master.cluster, &master.access, &login), if is_endless => Err(cause),
    }
}

/// Answers a request that has passed the gate.
async fn answer(operator: &Operator, request: Request, stage: Stage) -> anyhow::Result<()> {
    if let Request::Status = request {
        return operator
            .tell(Response::Status(status::of(&stage).await))
            .await;
    }
    let master = &*serving(&stage)?;
    let Master {
        cluster, access, ..
    } = master;
    let Operator {
        name, responder, ..
    } = operator;
    match request {
        Request::Keys { branch, request } => keys::answer(master, operator, branch, request).await,
        Request::Ca(request) => ca::answer(&master.ca, name, responder, request).await,
        Request::Revisions(request) => revisions::answer(master, operator, request).await,
        Request::Tree { allow_stale } => tree::answer(master, operator, allow_stale).await,
        Request::Publish(publish) => publish::publish(master, operator, publish).await,
        Request::Resolve {
            target,
            allow_stale,
        } => publish::preview(master, operator, &target, allow_stale).await,
        Request::LookupJob { .. }
        | Request::ListJobs { .. }
        | Request::ActiveJobs { .. }
        | Request::View(_)
        | Request::InBranch { .. } => lookups::answer(master, operator, request).await,
        Request::Operate { operation, master } => {
            membership::operate(cluster, operator, operation, master).await
        }
        Request::Upgrade { to } => {
            operator
                .tell(Response::Upgraded(cluster.raise_level(name, to).await?))
                .await
        }
        Request::Verify => ledger::verify(master, operator).await,
        Request::Backup { allow_stale } => ledger::back_up(cluster, operator, allow_stale).await,
        Request::Events => work::stream_events(master, operator, None, false).await,
        Request::Work(request) => work::answer(master, operator, request).await,
        Request::Audit(request) => audit::answer(master, operator, request).await,
        Request::RotateRoot(step) => root::answer(master, operator, step).await,
        Request::LogOutUser(user) => Ok(cluster
            .propose(
                RequestId::random(),
                name,
                Action::LogOutUser(Backend::strip(&user).into()),
            )
            .await
            .map(drop)?),
        Request::ReleaseLogins => Ok(cluster
            .propose(RequestId::random(), name, Action::ReleaseLogins)
            .await
            .map(drop)?),
        Request::UplinkKey => {
            operator
                .tell(uplink::credentials(cluster, None).await?)
                .await
        }
        Request::PinUplink { key, replace } => {
            operator
                .tell(uplink::credentials(cluster, Some((key, replace))).await?)
                .await
        }
        Request::LogIn {
            backend,
            name,
            groups,
        } => {
            operator
                .tell(tokens::issue(cluster, access, backend, name, groups).await?)
                .await
        }
        Request::LogOut(token) => tokens::log_out(cluster, access, &token).await,
        Request::CheckToken(token) => {
            let login = tokens::check(cluster, access, &token).await?;
            let perms = Vec::new();
            operator
                .tell(Response::LoggedIn {
                    token,
                    login,
                    perms,
                })
                .await
        }
        Request::Status | Request::Link { .. } | Request::As { .. } => {
            anyhow::bail!("this request cannot be made for another")
        }
    }
}
