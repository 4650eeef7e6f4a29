//! Runs the dispatcher on this master's nats-server, and restarts one that dies.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use brine_bus::{Access, Bus, BusError, Event, Settings};
use brine_jobflow::dispatch::{BusEvent, Driver, Inbox};
use brine_os::log::{Chain, Repeats};
use brine_protocol::login::BusAccess;
use brine_protocol::session::subject;
use brine_protocol::{FleetPath, SessionId};
use tokio::time::sleep;

use super::Minions;
use crate::cluster::Cluster;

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

/// What the rest of the master needs of the bus that the dispatcher owns.
pub(crate) struct RunningBus {
    access: Arc<Access>,
    vulnerable_version: Option<String>,
}

impl RunningBus {
    pub(crate) fn of(bus: &Bus) -> Self {
        Self {
            access: bus.access().clone(),
            vulnerable_version: bus.vulnerable_version(),
        }
    }
}

impl Minions {
    /// Returns once a minion of 0.1.0 can connect to the bus.
    pub(crate) async fn open_bus_to_old_minion(&self) {
        let access = self.bus.lock().as_ref().map(|bus| bus.access.clone());
        if let Some(access) = access {
            access.gate.open().await;
        }
    }

    /// A sentence, while any stranger could crash the bus.
    pub(crate) fn bus_exposure(&self) -> Option<String> {
        let bus = self.bus.lock();
        let version = bus
            .as_ref()
            .filter(|bus| bus.access.gate.is_open())?
            .vulnerable_version
            .as_ref()?;
        Some(format!(
            "a minion of 0.1.0 has just logged in, so for now any stranger can crash nats-server {version}; upgrade those minions, or nats-server"
        ))
    }

    pub(crate) async fn serve(
        self: Arc<Self>,
        inbox: Inbox,
        bus: Bus,
        settings: Settings,
    ) -> anyhow::Result<Infallible> {
        let config = &self.cluster.config;
        let (feeds, dispatch) = (self.feeds.clone(), self.dispatch.clone());
        let mut driver = Driver::start(feeds, dispatch, inbox, config.heartbeat_interval).await?;
        if let Some(version) = bus.vulnerable_version() {
            tracing::warn!(
                "nats-server {version} can be crashed with a malformed token (GHSA-g33f-6538-grxh). Brine lets only hosts that have logged in send one; 2.12.10 and 2.14.2 have the fix"
            );
        }
        let cluster = self.cluster.clone();
        let mut nats = Nats { bus, cluster };
        loop {
            let failure = driver.serve(&mut nats).await?;
            tracing::error!("{}; starting it again", Chain(&failure));
            nats.bus.stop().await;
            self.bus_restarts.fetch_add(1, Ordering::Relaxed);
            *self.bus.lock() = None;
            nats.bus = driver.without_bus(restart(&settings)).await;
            *self.bus.lock() = Some(RunningBus::of(&nats.bus));
        }
    }
}

struct Nats {
    bus: Bus,
    cluster: Arc<Cluster>,
}

fn convert(event: Event) -> BusEvent {
    match event {
        Event::Message(session, sealed) => BusEvent::Message(session, sealed),
        Event::Disconnected(session) => BusEvent::Disconnected(session),
        Event::Mark(mark) => BusEvent::Mark(mark),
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

    async fn mark(&mut self, mark: u64) -> Result<(), BusError> {
        self.bus.mark(mark).await
    }

    fn grant(&self, minion: &FleetPath, session: SessionId) -> BusAccess {
        let address = self
            .cluster
            .contact()
            .address
            .with_port(self.cluster.config.publish_port);
        self.bus.access().grant(minion, session, address)
    }

    fn revoke(&self, minion: &FleetPath) {
        self.bus.access().revoke(minion);
    }
}
