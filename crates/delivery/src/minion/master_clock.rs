//! Converts a deadline on the master's clock to the minion's.

use std::time::Duration;

use brine_protocol::Timestamp;

/// Two quartz clocks drift apart by less than one part in this many.
const DRIFT: u32 = 5_000;

/// The latest that the master's clock can read, given the local one.
///
/// With this upper bound no job starts after its deadline, whatever the wall clocks say.
#[derive(Clone, Copy, Debug)]
pub(super) struct MasterClock {
    local: Duration,
    at_most: Timestamp,
}

impl MasterClock {
    /// The master read `clock` at some time between `sent` and `received`.
    pub(super) fn observe(
        known: Option<Self>,
        sent: Duration,
        clock: Timestamp,
        received: Duration,
    ) -> Self {
        let new = Self {
            local: sent,
            at_most: clock,
        };
        // A slow round trip gives a loose bound, and would shorten every deadline. The old bound
        // stays if it is tighter, unless the master's clock has passed it, as when this host was frozen.
        known
            .filter(|old| (clock..new.at_most(received)).contains(&old.at_most(received)))
            .unwrap_or(new)
    }

    pub(super) fn at_most(self, now: Duration) -> Timestamp {
        let elapsed = now.saturating_sub(self.local);
        self.at_most.plus(elapsed + elapsed / DRIFT)
    }

    /// The local time until which `deadline` has surely not passed. `None` if it may have passed.
    pub(super) fn local_deadline(self, deadline: Timestamp, now: Duration) -> Option<Duration> {
        deadline
            .since(self.at_most(now))
            .map(|left| now + left - left / DRIFT)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn local(seconds: u64) -> Duration {
        Duration::from_secs(seconds)
    }

    /// Two hours ahead of the local clock.
    fn master(seconds: u64) -> Timestamp {
        Timestamp::from_micros(0).plus(local(7200 + seconds))
    }

    fn seconds(clock: MasterClock, deadline: u64, now: u64) -> Option<f64> {
        clock
            .local_deadline(master(deadline), local(now))
            .map(|at| at.as_secs_f64().round())
    }

    #[test]
    fn a_round_trip_only_ever_shortens_a_deadline() {
        let clock = MasterClock::observe(None, local(10), master(11), local(12));
        assert_eq!(seconds(clock, 20, 12), Some(19.0));
        assert_eq!(seconds(clock, 20, 20), None);
    }

    #[test]
    fn one_slow_heartbeat_does_not_spoil_a_good_bound() {
        let good = MasterClock::observe(None, local(10), master(10), local(10));
        let clock = MasterClock::observe(Some(good), local(15), master(19), local(19));
        assert_eq!(seconds(clock, 21, 19), Some(21.0));
    }

    #[test]
    fn a_frozen_host_catches_up() {
        let before = MasterClock::observe(None, local(10), master(10), local(10));
        let clock = MasterClock::observe(Some(before), local(15), master(100), local(15));
        assert_eq!(seconds(clock, 50, 15), None);
    }
}
