//! Carries one session's messages over a master's bus.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::pin::pin;
use std::time::Duration;

use async_nats::{Subject, Subscriber};
use brine_delivery::minion::{Exchange, Outbox, Silent};
use brine_os::process::uptime;
use brine_protocol::login::Grant;
use brine_protocol::session::{Dismissal, Up, subject};
use brine_protocol::standby::Standby;
use brine_wire::nats::BusConnection;
use futures_util::StreamExt;
use futures_util::future::OptionFuture;
use tokio::time::{sleep, timeout};

use crate::Upstream;
use crate::approach::Approach;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Ended {
    #[error("the connection to its bus broke")]
    Broken(Option<Box<Standby>>),
    #[error("it stopped answering heartbeats")]
    Silent,
    #[error(transparent)]
    Dismissed(#[from] Dismissal),
    #[error("another master is fit to serve")]
    Moved(Box<Approach>),
    #[error("another master has fewer minions")]
    Spread(Box<Approach>),
}

const BROKEN: Ended = Ended::Broken(None);

pub(crate) struct Connection {
    bus: BusConnection,
    up: Subject,
    exchange: Exchange,
}

impl Connection {
    pub(crate) fn new(
        bus: BusConnection,
        grant: &Grant,
        outbox: &Outbox,
        patience: Option<Duration>,
    ) -> Self {
        let mut exchange = Exchange::new(grant, outbox, uptime());
        if let Some(patience) = patience {
            exchange.expect_pulse_by(uptime() + patience);
        }
        let up = subject::up(exchange.session_id()).into();
        Self { bus, up, exchange }
    }

    pub(crate) async fn serve(
        mut self,
        upstream: &Upstream,
        at: SocketAddr,
        heartbeat: Duration,
    ) -> Ended {
        match self.carry(upstream, at, heartbeat).await {
            Err(Ended::Broken(_)) => Ended::Broken(self.exchange.into_standby(uptime())),
            Err(ended) => ended,
        }
    }

    /// While the master `at` is unfit or crowded, the search for another runs beside the session.
    async fn carry(
        &mut self,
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
        let find_fit = async || loop {
            let found = dialer.find_fit_master(at, heartbeat).await;
            if let Some(other) = Approach::with_bus(found, dialer).await {
                break other;
            }
        };
        let find_less_crowded = async || {
            let other =
                Approach::with_bus(dialer.find_less_crowded_master(at).await?, dialer).await;
            other.filter(|other| matches!(other, Approach::Connected { .. }))
        };
        let (mut search, mut spread) = (None, None);
        // Most turns change neither, and to begin a wait anew costs more than the turn.
        let (mut broken, mut alarm, mut alarm_at) =
            (pin!(self.bus.broken()), pin!(sleep(Duration::ZERO)), None);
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

            let wake_at = self.exchange.wake_at();
            if alarm_at.replace(wake_at) != Some(wake_at) {
                alarm.set(sleep(wake_at.saturating_sub(uptime())));
            }

            let news = tokio::select! {
                biased;
                message = direct.next() => {
                    let sealed = message.ok_or(BROKEN)?.payload;
                    self.exchange.read_direct(&sealed, outbox, uptime())?
                }
                () = &mut broken => return Err(BROKEN),
                message = broadcasts.next() => {
                    let bytes = message.ok_or(BROKEN)?.payload;
                    Vec::from_iter(self.exchange.read_broadcast(&bytes, uptime()))
                }
                Some(other) = OptionFuture::from(search.as_mut()) => return Err(Ended::Moved(Box::new(other))),
                Some(found) = OptionFuture::from(spread.as_mut()) => {
                    spread = None;
                    found.map_or(Ok(Vec::new()), |other| Err(Ended::Spread(Box::new(other))))?
                }
                () = outbox.filled() => Vec::new(),
                () = &mut alarm => {
                    alarm_at = None;
                    Vec::new()
                }
            };
            if let Some(learned) = self.exchange.take_masters() {
                dialer.learn(&learned);
            }
            for event in news {
                events.send(event).await.map_err(|_| BROKEN)?;
            }
        }
    }

    async fn subscribe(&self, subject: String) -> Result<Subscriber, Ended> {
        self.bus.client.subscribe(subject).await.map_err(|_| BROKEN)
    }

    async fn send(&self, message: &Up) -> Result<(), Ended> {
        let sealed = self.exchange.seal(message);
        let publish = self.bus.client.publish(self.up.clone(), sealed.into());
        // A network that drops bytes fills the client's queue, and a publish then waits for ever.
        let patience = self.exchange.silent_at().saturating_sub(uptime());
        timeout(patience, publish)
            .await
            .map_err(|_| Ended::Silent)?
            .map_err(|_| BROKEN)
    }
}
