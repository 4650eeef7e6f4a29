//! The operator socket: who may use it, and how an answer is sent.

mod jobs;
pub(crate) mod keys;
mod ledger;
mod membership;
pub(crate) mod publish;
mod status;
pub(crate) mod tree;
pub(crate) mod watch;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use brine_protocol::operator::{KEEPALIVE, MAX_MESSAGE_BYTES, Request, Response};
use brine_protocol::ticket::Sealed;
use brine_wire::tls::{HANDSHAKE_LIMIT, TlsChannel};
use brine_wire::{Channel, WireError};
use nix::unistd::{Uid, User};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{self, mpsc};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::master::{Master, Stage};
use crate::{listen, uplink};

const MAX_CONNECTIONS: usize = 2048;

const REQUEST_LIMIT: Duration = Duration::from_secs(30);

/// How long a request waits for a master to read its disk, and then to find its cluster.
const OPENING_WAIT: Duration = Duration::from_secs(60);
const START_WAIT: Duration = Duration::from_secs(4);

/// Keys, events and outcomes are sent at most this many to a message.
const PAGE: usize = 2000;

/// The operator who asked, and the way back to them.
#[derive(Clone)]
pub(crate) struct Operator {
    pub(crate) name: String,
    responses: mpsc::Sender<Response>,
}

impl Operator {
    /// Starts answering an operator. The work has a task of its own, so that a reader who is slow
    /// cannot stall it under a lock, and it is aborted when the [`Answers`] are dropped.
    pub(crate) fn answer<F>(name: String, work: impl FnOnce(Self) -> F) -> Answers
    where
        F: Future<Output = anyhow::Result<()>> + Send + 'static,
    {
        let (responses, outgoing) = mpsc::channel(1);
        let (operator, mut task) = (Self { name, responses }, JoinSet::new());
        let work = work(operator.clone());
        task.spawn(async move {
            let last = work.await.map_or_else(
                |error| Response::Failed(format!("{error:#}")),
                |()| Response::Done,
            );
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

    async fn tell_in_pages<T>(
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

pub(crate) async fn listen(
    listener: UnixListener,
    stages: sync::watch::Receiver<Stage>,
    commands: Commands,
) -> anyhow::Result<Infallible> {
    let handle = |(stream, _)| serve(stream, stages.clone(), commands.0.subscribe());
    Ok(listen::serve(MAX_CONNECTIONS, || listener.accept(), handle).await)
}

async fn serve(
    stream: UnixStream,
    stages: sync::watch::Receiver<Stage>,
    under_way: UnderWay,
) -> Result<(), WireError> {
    let uid = Uid::from_raw(stream.peer_cred()?.uid());
    let mut channel = Channel::new(stream, MAX_MESSAGE_BYTES);
    if !uid.is_root() && uid != Uid::effective() {
        tracing::warn!("refused a request from the user {uid}");
        let refusal = "only root and the user that runs brine-master may use it";
        return channel.send(&Response::Failed(refusal.into())).await;
    }
    let request = match WireError::within(REQUEST_LIMIT, channel.receive()).await {
        Ok(request) => request,
        Err(error) => {
            return channel
                .send(&Response::Failed(
                    brine_host::log::Chain(&error).to_string(),
                ))
                .await;
        }
    };
    if let Request::Link { manage_keys } = request {
        drop(under_way);
        let master = stages.borrow().serving().map_err(|_| WireError::Closed)?;
        return uplink::serve(master, channel, manage_keys).await;
    }
    let user = tokio::task::spawn_blocking(move || User::from_uid(uid).ok().flatten()).await;
    let name = user
        .ok()
        .flatten()
        .map_or(format!("uid {uid}"), |user| user.name);

    let answers = Operator::answer(name, async |operator| {
        answer(&operator, request, stages).await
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
    let answers = Operator::answer(terms.who.clone(), async move |operator| {
        publish::resume(&master, &operator, terms, publish).await
    });
    answers.send_over(channel, None).await
}

async fn answer(
    operator: &Operator,
    request: Request,
    mut stages: sync::watch::Receiver<Stage>,
) -> anyhow::Result<()> {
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
    let stage = stages.borrow().clone();
    let master = stage
        .serving()
        .map_err(|cause| anyhow::anyhow!("{cause}. Nothing was changed or sent"));
    match request {
        Request::Status => {
            operator
                .tell(Response::Status(status::of(&stage).await))
                .await
        }
        Request::Keys { branch, request } => {
            keys::answer(&master?, operator, branch, request).await
        }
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
        Request::Link { .. } => anyhow::bail!("a link has no answer"),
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
