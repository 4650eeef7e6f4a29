//! The minions at this master: their bus, and the search for clones among them.

mod bus;
mod clones;
mod open_files;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use brine_jobflow::{Dispatch, Feeds};

pub(crate) use self::bus::start_bus;
pub(crate) use self::clones::Claims;
use self::clones::Clones;
use crate::cluster::Cluster;

pub(crate) struct Minions {
    cluster: Arc<Cluster>,
    feeds: Arc<Feeds>,
    pub(crate) dispatch: Arc<Dispatch>,
    pub(crate) clones: Clones,
    has_bus: AtomicBool,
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
    ) -> (Arc<Self>, Claims) {
        let (clones, claims) = Clones::new();
        let minions = Self {
            cluster,
            feeds,
            dispatch,
            clones,
            has_bus: true.into(),
            bus_restarts: 0.into(),
            logins: 0.into(),
        };
        (Arc::new(minions), claims)
    }

    pub(crate) fn has_bus(&self) -> bool {
        self.has_bus.load(Ordering::Relaxed)
    }
}
