//! A client that holds a real minion's key, and is not bound to behave like one.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use async_nats::Subscriber;
use brine_lab::Daemon;
use brine_os::minion_key;
use brine_protocol::MinionKey;
use brine_protocol::login::{Grant, Hello, Reply};
use brine_protocol::session::{Broadcast, Down, Session, Up, subject};
use brine_wire::nats::BusConnection;
use brine_wire::{WireError, tls};
use futures_util::StreamExt;
use tokio::time::timeout;

use crate::Result;

const PATIENCE: Duration = Duration::from_secs(80);

/// Master options under which an insider needs no heartbeat after its first.
pub(crate) const SLOW_HEARTBEATS: &str = "heartbeat_interval: 120\n";

pub(crate) fn key_of(minion: &Daemon) -> Result<MinionKey> {
    Ok(minion_key::load(&minion.pki_dir().join(minion_key::PRIVATE_FILE))?.unwrap())
}

/// The master's first reply to a login.
pub(crate) async fn knock(master: Ipv4Addr, id: &str, key: &MinionKey) -> Result<Reply> {
    let stream = tokio::net::TcpStream::connect(SocketAddr::from((master, 4506))).await?;
    let (mut channel, binding, _) = tls::connect_to_log_in::<WireError>(
        stream,
        brine_protocol::login::PROTOCOL,
        PATIENCE,
        |_| Ok(()),
    )
    .await?;
    channel
        .send(&Hello::new(id.parse()?, key, &binding, false, 0)?)
        .await?;
    Ok(channel.receive().await?)
}

pub(crate) struct Insider {
    pub(crate) session: Session,
    pub(crate) grant: Grant,
    pub(crate) bus: BusConnection,
    pub(crate) direct: Subscriber,
    pub(crate) broadcasts: Subscriber,
}

impl Insider {
    /// Stops the minion, and attaches in its place.
    pub(crate) async fn replace(minion: &mut Daemon, master: Ipv4Addr) -> Result<Self> {
        minion.kill();
        let key = key_of(minion)?;
        let Reply::Welcome(grant) = knock(master, &minion.name, &key).await? else {
            return Err("the key is not accepted".into());
        };
        Self::attach(*grant).await
    }

    pub(crate) async fn attach(grant: Grant) -> Result<Self> {
        let session = grant.session();
        let bus = BusConnection::open(&grant.bus, 1024).await?;
        let direct = bus.client.subscribe(subject::down(session.id())).await?;
        let broadcasts = bus.client.subscribe(subject::BROADCAST).await?;
        let mut insider = Self {
            session,
            grant,
            bus,
            direct,
            broadcasts,
        };
        insider.round_trip().await?;
        Ok(insider)
    }

    pub(crate) async fn say(&self, message: &Up) -> Result {
        Ok(self
            .bus
            .client
            .publish(
                subject::up(self.session.id()),
                self.session.seal_up(message).into(),
            )
            .await?)
    }

    /// Shows that the bus has dealt with all that was sent before. Returns what came meanwhile.
    pub(crate) async fn round_trip(&mut self) -> Result<Vec<Down>> {
        self.say(&Up::Heartbeat {
            sent: Duration::ZERO,
            epoch: self.grant.aes_key.epoch,
            open: Vec::new(),
            grains: None,
        })
        .await?;
        let mut before = Vec::new();
        loop {
            match self.hear().await?.ok_or("the bus hung up")? {
                Down::Pulse(_) => return Ok(before),
                other => before.push(other),
            }
        }
    }

    /// The next message on its own subject, or `None` once the bus has thrown it out.
    pub(crate) async fn hear(&mut self) -> Result<Option<Down>> {
        let message = timeout(PATIENCE, self.direct.next()).await?;
        Ok(message
            .map(|message| self.session.open_down(&message.payload))
            .transpose()?)
    }

    pub(crate) async fn hear_broadcast(&mut self) -> Result<Option<Broadcast>> {
        let message = timeout(PATIENCE, self.broadcasts.next()).await?;
        Ok(message
            .map(|message| Broadcast::decode(&message.payload))
            .transpose()?)
    }
}
