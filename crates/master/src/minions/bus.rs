//! Runs the dispatcher on this master's nats-server, and restarts one that dies.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use brine_bus::{Bus, BusError, Event, Settings};
use brine_jobflow::dispatch::{BusEvent, Driver, Inbox};
use brine_os::log::{Chain, Repeats};
use brine_protocol::login::BusAccess;
use brine_protocol::session::subject;
use brine_protocol::{Address, FleetPath, SessionId};
use tokio::time::sleep;

use super::Minions;

const FIRST_TRIES: usize = 3;
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const RESTART_PAUSE: Duration = Duration::from_millis(500);

/// A server that dies as it starts gets further tries. One that cannot work fails them all.
pub(crate) async fn start_bus(settings: Settings) -> Result<Bus, BusError> {
    for _ in 1..FIRST_TRIES {
        match Bus::start(&settings).await {
            Err(BusError::Ended(_) | BusError::Broken | BusError::Connect(_)) => {
                sleep(FIRST_PAUSE).await
            }
            outcome => return outcome,
        }
    }
    Bus::start(&settings).await
}

async fn restart(settings: &Settings) -> Bus {
    let mut repeats = Repeats::default();
    loop {
        match Bus::start(settings).await {
            Ok(bus) => return bus,
            Err(error) if repeats.is_new(&error.to_string()) => {
                tracing::error!("{}; trying again", Chain(&error))
            }
            Err(_) => {}
        }
        sleep(RESTART_PAUSE).await;
    }
}

impl Minions {
    pub(crate) async fn serve(
        self: Arc<Self>,
        inbox: Inbox,
        bus: Bus,
        settings: Settings,
    ) -> anyhow::Result<Infallible> {
        let config = &self.cluster.config;
        let (feeds, dispatch) = (self.feeds.clone(), self.dispatch.clone());
        let mut driver = Driver::start(feeds, dispatch, inbox, config.heartbeat_interval).await?;
        let address = self.cluster.contact.address.with_port(config.publish_port);
        let mut nats = Nats { bus, address };
        loop {
            let failure = driver.serve(&mut nats).await?;
            tracing::error!("{}; starting it again", Chain(&failure));
            nats.bus.stop().await;
            self.bus_restarts.fetch_add(1, Ordering::Relaxed);
            self.has_bus.store(false, Ordering::Relaxed);
            nats.bus = driver.without_bus(restart(&settings)).await;
            self.has_bus.store(true, Ordering::Relaxed);
        }
    }
}

struct Nats {
    bus: Bus,
    /// Where minions are told to find it.
    address: Address,
}

fn convert(event: Event) -> BusEvent {
    match event {
        Event::Message(session, sealed) => BusEvent::Message(session, sealed),
        Event::Disconnected(session) => BusEvent::Disconnected(session),
    }
}

impl brine_jobflow::Bus for Nats {
    type Error = BusError;

    async fn next(&mut self) -> Result<BusEvent, BusError> {
        self.bus.next().await.map(convert)
    }

    fn waiting(&mut self) -> Option<BusEvent> {
        self.bus.waiting().map(convert)
    }

    async fn publish(&mut self, to: Option<SessionId>, payload: Vec<u8>) -> Result<(), BusError> {
        let subject = to.map_or_else(|| subject::BROADCAST.into(), subject::down);
        self.bus.publish(subject, payload).await
    }

    fn grant(&self, minion: &FleetPath, session: SessionId) -> BusAccess {
        self.bus
            .access()
            .grant(minion, session, self.address.clone())
    }

    fn revoke(&self, minion: &FleetPath) {
        self.bus.access().revoke(minion);
    }
}
