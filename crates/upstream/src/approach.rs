//! Reaches the bus of a master that has granted a session.

use std::net::SocketAddr;

use brine_os::log::Chain;
use brine_protocol::Address;
use brine_protocol::login::{BusAccess, Grant};
use brine_protocol::session::MAX_OPEN_JOBS;
use brine_wire::nats::{BusConnectError, BusConnection};

use crate::login::Conversation;

const TRIES_FOR_EACH_MASTER: usize = 12;

/// A login, with the connection to that master's bus if it is made already.
pub(crate) struct Approach {
    pub(crate) conversation: Conversation,
    pub(crate) bus: Option<BusConnection>,
}

impl Approach {
    /// A minion that moves does this before it leaves. When thousands move, a bus's handshake can take
    /// longer than a job waits.
    pub(crate) async fn with_bus(conversation: Conversation, publish_port: Option<u16>) -> Self {
        let (at, mut bus) = (conversation.address(), None);
        if let Some(grant) = conversation.grant() {
            bus = open_bus(at, publish_port, grant)
                .await
                .inspect_err(|error| {
                    tracing::info!("cannot reach the bus at {at}: {}", Chain(error))
                })
                .ok();
        }
        Self { conversation, bus }
    }
}

impl From<Conversation> for Approach {
    fn from(conversation: Conversation) -> Self {
        Self {
            conversation,
            bus: None,
        }
    }
}

impl std::fmt::Debug for Approach {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.conversation.fmt(f)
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
