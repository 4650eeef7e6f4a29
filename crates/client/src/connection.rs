//! The client's side of the operator socket.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use brine_config::MasterConfig;
use brine_protocol::access::Token;
use brine_protocol::operator::{ClusterStatus, MAX_MESSAGE_BYTES, Request, Response};
use brine_protocol::view::ViewRequest;
use brine_protocol::work::WorkRequest;
use brine_protocol::{FleetPath, Value};
use brine_wire::{Channel, WireError};
use tokio::net::UnixStream;

use crate::notice::NoticeHandler;
use crate::responses::SILENCE_LIMIT;
use crate::{ConnectionError, Error, Notice, Responses};

/// For how long after a master was told to stop it is expected back.
const RESTART_WAIT: Duration = Duration::from_secs(8);
const RESTART_POLL: Duration = Duration::from_millis(50);

/// The way to the master that runs on this host with a given config folder. Each request opens
/// the socket anew.
#[derive(Clone)]
pub struct Connection {
    /// With a token, requests have its user's rights, and not those of this process.
    token: Option<Token>,
    /// The branch that answers in this cluster's place.
    branch: Option<FleetPath>,
    sudo_user: Option<String>,
    socket: PathBuf,
    stopping_marker: PathBuf,
    config_dir: PathBuf,
    timeout: Duration,
    on_notice: NoticeHandler,
}

impl Connection {
    /// Its requests have the rights of this process.
    pub fn new(
        config: &MasterConfig,
        config_dir: &Path,
        on_notice: impl Fn(Notice) + Send + Sync + 'static,
    ) -> Self {
        Self {
            token: None,
            sudo_user: None,
            branch: None,
            socket: config.operator_socket(),
            stopping_marker: config.stopping_marker(),
            config_dir: config_dir.to_owned(),
            timeout: config.timeout,
            on_notice: Arc::new(on_notice),
        }
    }

    /// A connection whose requests have the rights of the token's user.
    pub fn acting_for(&self, token: Token) -> Self {
        Self {
            token: Some(token),
            ..self.clone()
        }
    }

    /// A connection whose lookups are answered by a branch.
    pub fn in_branch(&self, branch: FleetPath) -> Self {
        Self {
            branch: Some(branch),
            ..self.clone()
        }
    }

    pub(crate) fn branch(&self) -> Option<&FleetPath> {
        self.branch.as_ref()
    }

    /// Names the person who runs this process through sudo. A master believes only its owner.
    pub fn with_sudo_user(self, sudo_user: Option<String>) -> Self {
        Self { sudo_user, ..self }
    }

    pub fn config_dir(&self) -> &Path {
        &self.config_dir
    }

    /// The master's `timeout` option.
    pub fn timeout(&self) -> Duration {
        self.timeout
    }

    pub(crate) fn notify(&self, notice: Notice) {
        (self.on_notice)(notice);
    }

    /// If this fails, the master did not get the whole request, and will not act on it.
    pub async fn ask(&self, request: &Request) -> Result<Responses, Error> {
        // A request about keys names its branch itself.
        let branch = self
            .branch
            .clone()
            .filter(|_| !matches!(request, Request::Keys { .. }));
        let below = branch.map(|branch| Request::InBranch {
            branch,
            request: request.clone().into(),
        });
        let request = below.as_ref().unwrap_or(request);
        let channel = self.send(request).await.map_err(Error::Unavailable)?;
        Ok(Responses::local(channel, request, self.on_notice.clone()))
    }

    /// For a request whose answer is one response. `None` if the master is done without any.
    pub async fn ask_one(&self, request: &Request) -> Result<Option<Response>, Error> {
        self.ask(request).await?.next().await
    }

    /// For a request that is answered by a document.
    pub async fn document(&self, request: WorkRequest) -> Result<Value, Error> {
        match self.ask_one(&Request::Work(request)).await? {
            Some(Response::Document(value)) => Ok(value),
            _ => Err(Error::Unexpected),
        }
    }

    /// For a lookup that is answered by a document.
    pub async fn view(&self, request: ViewRequest) -> Result<Value, Error> {
        match self.ask_one(&Request::View(request)).await? {
            Some(Response::Document(value)) => Ok(value),
            Some(Response::BadTarget(fault)) => Err(Error::BadTarget(fault)),
            _ => Err(Error::Unexpected),
        }
    }

    /// Works with or without a quorum.
    pub async fn status(&self) -> Result<ClusterStatus, Error> {
        match self.ask_one(&Request::Status).await? {
            Some(Response::Status(cluster)) => Ok(cluster),
            _ => Err(Error::Unexpected),
        }
    }

    async fn send(&self, request: &Request) -> Result<Channel<UnixStream>, ConnectionError> {
        let stream = self.connect().await.map_err(|error| self.explain(error))?;
        let mut channel = Channel::new(stream, MAX_MESSAGE_BYTES);
        let on_behalf = self.token.clone().map(|token| Request::As {
            token,
            request: request.clone().into(),
        });
        let sending = channel.send_request(
            on_behalf.as_ref().unwrap_or(request),
            self.sudo_user.as_deref(),
        );
        WireError::within(SILENCE_LIMIT, sending).await?;
        Ok(channel)
    }

    /// Waits for a master that was told to stop a moment ago, as it is most likely being restarted.
    async fn connect(&self) -> io::Result<UnixStream> {
        let mut has_waited = false;
        loop {
            // Check before connecting too: a master that starts removes the marker once it listens.
            let was_restarting = self.is_restarting();
            match brine_wire::unix::connect(&self.socket).await {
                Err(_) if was_restarting || self.is_restarting() => {}
                outcome => return outcome,
            }
            if !std::mem::replace(&mut has_waited, true) {
                self.notify(Notice::WaitingForRestart);
            }
            tokio::time::sleep(RESTART_POLL).await;
        }
    }

    fn is_restarting(&self) -> bool {
        let marker = self.stopping_marker.metadata();
        let stopped_at = marker.and_then(|marker| marker.modified());
        stopped_at.is_ok_and(|time| time.elapsed().is_ok_and(|span| span < RESTART_WAIT))
    }

    fn explain(&self, error: io::Error) -> ConnectionError {
        let socket = self.socket.clone();
        match error.kind() {
            io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused => {
                let config_dir = self.config_dir.clone();
                ConnectionError::NotRunning { socket, config_dir }
            }
            io::ErrorKind::PermissionDenied => ConnectionError::Forbidden(socket),
            _ => ConnectionError::Connect(socket, error),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ErrorKind;

    #[tokio::test]
    async fn a_missing_or_dead_socket_means_that_the_master_is_not_running() {
        let folder = tempfile::tempdir().unwrap();
        let socket = folder.path().join("operator.sock");
        let expected = format!(
            "nothing listens on {}: brine-master is not running with -c conf",
            socket.display()
        );
        let master = Connection {
            token: None,
            sudo_user: None,
            branch: None,
            socket,
            stopping_marker: PathBuf::new(),
            config_dir: "conf".into(),
            timeout: Duration::ZERO,
            on_notice: Arc::new(|notice| panic!("{notice}")),
        };
        let check = async || {
            let error = master.status().await.unwrap_err();
            assert_eq!(error.to_string(), expected);
            assert_eq!(error.kind(), ErrorKind::Unavailable);
        };
        check().await;
        drop(brine_wire::unix::listen(&master.socket).unwrap());
        check().await;
    }
}
