//! The minions at this master: their bus, and the search for clones among them.

mod bus;
mod clones;
mod open_files;
mod spread;
mod standby;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use brine_jobflow::{Dispatch, Feeds};
use parking_lot::Mutex;

pub(crate) use self::bus::{RunningBus, start_bus};
pub(crate) use self::clones::Claims;
use self::clones::Clones;
use crate::cluster::Cluster;

pub(crate) struct Minions {
    cluster: Arc<Cluster>,
    feeds: Arc<Feeds>,
    pub(crate) dispatch: Arc<Dispatch>,
    pub(crate) clones: Clones,
    /// `None` while the bus is down.
    bus: Mutex<Option<RunningBus>>,
    /// How many more minions this master takes from crowded ones.
    room: AtomicUsize,
    /// How many of the minions here hold a standby at a master that is fit.
    pub(crate) with_standby: AtomicUsize,
    /// Since this master started.
    pub(crate) bus_restarts: AtomicU64,
    pub(crate) logins: AtomicU64,
}

impl Minions {
    /// The claims are for [`Minions::watch_clones`].
    pub(crate) fn new(
        cluster: Arc<Cluster>,
        feeds: Arc<Feeds>,
        dispatch: Arc<Dispatch>,
        bus: RunningBus,
    ) -> (Arc<Self>, Claims) {
        let (clones, claims) = Clones::new();
        let minions = Self {
            cluster,
            feeds,
            dispatch,
            clones,
            bus: Mutex::new(Some(bus)),
            room: 0.into(),
            with_standby: 0.into(),
            bus_restarts: 0.into(),
            logins: 0.into(),
        };
        (Arc::new(minions), claims)
    }

    pub(crate) fn has_bus(&self) -> bool {
        self.bus.lock().is_some()
    }
}
