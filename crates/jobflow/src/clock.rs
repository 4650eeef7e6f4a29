//! A master's steady clock, on which jobs are published and deadlines pass.
//!
//! It never goes back, also across restarts: a job that was reported as never to run must stay so.
//! To that end the master stores a [`Mark`] at its start, and then as [`MarkSchedule`] says.

use std::time::Duration;

use brine_protocol::Timestamp;
use serde::{Deserialize, Serialize};

/// How often a busy master stores a mark. No host reboots in less time, so a mark that is this old
/// still puts the clock past its last reading.
pub const MARK_EVERY: Duration = Duration::from_secs(1);

/// One reading, which the host's uptime moves on.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Clock {
    pub reading: Timestamp,
    pub uptime: Duration,
}

/// A reading on disk, and the boot that its uptime belongs to. Names are permanent.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Mark {
    boot: String,
    clock: Clock,
}

impl Clock {
    /// Within one boot the clock goes on from its mark. After a reboot it starts from the `wall`
    /// clock, unless that is behind the mark.
    pub fn resume(mark: Option<Mark>, boot: &str, wall: Self) -> Self {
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

    /// Moves the clock on, if at `uptime` it would read less than `time`. A power cut can come after
    /// a job is stored and before the next mark.
    pub fn not_before(self, time: Option<Timestamp>, uptime: Duration) -> Self {
        match time {
            Some(reading) if self.at(uptime) < reading => Self { reading, uptime },
            _ => self,
        }
    }

    pub fn at(self, uptime: Duration) -> Timestamp {
        self.reading.plus(uptime.saturating_sub(self.uptime))
    }

    pub fn mark(self, boot: String, uptime: Duration) -> Mark {
        let reading = self.at(uptime);
        Mark {
            boot,
            clock: Self { reading, uptime },
        }
    }
}

/// Decides, once in each [`MARK_EVERY`], whether to store a mark: for as long as a deadline can
/// pass, and once more. An idle master writes nothing.
pub struct MarkSchedule {
    history_bytes: u64,
    had_jobs: bool,
}

impl MarkSchedule {
    pub fn new(history_bytes: u64) -> Self {
        Self {
            history_bytes,
            had_jobs: false,
        }
    }

    pub fn is_due(&mut self, history_bytes: u64, startable_jobs: usize) -> bool {
        let has_grown = std::mem::replace(&mut self.history_bytes, history_bytes) != history_bytes;
        let has_jobs = has_grown || startable_jobs > 0;
        std::mem::replace(&mut self.had_jobs, has_jobs) || has_jobs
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

    #[test]
    fn the_clock_does_not_restart_before_a_job_that_was_stored_after_its_mark() {
        let (at, uptime) = (Timestamp::from_micros, Duration::from_micros);
        let clock = Clock {
            reading: at(100),
            uptime: uptime(10),
        };
        let restarted = |job| clock.not_before(job, uptime(20)).at(uptime(25));
        assert_eq!(
            [None, Some(at(105)), Some(at(200))].map(restarted),
            [115, 115, 205].map(at)
        );
    }
}
