//! Paces the way from a welcome to the bus. One `brine-key -A` would otherwise send the whole
//! fleet there at once, where the handshakes time out together and start over.

use std::collections::HashMap;
use std::time::Duration;

use brine_protocol::{SessionId, Timestamp};
use brine_wire::tls::HANDSHAKE_LIMIT;
use tokio::sync::OwnedSemaphorePermit;

/// How many minions may be on that way.
pub(super) const PLACES: usize = 256;

/// Each minion that takes longer than this closes its place, down to a few, and each that is quicker
/// opens one again. On a starved machine heartbeats would otherwise queue behind the handshakes until
/// their minions give up, and log in as well.
const SLOW: Duration = Duration::from_secs(3);
const FEWEST_PLACES: usize = 16;

/// A minion that takes longer goes on, and gives its place to the next: it may never reach the bus.
const LEASE: Duration = Duration::from_secs(4);

/// But not while others arrive. The bus is then slow and not out of reach, and more minions would
/// only slow it further, until all time out.
const LULL: Duration = Duration::from_secs(1);

/// By then the minion has given up.
const LONGEST_LEASE: Duration = HANDSHAKE_LIMIT.saturating_add(LULL);

pub(crate) type Place = OwnedSemaphorePermit;

#[derive(Default)]
pub(super) struct Arrivals {
    /// Each with the time of its welcome.
    expected: HashMap<SessionId, (Place, Timestamp)>,
    closed: Vec<Place>,
    last: Option<Timestamp>,
}

impl Arrivals {
    pub(super) fn expect(&mut self, session: SessionId, place: Place, now: Timestamp) {
        self.expected.insert(session, (place, now));
    }

    pub(super) fn heard(&mut self, session: SessionId, now: Timestamp) {
        if !self.expected.is_empty()
            && let Some((place, since)) = self.expected.remove(&session)
        {
            self.last = Some(now);
            if now < since.plus(SLOW) {
                self.closed.pop();
            } else if self.closed.len() < PLACES - FEWEST_PLACES {
                self.closed.push(place);
            }
        }
    }

    pub(super) fn tick(&mut self, now: Timestamp) {
        let is_moving = self.last.is_some_and(|last| now < last.plus(LULL));
        let lease = if is_moving { LONGEST_LEASE } else { LEASE };
        self.expected
            .retain(|_, (_, since)| now < since.plus(lease));
        if self.last.is_some_and(|last| last.plus(LONGEST_LEASE) < now) {
            self.closed.clear();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use tokio::sync::Semaphore;

    use super::*;

    #[test]
    fn a_place_is_free_again_once_its_minion_speaks_or_nobody_has_come_for_a_while() {
        let (places, start) = (Arc::new(Semaphore::new(3)), Timestamp::from_micros(0));
        let (mut arrivals, sessions) = (Arrivals::default(), [(); 3].map(|()| SessionId::random()));
        for session in sessions {
            arrivals.expect(session, places.clone().try_acquire_owned().unwrap(), start);
        }
        arrivals.heard(sessions[0], start);
        arrivals.tick(start.plus(LEASE / 2));
        assert_eq!(places.available_permits(), 1);
        arrivals.heard(sessions[1], start.plus(LEASE));
        arrivals.tick(start.plus(LEASE));
        assert_eq!(places.available_permits(), 1, "a slow one closes its place");
        arrivals.tick(start.plus(LEASE + LULL));
        assert_eq!(places.available_permits(), 2);
        arrivals.tick(start.plus(LEASE + LONGEST_LEASE + LULL));
        assert_eq!(places.available_permits(), 3);
    }

    #[test]
    fn slow_arrivals_close_all_but_a_few_places_and_quick_ones_open_them() {
        let (places, start) = (Arc::new(Semaphore::new(PLACES)), Timestamp::from_micros(0));
        let mut arrivals = Arrivals::default();
        for (took, open) in [(SLOW, FEWEST_PLACES), (SLOW / 2, PLACES)] {
            for session in (0..PLACES).map(|_| SessionId::random()) {
                arrivals.expect(session, places.clone().try_acquire_owned().unwrap(), start);
                arrivals.heard(session, start.plus(took));
            }
            assert_eq!(places.available_permits(), open);
        }
    }
}
