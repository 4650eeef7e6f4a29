//! Spaces out work that costs about the same for one item as for a thousand, so that a large fleet
//! does it in batches.

use std::time::Duration;

use brine_protocol::Timestamp;

use crate::Tasks;

/// Timers count in milliseconds, so a pause shorter than this is not made at all.
const SHORTEST: Duration = Duration::from_millis(1);
const LONGEST: Duration = Duration::from_millis(50);

/// How much pause each attached minion adds.
const PER_MINION: Duration = Duration::from_micros(10);

/// In a storm of logins nobody waits for any one of them, so their pauses are this many times as long.
const FOR_LOGINS: u32 = 5;

/// The first turn after a quiet spell comes at once, and so does every turn in a small fleet.
#[derive(Clone, Copy, Default)]
pub struct Pace {
    next: Option<Timestamp>,
}

impl Pace {
    pub fn is_due(&self, now: Timestamp) -> bool {
        self.next.is_none_or(|next| next <= now)
    }

    pub async fn due(&self, tasks: &Tasks) {
        if let Some(next) = self.next {
            tasks.sleep_until(next).await;
        }
    }

    pub fn took_turn(&mut self, minions: usize, now: Timestamp) {
        self.next = pause(minions).map(|pause| now.plus(pause));
    }

    /// For work that logins cause. `accepted` counts the cluster's minions, as few may be attached yet.
    pub fn took_turn_for_logins(&mut self, accepted: usize, now: Timestamp) {
        self.next = pause(accepted).map(|pause| now.plus(pause * FOR_LOGINS));
    }
}

fn pause(minions: usize) -> Option<Duration> {
    let pause = PER_MINION.saturating_mul(minions.try_into().unwrap_or(u32::MAX));
    (pause >= SHORTEST).then(|| pause.min(LONGEST))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pause_grows_with_the_fleet_from_none_to_a_limit() {
        let mut pace = Pace::default();
        let start = Timestamp::from_micros(0);
        assert!(pace.is_due(start));
        for (minions, millis) in [(20, 0), (1000, 10), (usize::MAX, 50)] {
            pace.took_turn(minions, start);
            let due = (0..).find(|at| pace.is_due(start.plus(Duration::from_millis(*at))));
            assert_eq!(due, Some(millis));
            pace.took_turn_for_logins(minions, start);
            let due = (0..).find(|at| pace.is_due(start.plus(Duration::from_millis(*at))));
            assert_eq!(due, Some(5 * millis));
        }
    }
}
