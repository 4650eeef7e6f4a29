//! The client's side of the operator socket.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::Duration;

use brine_config::MasterConfig;
use brine_protocol::Address;
use brine_protocol::access::{Denial, Token};
use brine_protocol::operator::{KEEPALIVE, MAX_MESSAGE_BYTES, Publish, Request, Response};
use brine_protocol::ticket::{self, Ticket};
use brine_wire::tls::{self, TlsChannel};
use brine_wire::{Channel, WireError};
use tokio::net::UnixStream;

use crate::console;

const RESTART_WAIT: Duration = Duration::from_secs(8);

const CONNECT_LIMIT: Duration = Duration::from_secs(3);

/// How long a master may be silent.
const PATIENCE: Duration = KEEPALIVE.saturating_mul(3);

#[derive(Debug, thiserror::Error)]
pub(crate) enum MasterError {
    #[error(
        "nothing listens on {}: brine-master is not running with -c {}",
        socket.display(),
        config_dir.display()
    )]
    NotRunning {
        socket: PathBuf,
        config_dir: PathBuf,
    },
    #[error(
        "permission denied on {}; run this as root, or ask for a grant in publisher_acl",
        .0.display()
    )]
    Denied(PathBuf),
    #[error("cannot connect to {}", .0.display())]
    Connect(PathBuf, #[source] io::Error),
    #[error("brine-master is hung: it has not answered for {} s", PATIENCE.as_secs())]
    Hung,
    #[error("the connection to brine-master was lost")]
    Lost(#[source] WireError),
    #[error("brine-master's answer does not fit the request; are both of one release?")]
    Unexpected,
    /// The master's own last word.
    #[error("{0}")]
    Failed(String),
    #[error(transparent)]
    Refused(Denial),
}

impl From<WireError> for MasterError {
    fn from(error: WireError) -> Self {
        match error {
            WireError::Timeout(_) => Self::Hung,
            other => Self::Lost(other),
        }
    }
}

impl MasterError {
    /// Adds a sentence on what follows from this error.
    pub(crate) fn and(self, consequence: &str) -> anyhow::Error {
        let cause = format!("{:#}", anyhow::Error::new(self));
        let stop = if cause.ends_with(['.', '?']) { "" } else { "." };
        anyhow::anyhow!("{cause}{stop} {consequence}")
    }
}

/// The master that runs on this host with a given config folder.
#[derive(Clone)]
pub(crate) struct Master {
    /// Whose rights requests have, if not those of this process.
    token: Option<Token>,
    socket: PathBuf,
    stopping_marker: PathBuf,
    pub(crate) config_dir: PathBuf,
    /// Its `timeout` option.
    pub(crate) timeout: Duration,
}

impl Master {
    pub(crate) fn locate(config_dir: &Path) -> anyhow::Result<Self> {
        Ok(Self::of(
            &MasterConfig::load_for_command(config_dir)?,
            config_dir,
        ))
    }

    pub(crate) fn of(config: &MasterConfig, config_dir: &Path) -> Self {
        Self {
            token: None,
            socket: config.operator_socket(),
            stopping_marker: config.stopping_marker(),
            config_dir: config_dir.to_owned(),
            timeout: config.timeout,
        }
    }

    pub(crate) fn acting_for(&self, token: Token) -> Self {
        Self {
            token: Some(token),
            ..self.clone()
        }
    }

    /// If this fails, the master did not get the whole request, and will not act on it.
    pub(crate) async fn ask(&self, request: &Request) -> Result<Responses, MasterError> {
        let stream = self.connect().await;
        let stream = stream.map_err(|error| self.explain(error))?;
        let mut channel = Channel::new(stream, MAX_MESSAGE_BYTES);
        let on_behalf = self.token.clone().map(|token| Request::As {
            token,
            request: request.clone().into(),
        });
        WireError::within(
            PATIENCE,
            channel.send_request(on_behalf.as_ref().unwrap_or(request)),
        )
        .await?;
        Ok(Responses::Local(Box::new(channel)))
    }

    /// Asks another master of the cluster to carry a job on.
    pub(crate) async fn resume(
        at: &Address,
        ticket: &Ticket,
        publish: &Publish,
    ) -> Result<Responses, MasterError> {
        let channel = WireError::within(
            CONNECT_LIMIT,
            tls::connect_to_cluster(at, ticket::PROTOCOL, ticket.cluster_key, MAX_MESSAGE_BYTES),
        );
        let mut channel = channel.await?;
        WireError::within(PATIENCE, channel.send(&ticket.sealed)).await?;
        WireError::within(PATIENCE, channel.send_request(publish)).await?;
        Ok(Responses::Remote(Box::new(channel)))
    }

    /// Waits for a master that was told to stop a moment ago, as it is most likely being restarted.
    async fn connect(&self) -> io::Result<UnixStream> {
        let stopped_for = || {
            self.stopping_marker
                .metadata()
                .ok()?
                .modified()
                .ok()?
                .elapsed()
                .ok()
        };
        let mut has_waited = false;
        loop {
            // Looked at first, as a master that starts takes the marker away after it listens.
            let is_restarting = stopped_for().is_some_and(|span| span < RESTART_WAIT);
            match brine_wire::unix::connect(&self.socket).await {
                Err(_)
                    if is_restarting || stopped_for().is_some_and(|span| span < RESTART_WAIT) => {}
                outcome => return outcome,
            }
            if !std::mem::replace(&mut has_waited, true) {
                console::note("brine-master has just stopped; waiting for it to start again.");
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }

    fn explain(&self, error: io::Error) -> MasterError {
        let socket = self.socket.clone();
        match error.kind() {
            ErrorKind::NotFound | ErrorKind::ConnectionRefused => {
                let config_dir = self.config_dir.clone();
                MasterError::NotRunning { socket, config_dir }
            }
            ErrorKind::PermissionDenied => MasterError::Denied(socket),
            _ => MasterError::Connect(socket, error),
        }
    }
}

/// What the master says to one request.
pub(crate) enum Responses {
    Local(Box<Channel<UnixStream>>),
    Remote(Box<TlsChannel>),
}

impl Responses {
    /// The next response that has content, or `None` once the master is done.
    pub(crate) async fn next(&mut self) -> Result<Option<Response>, MasterError> {
        loop {
            match self.next_or_notice().await? {
                Some(Response::Notice(notice)) => console::note(&notice),
                other => return Ok(other),
            }
        }
    }

    pub(crate) async fn next_or_notice(&mut self) -> Result<Option<Response>, MasterError> {
        loop {
            let response = match self {
                Self::Local(channel) => WireError::within(PATIENCE, channel.receive()).await,
                Self::Remote(channel) => WireError::within(PATIENCE, channel.receive()).await,
            };
            match response? {
                Response::Working => {}
                Response::Done => return Ok(None),
                Response::Failed(reason) => {
                    return Err(MasterError::Failed(explain_old_master(reason)));
                }
                Response::Error(failure) => return Err(MasterError::Failed(failure.message)),
                Response::Denied(denial) => return Err(MasterError::Refused(denial)),
                response => return Ok(Some(response)),
            }
        }
    }
}

/// Release 0.1.0 refuses a request of a higher level by its format.
fn explain_old_master(reason: String) -> String {
    if reason.starts_with("cannot read the peer's message: it is in format") {
        "this request needs a later release than the brine-master that runs here. Nothing was changed or sent; upgrade brine-master and restart it".into()
    } else {
        reason
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::{Instant, sleep};

    use super::*;

    fn connected() -> (Responses, Channel<UnixStream>) {
        let (near, far) = UnixStream::pair().unwrap();
        (
            Responses::Local(Box::new(Channel::new(near, 1024))),
            Channel::new(far, 1024),
        )
    }

    #[tokio::test]
    async fn a_missing_or_dead_socket_means_that_the_master_is_not_running() {
        let folder = tempfile::tempdir().unwrap();
        let socket = folder.path().join("operator.sock");
        let expected = format!(
            "nothing listens on {}: brine-master is not running with -c conf",
            socket.display()
        );
        let master = Master {
            token: None,
            socket,
            stopping_marker: PathBuf::new(),
            config_dir: "conf".into(),
            timeout: Duration::ZERO,
        };
        let error = async || {
            master
                .ask(&Request::Status)
                .await
                .err()
                .unwrap()
                .to_string()
        };
        assert_eq!(error().await, expected);
        drop(brine_wire::unix::listen(&master.socket).unwrap());
        assert_eq!(error().await, expected);
    }

    #[tokio::test(start_paused = true)]
    async fn a_master_is_hung_only_once_its_keepalives_stop() {
        let (mut responses, mut master) = connected();
        let start = Instant::now();
        let keepalives = async {
            for _ in 0..10 {
                sleep(KEEPALIVE).await;
                master.send(&Response::Working).await.unwrap();
            }
        };
        let (next, ()) = tokio::join!(responses.next(), keepalives);
        assert!(matches!(next, Err(MasterError::Hung)));
        assert!(start.elapsed() >= 10 * KEEPALIVE + PATIENCE);
    }

    #[tokio::test]
    async fn a_hang_up_is_not_taken_for_done() {
        let (mut responses, master) = connected();
        drop(master);
        assert_eq!(
            responses
                .next()
                .await
                .unwrap_err()
                .and("Try again.")
                .to_string(),
            "the connection to brine-master was lost: the connection was closed. Try again."
        );
    }
}
