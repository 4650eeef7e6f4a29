//! Limits how many minions are between their login and their first message on the bus. One `brine-key -A` would otherwise send the whole
//! fleet there at once, where the handshakes time out together and start over.

use std::collections::HashMap;
use std::time::Duration;

use brine_protocol::login::HANDSHAKE_LIMIT;
use brine_protocol::{SessionId, Timestamp};
use tokio::sync::OwnedSemaphorePermit;

/// Each of those minions holds one of this many permits.
pub(super) const PERMITS: usize = 256;

/// The permit of a minion that takes longer than this is withheld, down to a few, and each quicker
/// minion frees one again. On a starved machine heartbeats would otherwise queue behind the handshakes until
/// their minions give up, and log in as well.
const SLOW: Duration = Duration::from_secs(3);
const FEWEST_PERMITS: usize = 16;

/// A minion that takes longer goes on, and gives its permit to the next: it may never reach the bus.
const LEASE: Duration = Duration::from_secs(4);

/// The lease does not end while others have arrived within this time. The bus is then slow and not out of reach, and more minions would
/// only slow it further, until all time out.
const LULL: Duration = Duration::from_secs(1);

/// After this long the minion has given up, so its permit is free in any case.
const LONGEST_LEASE: Duration = HANDSHAKE_LIMIT.saturating_add(LULL);

#[derive(Default)]
pub(super) struct Arrivals {
    /// Each with the time of its welcome.
    expected: HashMap<SessionId, (OwnedSemaphorePermit, Timestamp)>,
    closed: Vec<OwnedSemaphorePermit>,
    last: Option<Timestamp>,
}

impl Arrivals {
    pub(super) fn expect(
        &mut self,
        session: SessionId,
        permit: OwnedSemaphorePermit,
        now: Timestamp,
    ) {
        self.expected.insert(session, (permit, now));
    }

    pub(super) fn heard(&mut self, session: SessionId, now: Timestamp) {
        if !self.expected.is_empty()
            && let Some((permit, since)) = self.expected.remove(&session)
        {
            self.last = Some(now);
            if now < since.plus(SLOW) {
                self.closed.pop();
            } else if self.closed.len() < PERMITS - FEWEST_PERMITS {
                self.closed.push(permit);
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
    fn a_permit_is_free_again_once_its_minion_speaks_or_nobody_has_come_for_a_while() {
        let (permits, start) = (Arc::new(Semaphore::new(3)), Timestamp::from_micros(0));
        let (mut arrivals, sessions) = (Arrivals::default(), [(); 3].map(|()| SessionId::random()));
        for session in sessions {
            arrivals.expect(session, permits.clone().try_acquire_owned().unwrap(), start);
        }
        arrivals.heard(sessions[0], start);
        arrivals.tick(start.plus(LEASE / 2));
        assert_eq!(permits.available_permits(), 1);
        arrivals.heard(sessions[1], start.plus(LEASE));
        arrivals.tick(start.plus(LEASE));
        assert_eq!(
            permits.available_permits(),
            1,
            "a slow one closes its permit"
        );
        arrivals.tick(start.plus(LEASE + LULL));
        assert_eq!(permits.available_permits(), 2);
        arrivals.tick(start.plus(LEASE + LONGEST_LEASE + LULL));
        assert_eq!(permits.available_permits(), 3);
    }

    #[test]
    fn slow_arrivals_close_all_but_a_few_permits_and_quick_ones_open_them() {
        let (permits, start) = (Arc::new(Semaphore::new(PERMITS)), Timestamp::from_micros(0));
        let mut arrivals = Arrivals::default();
        for (took, open) in [(SLOW, FEWEST_PERMITS), (SLOW / 2, PERMITS)] {
            for session in (0..PERMITS).map(|_| SessionId::random()) {
                arrivals.expect(session, permits.clone().try_acquire_owned().unwrap(), start);
                arrivals.heard(session, start.plus(took));
            }
            assert_eq!(permits.available_permits(), open);
        }
    }
}
