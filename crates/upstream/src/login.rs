//! The minion's side of a login.

use std::net::SocketAddr;
use std::time::Duration;

use brine_protocol::login::{self, Grant, Instance, KEEPALIVE, Reply, Wait};
use brine_protocol::{Fingerprint, KeyError, VerifyingKey};
use brine_wire::WireError;
use brine_wire::nats::BusConnectError;
use brine_wire::tls::{self, TlsChannel};

use tokio::net::TcpStream;

use crate::Settings;
use crate::pin::PinError;

const REPLY_LIMIT: Duration = KEEPALIVE.saturating_mul(3);

#[derive(Debug, thiserror::Error)]
pub enum LoginError {
    #[error("the key is rejected")]
    Rejected,
    #[error("{}", .0.escape_debug())]
    Unavailable(String),
    #[error("cannot sign with this minion's key")]
    Sign(#[from] KeyError),
    #[error(transparent)]
    Wire(#[from] WireError),
    #[error(transparent)]
    Pin(#[from] PinError),
    #[error(transparent)]
    Bus(#[from] BusConnectError),
}

/// Why a minion logs in, which decides the masters that it will take.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Purpose {
    /// It has no master, and takes any.
    Return,
    /// Its master is unfit.
    Leave,
    /// Its master is crowded.
    Spread,
}

pub(crate) enum Turn {
    Wait(Wait),
    Welcomed(Box<Grant>),
    Linked,
}

pub enum Admission {
    /// A minion gets a session on the bus.
    Session(Box<Grant>),
    /// A branch keeps the connection as its link.
    Link(Box<TlsChannel>),
}

/// A login at a master of the right cluster, which has answered at least once.
pub struct Conversation {
    cluster_key: VerifyingKey,
    address: SocketAddr,
    channel: TlsChannel,
    unread: Option<Reply>,
}

impl Conversation {
    pub(crate) async fn open(
        (address, stream): (SocketAddr, TcpStream),
        settings: &Settings,
        purpose: Purpose,
        instance: Instance,
        patience: Duration,
    ) -> Result<Self, LoginError> {
        let trust = |key| settings.trust.check(key).map_err(LoginError::Pin);
        let (mut channel, binding, cluster_key) =
            tls::connect_to_log_in(stream, login::PROTOCOL, patience, trust).await?;
        let mut hello = settings.hello(&binding, purpose != Purpose::Return, instance)?;
        hello.token = settings
            .join_token
            .as_ref()
            .filter(|token| token.cluster == cluster_key.fingerprint())
            .map(|token| token.secret.clone());
        hello.needs_room = purpose == Purpose::Spread;
        WireError::within(REPLY_LIMIT, channel.send(&hello)).await?;
        match WireError::within(REPLY_LIMIT, channel.receive()).await? {
            Reply::Unavailable(cause) => Err(LoginError::Unavailable(cause)),
            reply => Ok(Self {
                cluster_key,
                address,
                channel,
                unread: Some(reply),
            }),
        }
    }

    pub fn cluster_key(&self) -> VerifyingKey {
        self.cluster_key
    }

    pub(crate) fn into_channel(self) -> TlsChannel {
        self.channel
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The session, if the first answer has granted one.
    pub(crate) fn grant(&self) -> Option<&Grant> {
        match &self.unread {
            Some(Reply::Welcome(grant)) => Some(grant),
            _ => None,
        }
    }

    pub(crate) async fn next(&mut self) -> Result<Turn, LoginError> {
        let reply = match self.unread.take() {
            Some(reply) => reply,
            None => WireError::within(REPLY_LIMIT, self.channel.receive()).await?,
        };
        match reply {
            Reply::Wait(wait) => Ok(Turn::Wait(wait)),
            Reply::Welcome(grant) => Ok(Turn::Welcomed(grant)),
            Reply::Linked => Ok(Turn::Linked),
            Reply::Unavailable(cause) => Err(LoginError::Unavailable(cause)),
        }
    }
}

/// What the operator should know of a wait.
pub(crate) fn explain(wait: &Wait, settings: &Settings, cluster: Fingerprint) -> String {
    let renewed = (settings.renewed)().map(|(key, _)| key);
    let (id, own) = (
        &settings.id,
        renewed
            .as_ref()
            .unwrap_or(&settings.key)
            .public()
            .fingerprint(),
    );
    let token = match &settings.join_token {
        Some(token) if token.cluster == cluster => {
            "the join token was not taken, and the master's log says why; "
        }
        Some(_) => "the join token is from before a rotation of the root key, and was not sent; ",
        None => "",
    };
    let (accept, id) = (id.accept_command(), id.name());
    match wait {
        Wait::Pending => {
            format!("{token}waiting for `{accept}` on a master; this key is {own}")
        }
        Wait::Denied { held } => format!(
            "{token}this key ({own}) is denied, because another ({held}) holds the id {id}. If this host \
             replaces the other, run `{accept} --include-denied` on a master"
        ),
        Wait::Duplicate => format!(
            "another live minion has the id {id} and this key, and gets the jobs. If this host is a clone, give it an id of its own, and delete its minion.pem"
        ),
        Wait::Queued => "waiting for its turn, as many minions are logging in".into(),
        Wait::Rejected => {
            format!("the id {id} is rejected; waiting for `{accept} --include-rejected`")
        }
    }
}
