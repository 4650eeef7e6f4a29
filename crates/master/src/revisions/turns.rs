//! A limit that each minion or branch has to itself.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use brine_protocol::FleetPath;
use parking_lot::Mutex;
use tokio::sync::Semaphore;

#[derive(Default)]
pub(crate) struct Turns(Mutex<HashMap<FleetPath, Weak<Semaphore>>>);

impl Turns {
    /// It has `permits` if nobody holds or awaits one, and is forgotten when that is so again.
    pub(crate) fn of(&self, party: &FleetPath, permits: usize) -> Arc<Semaphore> {
        let mut all = self.0.lock();
        if let Some(known) = all.get(party).and_then(Weak::upgrade) {
            return known;
        } else if all.len() == all.capacity() {
            all.retain(|_, turns| turns.strong_count() > 0);
            let live = all.len();
            all.reserve(live);
        }
        let turns = Arc::new(Semaphore::new(permits));
        all.insert(party.clone(), Arc::downgrade(&turns));
        turns
    }
}
