use std::time::Duration;

use brine_host::process::uptime;
use brine_protocol::Timestamp;

/// The wall clock as it read at start-up, moved on by the monotonic one. It never steps, and its
/// readings still mean something after a restart.
#[derive(Clone, Copy)]
pub(crate) struct Clock {
    started: Timestamp,
    uptime: Duration,
}

impl Clock {
    pub(crate) fn start() -> Self {
        Self {
            started: Timestamp::now(),
            uptime: uptime(),
        }
    }

    pub(crate) fn now(self) -> Timestamp {
        self.started.plus(uptime().saturating_sub(self.uptime))
    }

    /// A time in the future was read before the wall clock stepped back. Its age is unknown, and
    /// counts as endless, so that no deadline is extended.
    pub(crate) fn age(self, then: Timestamp) -> Duration {
        self.now().since(then).unwrap_or(Duration::MAX)
    }
}
