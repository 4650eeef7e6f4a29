//! The operator socket: who may use it, and how an answer is sent.

mod keys;
mod publish;
mod status;
mod watch;

use std::convert::Infallible;
use std::time::Duration;

use brine_protocol::operator::{KEEPALIVE, MAX_MESSAGE_BYTES, Request, Response};
use brine_wire::{Channel, WireError};
use nix::unistd::{Uid, User};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{self, mpsc};
use tokio::time::{sleep, timeout};

use crate::listen;
use crate::master::{Master, Stage};

const MAX_CONNECTIONS: usize = 2048;

const REQUEST_LIMIT: Duration = Duration::from_secs(30);

/// How long a request waits for a master that has just started.
const START_WAIT: Duration = Duration::from_secs(4);

/// Keys, events and outcomes are sent at most this many to a message.
const PAGE: usize = 2000;

/// The operator who asked, and the way back to them.
struct Operator {
    name: String,
    responses: mpsc::Sender<Response>,
}

impl Operator {
    async fn tell(&self, response: Response) -> anyhow::Result<()> {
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

pub(crate) async fn listen(
    listener: UnixListener,
    stages: sync::watch::Receiver<Stage>,
) -> anyhow::Result<Infallible> {
    let handle = |(stream, _)| serve(stream, stages.clone());
    Ok(listen::serve(MAX_CONNECTIONS, || listener.accept(), handle).await)
}

async fn serve(stream: UnixStream, stages: sync::watch::Receiver<Stage>) -> Result<(), WireError> {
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
    let user = tokio::task::spawn_blocking(move || User::from_uid(uid).ok().flatten()).await;
    let name = user
        .ok()
        .flatten()
        .map_or(format!("uid {uid}"), |user| user.name);

    // The work has a task of its own, so that a reader who is slow cannot stall it under a lock,
    // and it is aborted when the reader goes.
    let (responses, mut outgoing) = mpsc::channel(1);
    let mut work = tokio::task::JoinSet::new();
    work.spawn(async move {
        let operator = Operator { name, responses };
        let outcome = answer(&operator, request, stages).await;
        operator
            .tell(outcome.map_or_else(
                |error| Response::Failed(format!("{error:#}")),
                |()| Response::Done,
            ))
            .await
    });
    loop {
        let response = tokio::select! {
            response = outgoing.recv() => response,
            () = sleep(KEEPALIVE) => Some(Response::Working),
            () = channel.closed() => None,
        };
        match response {
            Some(response) => channel.send(&response).await?,
            None => return Ok(()),
        }
    }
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
        Request::ListKeys {
            globs,
            with_public_keys,
            allow_stale,
        } => keys::list(&master?, operator, &globs, with_public_keys, allow_stale).await,
        Request::ChangeKeys {
            request,
            action,
            keys,
        } => keys::change(&master?, operator, request, action, keys).await,
        Request::Rotate { request } => keys::rotate(&master?, operator, request).await,
        Request::Log { globs, allow_stale } => {
            keys::log(&master?, operator, globs, allow_stale).await
        }
        Request::Publish(publish) => publish::publish(&master?, operator, publish).await,
        Request::LookupJob { jid, allow_stale } => {
            watch::look_up(&master?, operator, jid, allow_stale).await
        }
    }
}

/// Makes sure that the ledger here is current, unless the operator can do without.
async fn require_current(master: &Master, allow_stale: bool) -> anyhow::Result<()> {
    anyhow::ensure!(
        allow_stale || master.confirm_current().await.is_ok(),
        "{NO_QUORUM}"
    );
    Ok(())
}

const NO_QUORUM: &str = "no quorum: this master cannot reach a majority of its cluster. Nothing was \
    changed or sent, and nothing will take effect later. `brine-cluster status` shows which masters \
    answer; with --allow-stale, reads and jobs use what this master knows";
