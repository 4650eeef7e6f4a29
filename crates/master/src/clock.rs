//! The clock on which jobs are born and deadlines pass. It never goes back, also across restarts:
//! a job that was reported as never to run must stay so.

use std::convert::Infallible;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use brine_config::MasterConfig;
use brine_os::files::{self, Readers};
use brine_os::process::uptime;
use brine_protocol::{Timestamp, codec};
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use crate::master::Master;
use crate::storage;

/// No host reboots in less, so a mark that is this old still puts the clock past its last reading.
const MARK_EVERY: Duration = Duration::from_secs(1);

/// One reading, moved on by the monotonic clock.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Clock {
    reading: Timestamp,
    uptime: Duration,
}

/// A reading on disk, and the boot that its uptime belongs to. Names are permanent.
#[derive(Serialize, Deserialize)]
pub(crate) struct Mark {
    boot: String,
    clock: Clock,
}

fn mark_file(config: &MasterConfig) -> PathBuf {
    storage::history_folder(config).join("clock")
}

fn this_boot() -> String {
    std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default()
}

impl Clock {
    pub(crate) fn start(config: &MasterConfig) -> anyhow::Result<Self> {
        let path = mark_file(config);
        let mark = files::read(&path)?
            .map(|bytes| codec::decode(&bytes))
            .transpose();
        let mark = mark.with_context(|| format!("cannot use {}", path.display()))?;
        Ok(Self::resume(
            mark,
            &this_boot(),
            Self {
                reading: Timestamp::now(),
                uptime: uptime(),
            },
        ))
    }

    /// Within one boot the wall clock is not needed. After a reboot it is, unless it is behind.
    fn resume(mark: Option<Mark>, boot: &str, wall: Self) -> Self {
        match mark {
            None => wall,
            Some(mark)
                if !boot.is_empty() && mark.boot == boot && mark.clock.uptime <= wall.uptime =>
            {
                mark.clock
            }
            Some(mark) => Self {
                reading: wall
                    .reading
                    .max(mark.clock.reading.plus(wall.uptime.max(MARK_EVERY))),
                ..wall
            },
        }
    }

    pub(crate) fn now(self) -> Timestamp {
        self.reading.plus(uptime().saturating_sub(self.uptime))
    }

    /// The age of a time in the future is unknown. It counts as endless, so that no deadline is
    /// extended.
    pub(crate) fn age(self, then: Timestamp) -> Duration {
        self.now().since(then).unwrap_or(Duration::MAX)
    }

    /// Where a time of the wall clock lies on this one.
    pub(crate) fn place(self, wall: Timestamp) -> Timestamp {
        self.now()
            .minus(Timestamp::now().since(wall).unwrap_or_default())
    }

    /// Stores the reading of this moment.
    pub(crate) async fn mark(self, config: &MasterConfig) -> anyhow::Result<()> {
        let (path, mark) = (
            mark_file(config),
            Mark {
                boot: this_boot(),
                clock: Self {
                    reading: self.now(),
                    uptime: uptime(),
                },
            },
        );
        tokio::task::spawn_blocking(move || {
            files::replace(&path, &codec::encode(&mark), Readers::Owner)
        })
        .await?
        .context(storage::STOPPED)
    }
}

/// Marks the clock for as long as a deadline can pass, and once more. An idle master writes nothing.
pub(crate) async fn keep_marked(master: &Master) -> anyhow::Result<Infallible> {
    let (mut had_jobs, mut bytes) = (false, master.feeds.bytes());
    loop {
        sleep(MARK_EVERY).await;
        let has_jobs = std::mem::replace(&mut bytes, master.feeds.bytes()) != bytes
            || master.dispatch.startable_jobs() > 0;
        if std::mem::replace(&mut had_jobs, has_jobs) || has_jobs {
            master.clock.mark(&master.config).await?;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_restart_or_reboot_takes_the_clock_back() {
        let clock = |reading: i64, uptime| Clock {
            reading: Timestamp::from_micros(reading * 1_000_000),
            uptime: Duration::from_secs(uptime),
        };
        let resume = |boot, wall| {
            Clock::resume(
                Some(Mark {
                    boot: "first".into(),
                    clock: clock(1000, 50),
                }),
                boot,
                wall,
            )
        };
        assert_eq!(resume("first", clock(900, 60)), clock(1000, 50));
        assert_eq!(resume("second", clock(900, 20)), clock(1020, 20));
        assert_eq!(resume("second", clock(2000, 20)), clock(2000, 20));
    }
}
