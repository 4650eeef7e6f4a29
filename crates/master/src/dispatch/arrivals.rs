//! Paces the way from a welcome to the bus. One `brine-key -A` would otherwise send the whole
//! fleet there at once, where the handshakes time out together and start over.

use std::collections::HashMap;
use std::time::Duration;

use brine_protocol::{SessionId, Timestamp};
use tokio::sync::OwnedSemaphorePermit;

/// How many minions may be on that way.
pub(super) const PLACES: usize = 256;

/// A minion that takes longer goes on, and gives its place to the next.
const LEASE: Duration = Duration::from_secs(4);

pub(crate) type Place = OwnedSemaphorePermit;

#[derive(Default)]
pub(super) struct Arrivals(HashMap<SessionId, (Place, Timestamp)>);

impl Arrivals {
    pub(super) fn expect(&mut self, session: SessionId, place: Place, now: Timestamp) {
        self.0.insert(session, (place, now.plus(LEASE)));
    }

    pub(super) fn heard(&mut self, session: SessionId) {
        if !self.0.is_empty() {
            self.0.remove(&session);
        }
    }

    pub(super) fn tick(&mut self, now: Timestamp) {
        self.0.retain(|_, (_, until)| now < *until);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use tokio::sync::Semaphore;

    use super::*;

    #[test]
    fn a_place_is_free_again_once_its_minion_speaks_or_its_lease_ends() {
        let (places, start) = (Arc::new(Semaphore::new(2)), Timestamp::from_micros(0));
        let (mut arrivals, sessions) = (Arrivals::default(), [(); 2].map(|()| SessionId::random()));
        for session in sessions {
            arrivals.expect(session, places.clone().try_acquire_owned().unwrap(), start);
        }
        arrivals.heard(sessions[0]);
        arrivals.tick(start.plus(LEASE / 2));
        assert_eq!(places.available_permits(), 1);
        arrivals.tick(start.plus(LEASE));
        assert_eq!(places.available_permits(), 2);
    }
}
