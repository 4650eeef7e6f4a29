//! Carries one session's messages over a master's bus.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::time::Duration;

use async_nats::Subscriber;
use brine_delivery::minion::{Exchange, Outbox, Silent};
use brine_os::process::uptime;
use brine_protocol::login::Grant;
use brine_protocol::session::{Dismissal, Up, subject};
use brine_wire::nats::BusConnection;
use futures_util::StreamExt;
use futures_util::future::OptionFuture;
use tokio::time::{sleep, timeout};

use crate::Upstream;
use crate::approach::Approach;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Ended {
    #[error("the connection to its bus broke")]
    Broken,
    #[error("it stopped answering heartbeats")]
    Silent,
    #[error(transparent)]
    Dismissed(#[from] Dismissal),
    #[error("another master is fit to serve")]
    Moved(Box<Approach>),
    #[error("another master has fewer minions")]
    Spread(Box<Approach>),
}

pub(crate) struct Connection {
    bus: BusConnection,
    exchange: Exchange,
}

impl Connection {
    pub(crate) fn new(bus: BusConnection, grant: &Grant, outbox: &Outbox) -> Self {
        let exchange = Exchange::new(grant, outbox, uptime());
        Self { bus, exchange }
    }

    /// While the master `at` is unfit or crowded, the search for another runs beside the session.
    pub(crate) async fn serve(
        mut self,
        upstream: &Upstream,
        at: SocketAddr,
        heartbeat: Duration,
    ) -> Result<Infallible, Ended> {
        let Upstream {
            outbox,
            events,
            dialer,
            ..
        } = upstream;
        // The first heartbeat follows these on one connection, so they are live when it arrives.
        let mut direct = self
            .subscribe(subject::down(self.exchange.session_id()))
            .await?;
        let mut broadcasts = self.subscribe(subject::BROADCAST.into()).await?;
        let approach = |found| Approach::with_bus(found, dialer.settings.publish_port);
        let find_fit = async || approach(dialer.find_fit_master(at, heartbeat).await).await;
        let find_less_crowded = async || {
            let other = approach(dialer.find_less_crowded_master(at).await?).await;
            other.bus.is_some().then_some(other)
        };
        let (mut search, mut spread) = (None, None);
        loop {
            if let Some(Err(error)) = self
                .exchange
                .take_identities()
                .map(|live| dialer.settings.trust.learn(&live))
            {
                tracing::error!("cannot store the cluster's identities: {error}");
            }
            let due = self.exchange.take_due(outbox, uptime());
            for message in due.map_err(|Silent| Ended::Silent)? {
                self.send(&message).await?;
            }
            search = self
                .exchange
                .is_unfit()
                .then(|| search.unwrap_or_else(|| Box::pin(find_fit())));
            if self.exchange.take_request_to_move() {
                spread = Some(Box::pin(find_less_crowded()));
            }

            let news = tokio::select! {
                biased;
                message = direct.next() => {
                    let sealed = message.ok_or(Ended::Broken)?.payload;
                    self.exchange.read_direct(&sealed, outbox, uptime())?
                }
                () = self.bus.broken() => return Err(Ended::Broken),
                message = broadcasts.next() => {
                    let bytes = message.ok_or(Ended::Broken)?.payload;
                    Vec::from_iter(self.exchange.read_broadcast(&bytes, uptime()))
                }
                Some(other) = OptionFuture::from(search.as_mut()) => return Err(Ended::Moved(Box::new(other))),
                Some(found) = OptionFuture::from(spread.as_mut()) => {
                    spread = None;
                    found.map_or(Ok(Vec::new()), |other| Err(Ended::Spread(Box::new(other))))?
                }
                () = outbox.filled() => Vec::new(),
                () = sleep(self.exchange.wake_at().saturating_sub(uptime())) => Vec::new(),
            };
            if let Some(learned) = self.exchange.take_masters() {
                dialer.learn(&learned);
            }
            for event in news {
                events.send(event).await.map_err(|_| Ended::Broken)?;
            }
        }
    }

    async fn subscribe(&self, subject: String) -> Result<Subscriber, Ended> {
        self.bus
            .client
            .subscribe(subject)
            .await
            .map_err(|_| Ended::Broken)
    }

    async fn send(&self, message: &Up) -> Result<(), Ended> {
        let sealed = self.exchange.seal(message);
        let publish = self
            .bus
            .client
            .publish(subject::up(self.exchange.session_id()), sealed.into());
        // A network that drops bytes fills the client's queue, and a publish then waits for ever.
        let patience = self.exchange.silent_at().saturating_sub(uptime());
        timeout(patience, publish)
            .await
            .map_err(|_| Ended::Silent)?
            .map_err(|_| Ended::Broken)
    }
}
