//! All that was seen during a drill.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Act, Command, Job, Promise, StateRun, Update};

/// Microseconds on one monotonic clock, from the start of the drill.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Time(pub u64);

impl Time {
    /// The end of a fault that still lasts.
    pub const NEVER: Self = Self(u64::MAX);

    pub fn seconds(self) -> f64 {
        self.0 as f64 / 1e6
    }

    pub fn since(self, earlier: Self) -> Self {
        Self(self.0.saturating_sub(earlier.0))
    }
}

impl From<Duration> for Time {
    fn from(elapsed: Duration) -> Self {
        Self(elapsed.as_micros().try_into().unwrap_or(u64::MAX))
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.2} s", self.seconds())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct History {
    pub drill: String,
    pub seed: Option<u64>,
    pub end: Time,
    /// Why the drill did not run to its end. Such a drill can show a violation, but never pass.
    pub broke_off: Option<String>,
    pub masters: Vec<String>,
    /// Minions whose keys are accepted throughout.
    pub steady: Vec<String>,
    /// Those of them whose keys are in the ledger of a branch.
    pub below: Vec<String>,
    /// Minions whose keys are accepted at first, and then changed.
    pub churned: Vec<String>,
    /// In order of their ends.
    pub commands: Vec<Command>,
    /// Commands that only find out whether each master serves. Live is judged while they run.
    pub looks: Vec<Command>,
    /// When the machine that ran the drill had kept the drill itself waiting.
    pub stalls: Vec<Time>,
    pub runs: Vec<Run>,
    pub updates: Vec<Update>,
    pub state_runs: Vec<StateRun>,
    pub logins: Vec<Login>,
    pub faults: Vec<Fault>,
    pub spans: Vec<Span>,
    pub samples: Vec<Sample>,
    pub probes: Vec<Probe>,
    /// Each master's events after the last command. Empty if the drill did not get that far.
    pub ledgers: BTreeMap<String, Vec<Event>>,
}

impl History {
    pub(crate) fn jobs(&self) -> impl Iterator<Item = (&Command, &Job)> {
        self.commands
            .iter()
            .filter_map(|command| match &command.act {
                Act::Job(job) => Some((command, job)),
                _ => None,
            })
    }

    pub(crate) fn spans(&self, expect: Expectation) -> impl Iterator<Item = &Span> {
        self.spans.iter().filter(move |span| span.expect == expect)
    }
}

/// A job's side effect, as found on a minion's disk.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Run {
    pub job: u64,
    pub minion: String,
    /// When the drill noticed it. The job started at this time or before.
    pub seen: Time,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Login {
    pub minion: String,
    pub master: String,
    pub seen: Time,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fault {
    /// One word or two, such as `kill`.
    pub kind: String,
    pub what: String,
    /// The masters, minions and syndics that it struck.
    pub victims: Vec<String>,
    pub harm: Harm,
    pub start: Time,
    pub end: Time,
}

/// What a fault excuses. All that it leaves is owed service.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Harm {
    /// It excuses nothing, as with a slow link or disk.
    Hinders,
    /// Its victims do not run.
    Disables,
    /// Its victims do not run, and then are no members until they have joined again.
    Erases,
    /// These pairs of daemons do not reach each other, in at least one direction or packet size.
    Cuts(Vec<(String, String)>),
}

impl Fault {
    /// The kind of an orderly restart of a minion, which ends its running jobs as a kill does.
    pub const MINION_RESTART: &str = "minion restart";

    /// Whether the fault ends its victims' processes. No other fault can interrupt a job.
    pub(crate) fn ends_processes(&self) -> bool {
        ["kill", "power cut", "wipe", Self::MINION_RESTART].contains(&self.kind.as_str())
    }
}

/// A stretch of a drill in which an [`Expectation`] applies on top of the promises.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Span {
    pub expect: Expectation,
    pub start: Time,
    pub end: Time,
}

impl Span {
    pub(crate) fn holds(&self, at: Time) -> bool {
        (self.start..=self.end).contains(&at)
    }

    pub(crate) fn saw(&self, sample: &Sample) -> bool {
        self.holds(sample.asked) && self.holds(sample.at)
    }

    pub(crate) fn covers(&self, command: &Command) -> bool {
        self.holds(command.start) && self.holds(command.end)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Expectation {
    /// No fault is active, so no steady minion may log in again or miss a return.
    Calm,
    SteadyLeader,
    NoFailedCommand,
}

/// What one master said of itself.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sample {
    pub master: String,
    pub asked: Time,
    pub at: Time,
    /// `None` without a quorum.
    pub leader: Option<String>,
    pub term: Option<u64>,
    /// `None` if it did not answer.
    pub epoch: Option<u64>,
    pub minions: u64,
}

/// Something that the drill tried in order to test one promise.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Probe {
    pub promise: Promise,
    pub what: String,
    pub start: Time,
    pub end: Time,
    pub failure: Option<String>,
}

/// A line of `brine-key --log`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Event {
    pub index: u64,
    pub event: String,
    pub minion: Option<String>,
    pub epoch: Option<u64>,
}
