//! Translates times for a lower master, whose clock is known only within bounds.

use std::time::Duration;

use brine_protocol::Timestamp;

/// Two quartz clocks drift apart by less than one part in this many.
const DRIFT: u32 = 5_000;

/// Bounds on the lower master's clock, given this one's.
#[derive(Clone, Copy, Debug)]
pub(super) struct LowerClock {
    /// At this time on the upper clock, the lower one read between `reading` and `doubt` more.
    at: Timestamp,
    reading: Timestamp,
    doubt: Duration,
}

impl LowerClock {
    /// The lower master read `reading` at some time between `sent` and `received`. A slow round
    /// trip gives loose bounds, so the old ones stay while they are tighter and not refuted.
    pub(super) fn observe(
        known: Option<Self>,
        sent: Timestamp,
        reading: Timestamp,
        received: Timestamp,
    ) -> Self {
        let new = Self {
            at: received,
            reading,
            doubt: received.since(sent).unwrap_or_default(),
        };
        let still_holds = |old: &Self| {
            let (earliest, doubt) = old.translate(received);
            doubt < new.doubt
                && earliest <= reading.plus(new.doubt)
                && reading <= earliest.plus(doubt)
        };
        known.filter(still_holds).unwrap_or(new)
    }

    /// The earliest that `time` can be on the lower clock, and how much later it can be.
    pub(super) fn translate(self, time: Timestamp) -> (Timestamp, Duration) {
        let shift = time.micros().saturating_sub(self.at.micros());
        let drift = Duration::from_micros(shift.unsigned_abs()) / DRIFT;
        (
            Timestamp::from_micros(self.reading.micros().saturating_add(shift)).minus(drift),
            self.doubt + 2 * drift,
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_true_time_is_always_within_the_bounds() {
        const SKEW: i64 = -7_200_000_000;
        let at = Timestamp::from_micros;
        let mut known = None;
        for (second, (there, back)) in
            (0..).zip([(900_000, 10), (500, 500), (10, 800_000), (300, 9_000)])
        {
            let sent = second * 1_000_000;
            let clock = *known.insert(LowerClock::observe(
                known,
                at(sent),
                at(sent + there + SKEW),
                at(sent + there + back),
            ));
            let (earliest, doubt) = clock.translate(at(10_000_000));
            assert!((earliest..=earliest.plus(doubt)).contains(&at(10_000_000 + SKEW)));
            assert!(
                second == 0 || doubt < Duration::from_millis(10),
                "{doubt:?}"
            );
        }
    }
}
