//! The operator socket: who may use it, and how an answer is sent.

mod import;
mod jobs;
pub(crate) mod keys;
mod ledger;
mod membership;
pub(crate) mod publish;
mod status;
pub(crate) mod tree;
pub(crate) mod watch;

use std::convert::Infallible;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;
use std::time::Duration;

use brine_config::MasterConfig;
use brine_protocol::access::Token;
use brine_protocol::operator::{KEEPALIVE, MAX_MESSAGE_BYTES, Request, Response};
use brine_protocol::ticket::Sealed;
use brine_wire::tls::{HANDSHAKE_LIMIT, TlsChannel};
use brine_wire::{Channel, WireError};
use nix::unistd::Uid;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{self, mpsc};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::access::{Access, Principal, tokens};
use crate::master::{Master, Stage};
use crate::{listen, uplink};

const MAX_CONNECTIONS: usize = 2048;

const REQUEST_LIMIT: Duration = Duration::from_secs(30);

/// A user without any grant is heard only so that the refusal can say what they asked.
const STRANGER_LIMIT: Duration = Duration::from_secs(2);
const MAX_STRANGER_BYTES: usize = 64 << 10;

/// How long a request waits for a master to read its disk, and then to find its cluster.
const OPENING_WAIT: Duration = Duration::from_secs(60);
const START_WAIT: Duration = Duration::from_secs(4);

/// Keys, events and outcomes are sent at most this many to a message.
const PAGE: usize = 2000;

/// The operator who asked, and the way back to them.
#[derive(Clone)]
pub(crate) struct Operator {
    /// As jobs and the ledger record it.
    pub(crate) name: String,
    pub(crate) principal: Arc<Principal>,
    responses: mpsc::Sender<Response>,
}

impl Operator {
    fn new(principal: Principal, responses: mpsc::Sender<Response>) -> Self {
        Self {
            name: principal.identity.to_string(),
            principal: Arc::new(principal),
            responses,
        }
    }

    /// Starts answering an operator. The work has a task of its own, so that a reader who is slow
    /// cannot stall it under a lock, and it is aborted when the [`Answers`] are dropped.
    pub(crate) fn answer<F>(principal: Principal, work: impl FnOnce(Self) -> F) -> Answers
    where
        F: Future<Output = anyhow::Result<()>> + Send + 'static,
    {
        let (responses, outgoing) = mpsc::channel(1);
        let (operator, mut task) = (Self::new(principal, responses), JoinSet::new());
        let work = work(operator.clone());
        task.spawn(async move {
            let last = match work.await.map_err(anyhow::Error::downcast) {
                Ok(()) => Response::Done,
                Err(Ok(denial)) => Response::Denied(denial),
                Err(Err(error)) => Response::Failed(format!("{error:#}")),
            };
            drop(operator.tell(last).await);
        });
        Answers {
            outgoing,
            _task: task,
        }
    }

    pub(crate) async fn tell(&self, response: Response) -> anyhow::Result<()> {
        self.responses
            .send(response)
            .await
            .map_err(|_| anyhow::anyhow!("the operator hung up"))
    }

    pub(crate) async fn tell_in_pages<T>(
        &self,
        items: Vec<T>,
        page: impl Fn(Vec<T>) -> Response,
    ) -> anyhow::Result<()> {
        let mut rest = items.into_iter().peekable();
        while rest.peek().is_some() {
            self.tell(page(rest.by_ref().take(PAGE).collect())).await?;
        }
        Ok(())
    }
}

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

pub(crate) struct Answers {
    pub(crate) outgoing: mpsc::Receiver<Response>,
    _task: JoinSet<()>,
}

impl Answers {
    async fn send_over<S: AsyncRead + AsyncWrite + Unpin>(
        mut self,
        mut channel: Channel<S>,
        mut under_way: Option<UnderWay>,
    ) -> Result<(), WireError> {
        loop {
            let response = tokio::select! {
                response = self.outgoing.recv() => response,
                () = sleep(KEEPALIVE) => Some(Response::Working),
                () = channel.closed() => None,
            };
            match response {
                Some(response) => {
                    channel.send(&response).await?;
                    // From here on the job is safe, and its command can move to another master.
                    // A stream of events has no end to wait for.
                    under_way.take_if(|_| {
                        matches!(response, Response::Job { .. } | Response::Events(_))
                    });
                }
                None => return Ok(()),
            }
        }
    }
}

/// With a `publisher_acl` every user can connect, and is then judged by their credentials.
pub(crate) fn bind(config: &MasterConfig) -> std::io::Result<UnixListener> {
    let socket = config.operator_socket();
    let listener = brine_wire::unix::listen(&socket)?;
    if config.access.publisher_acl.is_empty() {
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
    Ok(listener)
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
    Ok(listen::serve(MAX_CONNECTIONS, || listener.accept(), handle).await)
}

async fn serve(
    stream: UnixStream,
    access: Arc<Access>,
    stages: sync::watch::Receiver<Stage>,
    under_way: UnderWay,
) -> Result<(), WireError> {
    let uid = Uid::from_raw(stream.peer_cred()?.uid());
    let principal = tokio::task::spawn_blocking(move || access.local_caller(uid)).await;
    let principal = principal.map_err(std::io::Error::other)?;
    let (bytes, patience) = match principal.rights.is_empty() {
        true => (MAX_STRANGER_BYTES, STRANGER_LIMIT),
        false => (MAX_MESSAGE_BYTES, REQUEST_LIMIT),
    };
    let mut channel = Channel::new(stream, bytes);
    let _place = match principal.take_place() {
        Ok(place) => place,
        Err(denial) => return channel.send(&Response::Denied(denial)).await,
    };
    let request = match WireError::within(patience, channel.receive()).await {
        Ok(request) => request,
        Err(_) if principal.rights.is_empty() => {
            let denial = principal.deny("publisher_acl grants this user nothing");
            return channel.send(&Response::Denied(denial)).await;
        }
        Err(error) => {
            let cause = brine_os::log::Chain(&error).to_string();
            return channel.send(&Response::Failed(cause)).await;
        }
    };
    if let Err(denial) = principal.admit(&request) {
        return channel.send(&Response::Denied(denial)).await;
    }
    if let Request::Link { manage_keys } = request {
        drop(under_way);
        let master = stages.borrow().serving().map_err(|_| WireError::Closed)?;
        return uplink::serve(master, channel, manage_keys).await;
    }
    let answers = Operator::answer(principal, async |operator| {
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
    let terms = sealed
        .open(&master.root.ticket_key())
        .map_err(|_| WireError::Protocol)?;
    channel.set_limit(MAX_MESSAGE_BYTES);
    let publish = WireError::within(REQUEST_LIMIT, channel.receive()).await?;
    // The target may mean other minions by now, so the grants count again.
    let principal = master.access.principal(terms.who.clone());
    let answers = Operator::answer(principal, async move |operator| {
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

fn serving(stage: &Stage) -> anyhow::Result<Arc<Master>> {
    (stage.serving()).map_err(|cause| anyhow::anyhow!("{cause}. Nothing was changed or sent"))
}

/// Answers with the rights of a token's user.
async fn answer_as(
    api: &Operator,
    token: &Token,
    request: Request,
    stage: Stage,
) -> anyhow::Result<()> {
    let master = serving(&stage)?;
    let login = tokens::check(&master, token).await?;
    let principal = master.access.principal(login.identity.clone());
    let _place = principal.take_place()?;
    principal.admit(&request)?;
    let operator = Operator::new(principal, api.responses.clone());
    let is_endless = matches!(request, Request::Events);
    tokio::select! {
        answered = answer(&operator, request, stage) => answered,
        cause = tokens::lapse(&master, &login), if is_endless => Err(cause),
    }
}

/// For a request that its caller was admitted with.
async fn answer(operator: &Operator, request: Request, stage: Stage) -> anyhow::Result<()> {
    let master = serving(&stage);
    match request {
        Request::Status => {
            operator
                .tell(Response::Status(status::of(&stage).await))
                .await
        }
        Request::Keys { branch, request } => {
            keys::answer(&master?, operator, branch, request).await
        }
        Request::Ca(request) => crate::ca::operator::answer(&master?, operator, request).await,
        Request::Tree { allow_stale } => tree::answer(&master?, operator, allow_stale).await,
        Request::Publish(publish) => publish::publish(&master?, operator, publish).await,
        Request::Resolve {
            target,
            allow_stale,
        } => publish::preview(&master?, operator, &target, allow_stale).await,
        Request::LookupJob { jid, allow_stale } => {
            jobs::look_up(&master?, operator, jid, allow_stale).await
        }
        Request::ListJobs { allow_stale } => jobs::list(&master?, operator, allow_stale).await,
        Request::ActiveJobs { allow_stale } => jobs::active(&master?, operator, allow_stale).await,
        Request::Operate {
            operation,
            master: name,
        } => membership::operate(&master?, operator, operation, name).await,
        Request::Upgrade { .. } => {
            anyhow::bail!("this master has no level above 1 to raise its cluster to")
        }
        Request::Verify => ledger::verify(&master?, operator).await,
        Request::Backup { allow_stale } => ledger::back_up(&master?, operator, allow_stale).await,
        Request::Events => crate::events::stream(&master?, operator).await,
        Request::UplinkKey => {
            operator
                .tell(uplink::credentials(&*master?, None).await?)
                .await
        }
        Request::PinUplink { key, replace } => {
            operator
                .tell(uplink::credentials(&*master?, Some((key, replace))).await?)
                .await
        }
        Request::LogIn {
            backend,
            name,
            groups,
        } => {
            operator
                .tell(tokens::issue(&*master?, backend, name, groups)?)
                .await
        }
        Request::LogOut(token) => tokens::log_out(&*master?, &token).await,
        Request::CheckToken(token) => tokens::check(&*master?, &token).await.map(drop),
        Request::Link { .. } | Request::As { .. } => {
            anyhow::bail!("this request cannot be made for another")
        }
    }
}

/// Makes sure that the ledger here is current, unless the operator can do without.
pub(crate) async fn require_current(master: &Master, allow_stale: bool) -> anyhow::Result<()> {
    anyhow::ensure!(
        allow_stale || master.confirm_current().await.is_ok(),
        "{NO_QUORUM}"
    );
    Ok(())
}

pub(crate) const NO_QUORUM: &str = "no quorum: this master cannot reach a majority of its cluster. Nothing was \
    changed or sent, and nothing will take effect later. `brine-cluster status` shows which masters \
    answer; with --allow-stale, reads and jobs use what this master knows";
