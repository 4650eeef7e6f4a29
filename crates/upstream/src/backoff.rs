use std::time::Duration;

const FIRST_PAUSE: Duration = Duration::from_millis(100);

/// Pauses that double, and are random so that a fleet does not come back all at once.
pub(crate) struct Backoff {
    next: Duration,
    longest: Duration,
}

impl Backoff {
    pub(crate) fn new(longest: Duration) -> Self {
        Self {
            next: FIRST_PAUSE,
            longest,
        }
    }

    pub(crate) fn next_pause(&mut self) -> Duration {
        let ceiling = self.next.min(self.longest);
        self.next = ceiling * 2;
        around(ceiling)
    }

    pub(crate) fn reset(&mut self) {
        self.next = FIRST_PAUSE;
    }
}

/// Between a quarter of `ceiling` and all of it.
pub(crate) fn around(ceiling: Duration) -> Duration {
    ceiling.mul_f64(rand::random_range(0.25..=1.0))
}
