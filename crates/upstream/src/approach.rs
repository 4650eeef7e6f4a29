//! Reaches the bus of a master that has granted a session.

use std::net::SocketAddr;
use std::time::Duration;

use brine_os::log::Chain;
use brine_protocol::Address;
use brine_protocol::login::{BusAccess, Grant};
use brine_protocol::session::MAX_OPEN_JOBS;
use brine_protocol::standby::Standby;
use brine_wire::nats::{BusConnectError, BusConnection};
use tokio::time::{sleep, timeout};

use crate::Dialer;
use crate::login::Conversation;

const TRIES_FOR_EACH_MASTER: usize = 12;

/// How far a minion has come with its next master.
pub(crate) enum Approach {
    /// The master has answered a login.
    Heard(Box<Conversation>),
    Connected {
        at: SocketAddr,
        grant: Box<Grant>,
        bus: Box<BusConnection>,
        /// For a standby: how long that master has for its first answer.
        patience: Option<Duration>,
    },
}

impl Approach {
    /// A minion that moves does this before it leaves. When thousands move, a bus's handshake can take
    /// longer than a job waits. `None` if that bus is out of reach.
    pub(crate) async fn with_bus(conversation: Conversation, dialer: &Dialer) -> Option<Self> {
        let (at, Some(grant)) = (conversation.address(), conversation.grant()) else {
            return Some(Self::Heard(conversation.into()));
        };
        Self::connect(at, grant.clone().into(), None, dialer).await
    }

    /// `None` if a login would go to another master than the standby's, or its bus is out of reach.
    pub(crate) async fn by_standby(
        standby: Box<Standby>,
        lost: SocketAddr,
        dialer: &Dialer,
    ) -> Option<Self> {
        let at = dialer.first_choice(&standby.master, lost).await?;
        sleep(standby.within.mul_f64(rand::random())).await;
        let patience = Some(standby.patience());
        let approach = Self::connect(at, standby.grant.into(), patience, dialer).await?;
        tracing::info!("using the standby at {at}");
        Some(approach)
    }

    async fn connect(
        at: SocketAddr,
        grant: Box<Grant>,
        patience: Option<Duration>,
        dialer: &Dialer,
    ) -> Option<Self> {
        let open = open_bus(at, dialer.settings.publish_port, &grant);
        let cause = match timeout(patience.unwrap_or(Duration::MAX), open).await {
            Ok(Ok(bus)) => {
                return Some(Self::Connected {
                    at,
                    grant,
                    bus: bus.into(),
                    patience,
                });
            }
            Ok(Err(error)) => Chain(&error).to_string(),
            Err(_) => "its bus does not answer".to_owned(),
        };
        tracing::info!("cannot move to {at}: {cause}");
        dialer.avoid(at);
        None
    }

    pub(crate) fn address(&self) -> SocketAddr {
        match self {
            Self::Heard(conversation) => conversation.address(),
            Self::Connected { at, .. } => *at,
        }
    }
}

impl std::fmt::Debug for Approach {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Approach({})", self.address())
    }
}

/// The bus is on the host that took the login. Behind a load balancer that is not the host
/// that was dialled, so the address that the master gave comes last.
pub(crate) async fn open_bus(
    dialled: SocketAddr,
    publish_port: Option<u16>,
    grant: &Grant,
) -> Result<BusConnection, BusConnectError> {
    let announced = &grant.bus.address;
    let ports = publish_port.into_iter().chain([announced.port]);
    let mut guesses: Vec<_> = ports
        .map(|port| Address::from(dialled).with_port(port))
        .collect();
    guesses.dedup();
    guesses.retain(|guess| guess != announced);

    // A load balancer may lead each connection to another master's bus. One of so many tries
    // reaches the right one in all but a few cases of a million.
    let tries = TRIES_FOR_EACH_MASTER * grant.masters.len();
    let connect = async |address| {
        let access = BusAccess {
            address,
            ..grant.bus.clone()
        };
        let mut tries = 0..tries;
        loop {
            match BusConnection::open(&access, MAX_OPEN_JOBS).await {
                Err(error) if error.is_another_bus() && tries.next().is_some() => {}
                outcome => return outcome,
            }
        }
    };
    for guess in guesses {
        match connect(guess).await {
            Ok(bus) => return Ok(bus),
            Err(error) => tracing::info!("{error}; trying another address"),
        }
    }
    connect(announced.clone()).await
}
