//! One session's traffic on a master's bus.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::time::Duration;

use async_nats::Subscriber;
use brine_os::process::uptime;
use brine_protocol::Address;
use brine_protocol::login::{BusAccess, Grant};
use brine_protocol::session::{Broadcast, Dismissal, Down, MAX_OPEN_JOBS, Session, Up, subject};
use brine_wire::nats::{BusConnectError, BusConnection};
use futures_util::StreamExt;
use futures_util::future::OptionFuture;

use tokio::time::{sleep, timeout};

use crate::attachment::Attachment;
use crate::login::Conversation;
use crate::room::Room;
use crate::{Event, Link, Outbox};

#[derive(Debug, thiserror::Error)]
pub(crate) enum Ended {
    #[error("the connection to its bus broke")]
    Broken,
    #[error("it stopped answering heartbeats")]
    Silent,
    #[error(transparent)]
    Dismissed(#[from] Dismissal),
    #[error("another master is fit to serve")]
    Moved(Box<Conversation>),
}

pub(crate) struct Connection {
    bus: BusConnection,
    session: Session,
    attachment: Attachment,
    room: Room,
    /// `None` if one is due at once.
    last_heartbeat: Option<Duration>,
}

impl Connection {
    /// The bus is on the host that took the login. Behind a load balancer that is not the host
    /// that was dialled, so the address that the master gave comes last.
    pub(crate) async fn open(
        dialled: SocketAddr,
        publish_port: Option<u16>,
        grant: &Grant,
    ) -> Result<Self, BusConnectError> {
        let announced = &grant.bus.address;
        let ports = publish_port.into_iter().chain([announced.port]);
        let mut guesses: Vec<_> = ports
            .map(|port| Address::from(dialled).with_port(port))
            .collect();
        guesses.dedup();
        guesses.retain(|guess| guess != announced);

        let connect = async |address| {
            BusConnection::open(
                &BusAccess {
                    address,
                    ..grant.bus.clone()
                },
                MAX_OPEN_JOBS,
            )
            .await
        };
        let bus = loop {
            if guesses.is_empty() {
                break connect(announced.clone()).await?;
            }
            match connect(guesses.remove(0)).await {
                Ok(bus) => break bus,
                Err(error) => tracing::info!("{error}; trying another address"),
            }
        };
        let attachment = Attachment::new(grant, uptime());
        Ok(Self {
            bus,
            session: grant.session(),
            attachment,
            room: Room::default(),
            last_heartbeat: None,
        })
    }

    /// While the master is unfit, `find_fit_master` runs beside the session.
    pub(crate) async fn serve<F: Future<Output = Conversation>>(
        mut self,
        link: &Link,
        find_fit_master: impl Fn() -> F,
    ) -> Result<Infallible, Ended> {
        let Link {
            outbox,
            events,
            dialer,
        } = link;
        // The first heartbeat follows these on one connection, so they are live when it arrives.
        let mut direct = self.subscribe(subject::down(self.session.id())).await?;
        let mut broadcasts = self.subscribe(subject::BROADCAST.into()).await?;
        outbox.start_over();
        let mut search = None;
        loop {
            let now = uptime();
            if now >= self.attachment.silent_at() {
                return Err(Ended::Silent);
            }
            let beats = now >= self.next_heartbeat();
            if beats {
                self.last_heartbeat = Some(now);
                let (epoch, open) = (self.attachment.epoch(), outbox.open_jobs());
                self.send(&Up::Heartbeat {
                    sent: now,
                    epoch,
                    open,
                    grains: outbox.grains_digest(),
                })
                .await?;
            }
            let (mut due, next_resend) = outbox.take_due(now, &mut |bytes| self.room.admits(bytes));
            due.extend(self.room.request(beats));
            for message in &due {
                self.send(message).await?;
            }
            search = self
                .attachment
                .is_unfit()
                .then(|| search.unwrap_or_else(|| Box::pin(find_fit_master())));

            let wake = self
                .next_heartbeat()
                .min(next_resend)
                .min(self.attachment.silent_at());
            let news = tokio::select! {
                biased;
                message = direct.next() => self.read_direct(&message.ok_or(Ended::Broken)?.payload, outbox)?,
                () = self.bus.broken() => return Err(Ended::Broken),
                message = broadcasts.next() => self.read_broadcast(&message.ok_or(Ended::Broken)?.payload),
                Some(other) = OptionFuture::from(search.as_mut()) => return Err(Ended::Moved(Box::new(other))),
                () = outbox.filled() => Vec::new(),
                () = sleep(wake.saturating_sub(uptime())) => Vec::new(),
            };
            if let Some(learned) = self.attachment.take_masters() {
                dialer.learn(&learned);
            }
            for event in news {
                if !matches!(event, Event::Stored(job) if !outbox.confirm(job)) {
                    events.send(event).await.map_err(|_| Ended::Broken)?;
                }
            }
        }
    }

    fn next_heartbeat(&self) -> Duration {
        self.last_heartbeat
            .map_or(Duration::ZERO, |last| self.attachment.next_heartbeat(last))
    }

    fn read_direct(&mut self, sealed: &[u8], outbox: &Outbox) -> Result<Vec<Event>, Dismissal> {
        match self.session.open_down(sealed) {
            Ok(Down::Probe) => self.last_heartbeat = None,
            Ok(Down::Credit) => self.room.grant(),
            Ok(Down::SendGrains) => outbox.send_grains(),
            Ok(Down::ChunkStored(job, index)) => outbox.confirm_chunk(job, index),
            Ok(message) => return self.attachment.handle(message, uptime()),
            Err(error) => tracing::warn!("dropped a message from the master: {error}"),
        }
        Ok(Vec::new())
    }

    fn read_broadcast(&mut self, bytes: &[u8]) -> Vec<Event> {
        let broadcast = Broadcast::decode(bytes)
            .inspect_err(|error| tracing::warn!("dropped a broadcast: {error}"));
        Vec::from_iter(
            broadcast
                .ok()
                .and_then(|broadcast| self.attachment.handle_broadcast(broadcast, uptime())),
        )
    }

    async fn subscribe(&self, subject: String) -> Result<Subscriber, Ended> {
        self.bus
            .client
            .subscribe(subject)
            .await
            .map_err(|_| Ended::Broken)
    }

    async fn send(&self, message: &Up) -> Result<(), Ended> {
        let sealed = self.session.seal_up(message);
        let publish = self
            .bus
            .client
            .publish(subject::up(self.session.id()), sealed.into());
        // A link that drops bytes fills the client's queue, and a publish then waits for ever.
        let patience = self.attachment.silent_at().saturating_sub(uptime());
        timeout(patience, publish)
            .await
            .map_err(|_| Ended::Silent)?
            .map_err(|_| Ended::Broken)
    }
}
