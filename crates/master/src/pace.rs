//! Spaces out work in a large fleet: heartbeats, and what costs about the same for one item as for
//! a thousand.

use std::time::Duration;

use tokio::time::{Instant, sleep_until};

/// Timers count in milliseconds, so a shorter pause would only be a longer one.
const SHORTEST: Duration = Duration::from_millis(1);
const LONGEST: Duration = Duration::from_millis(50);

/// How much pause each attached minion adds.
const PER_MINION: Duration = Duration::from_micros(10);

/// A minion rests one heartbeat interval for each so many in its cluster, up to a limit.
const MINIONS_AN_INTERVAL: f64 = 2500.0;
const MOST_INTERVALS: f64 = 4.0;

/// From one answered heartbeat to the next. Only the notice of a silent peer waits for them, and
/// in a large fleet they would be most of the traffic.
pub(crate) fn rest(interval: Duration, minions: usize) -> Duration {
    interval.mul_f64((minions as f64 / MINIONS_AN_INTERVAL).clamp(1.0, MOST_INTERVALS))
}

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
    fn the_rest_grows_with_the_fleet_from_one_interval_to_four() {
        let seconds = |minions| rest(Duration::from_secs(5), minions).as_secs();
        assert_eq!([0, 2500, 5000, 1_000_000].map(seconds), [5, 5, 10, 20]);
    }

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
