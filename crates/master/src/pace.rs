//! Spaces out work that costs about the same for one item as for a thousand.

use std::time::Duration;

use tokio::time::{Instant, sleep_until};

/// Timers count in milliseconds, so a shorter pause would only be a longer one.
const SHORTEST: Duration = Duration::from_millis(1);
const LONGEST: Duration = Duration::from_millis(50);

/// How much pause each attached minion adds.
const PER_MINION: Duration = Duration::from_micros(10);

/// The first turn after a quiet spell comes at once, and so does every turn in a small fleet.
#[derive(Default)]
pub(crate) struct Pace {
    next: Option<Instant>,
}

impl Pace {
    pub(crate) fn is_due(&self, now: Instant) -> bool {
        self.next.is_none_or(|next| next <= now)
    }

    pub(crate) async fn due(&self) {
        if let Some(next) = self.next.filter(|next| Instant::now() < *next) {
            sleep_until(next).await;
        }
    }

    pub(crate) fn took_turn(&mut self, minions: usize, now: Instant) {
        let pause = PER_MINION.saturating_mul(minions.try_into().unwrap_or(u32::MAX));
        self.next = (pause >= SHORTEST).then(|| now + pause.min(LONGEST));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pause_grows_with_the_fleet_from_none_to_a_limit() {
        let (mut pace, start) = (Pace::default(), Instant::now());
        assert!(pace.is_due(start));
        for (minions, millis) in [(20, 0), (1000, 10), (usize::MAX, 50)] {
            pace.took_turn(minions, start);
            let due = (0..).find(|at| pace.is_due(start + Duration::from_millis(*at)));
            assert_eq!(due, Some(millis));
        }
    }
}
