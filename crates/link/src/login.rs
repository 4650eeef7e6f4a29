//! The minion's side of a login.

use std::net::SocketAddr;
use std::time::Duration;

use brine_protocol::login::{Grant, Hello, KEEPALIVE, Reply, Wait, WelcomeError};
use brine_protocol::session::Session;
use brine_protocol::{KeyError, MinionKey};
use brine_wire::WireError;
use brine_wire::nats::BusConnectError;
use brine_wire::tls::{self, TlsChannel};

use crate::Settings;
use crate::pin::PinError;

const REPLY_LIMIT: Duration = KEEPALIVE.saturating_mul(3);

#[derive(Debug, thiserror::Error)]
pub(crate) enum LoginError {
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
    Welcome(#[from] WelcomeError),
    #[error(transparent)]
    Bus(#[from] BusConnectError),
}

pub(crate) enum Turn {
    Wait(Wait),
    Admitted(Box<(Session, Grant)>),
}

/// A login at a master of the right cluster, which has answered at least once.
pub(crate) struct Conversation {
    address: SocketAddr,
    channel: TlsChannel,
    unread: Option<Reply>,
}

impl Conversation {
    pub(crate) async fn open(
        address: SocketAddr,
        settings: &Settings,
        needs_quorum: bool,
    ) -> Result<Self, LoginError> {
        let trust = |key| settings.trust.check(key).map_err(LoginError::Pin);
        let (mut channel, binding) = tls::connect_to_log_in(address, trust).await?;
        let hello = Hello::new(settings.id.clone(), &settings.key, &binding, needs_quorum)?;
        WireError::within(REPLY_LIMIT, channel.send(&hello)).await?;
        match WireError::within(REPLY_LIMIT, channel.receive()).await? {
            Reply::Unavailable(cause) => Err(LoginError::Unavailable(cause)),
            reply => Ok(Self {
                address,
                channel,
                unread: Some(reply),
            }),
        }
    }

    pub(crate) fn address(&self) -> SocketAddr {
        self.address
    }

    pub(crate) async fn next(&mut self, key: &MinionKey) -> Result<Turn, LoginError> {
        let reply = match self.unread.take() {
            Some(reply) => reply,
            None => WireError::within(REPLY_LIMIT, self.channel.receive()).await?,
        };
        match reply {
            Reply::Wait(wait) => Ok(Turn::Wait(wait)),
            Reply::Welcome(welcome) => Ok(Turn::Admitted(Box::new(welcome.open(key)?))),
            Reply::Unavailable(cause) => Err(LoginError::Unavailable(cause)),
        }
    }
}

impl std::fmt::Debug for Conversation {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Conversation({})", self.address)
    }
}

/// What the operator should know of a wait.
pub(crate) fn explain(wait: &Wait, settings: &Settings) -> String {
    let (id, own) = (&settings.id, settings.key.public().fingerprint());
    let word = id.as_shell_word();
    match wait {
        Wait::Pending => {
            format!("waiting for `brine-key -a {word}` on a master; this key is {own}")
        }
        Wait::Denied { held } => format!(
            "this key ({own}) is denied, because another ({held}) holds the id {id}. If this host \
             replaces the other, run `brine-key -a {word} --include-denied` on a master"
        ),
        Wait::Rejected => {
            format!("the id {id} is rejected; waiting for `brine-key -a {word} --include-rejected`")
        }
    }
}
