//! Whether the bus asks for a client certificate.
//!
//! Old releases of nats-server can be crashed with a malformed token, before any login. A client
//! certificate keeps strangers from sending one. Minions of 0.1.0 cannot show a certificate, so the
//! check is lifted for a moment when one of them has proved its key.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep_until, timeout};

/// From the last login of such a minion. It outlasts that minion's attempts to connect.
const OPEN_FOR: Duration = Duration::from_secs(30);

/// How long a login waits for the server to read its config again.
const RELOAD_LIMIT: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Gate {
    open_until: Mutex<Option<Instant>>,
    asked: Notify,
    /// As the server has confirmed.
    is_open: watch::Sender<bool>,
}

impl Gate {
    /// Returns once a minion without a client certificate can connect.
    pub async fn open(&self) {
        *self.open_until.lock() = Some(Instant::now() + OPEN_FOR);
        self.asked.notify_one();
        let mut is_open = self.is_open.subscribe();
        // If the server is slow, the minion fails to connect, and logs in again.
        let _ = timeout(RELOAD_LIMIT, is_open.wait_for(|is_open| *is_open)).await;
    }

    pub fn is_open(&self) -> bool {
        *self.is_open.borrow()
    }

    pub(crate) fn set(&self, is_open: bool) {
        self.is_open.send_replace(is_open);
    }

    /// Waits until the gate should no longer be as it `is_open`.
    pub(crate) async fn change_due(&self, is_open: bool) {
        loop {
            let until = self
                .open_until
                .lock()
                .filter(|until| Instant::now() < *until);
            match (until, is_open) {
                (Some(until), true) => sleep_until(until).await,
                (None, false) => self.asked.notified().await,
                _ => return,
            }
        }
    }
}

/// Whether this release of nats-server lacks the fix for GHSA-g33f-6538-grxh.
pub(crate) fn is_vulnerable(version: &str) -> bool {
    let mut numbers = version
        .split(['.', '-'])
        .map_while(|number| number.parse::<u32>().ok());
    let version = [(); 3].map(|()| numbers.next().unwrap_or(0));
    version < [2, 12, 10] || ([2, 13, 0]..[2, 14, 2]).contains(&version)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_releases_with_the_fix_count_as_safe() {
        for version in ["2.9.10", "2.10.27", "2.12.9", "2.14.1", "2.14.0-RC.1", ""] {
            assert!(is_vulnerable(version), "{version}");
        }
        for version in ["2.12.10", "2.14.2", "2.15.1", "3.0.0"] {
            assert!(!is_vulnerable(version), "{version}");
        }
    }
}
