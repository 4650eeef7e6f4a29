//! Work that the cluster holds: what an operator asks for, and the gates of a rollout.

use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::event::Cursor;
use crate::operator::Publish;
use crate::{Call, Jid, JobId, Target, Value};

/// The most that a job's metadata may take, encoded, and how deeply it may nest.
pub const MAX_METADATA_BYTES: usize = 8 << 10;
pub const MAX_METADATA_DEPTH: usize = 32;

/// Unless it says otherwise, each is answered by [`crate::operator::Response::Document`].
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub enum WorkRequest {
    /// Answered as a publish without a timeout is, but without a ticket. So is the next.
    Rollout(Box<(Publish, Gates)>),
    /// Records a batch run that the command drives. The run ends when the command hangs up.
    Batch(Box<Publish>),
    /// Answered by [`crate::operator::Response::Job`].
    Orchestrate {
        id: JobId,
        call: Call,
        metadata: Option<Value>,
    },
    /// Has the cluster call one runner, and keep its value as a job's return. Answered as the last is.
    Runner {
        id: JobId,
        call: Call,
        metadata: Option<Value>,
    },
    /// Answered as a lookup is, but until the job has ended.
    Attach(Jid),
    /// It has no answer, and neither has the next.
    Pause {
        jid: Jid,
        is_paused: bool,
    },
    Cancel {
        jid: Jid,
        /// Whether to end it where it runs.
        kills: bool,
    },
    /// For each job, how many of its targets have which outcome.
    Outcomes(Vec<Jid>),
    /// The jobs with a target whose id or path matches one of these globs.
    JobsOf(Vec<String>),
    /// For each minion in every tier: whether it is connected, and when it last was.
    Presence,
    Grains(Target),
    /// It has no answer.
    Fire {
        tag: String,
        data: Value,
    },
    /// As `Fire`, for a caller of the API. The tag is `salt/netapi/hook` and then the path.
    Hook {
        path: String,
        data: Value,
    },
    /// As [`crate::operator::Request::Events`], with a cursor on each event.
    Events {
        after: Option<Cursor>,
    },
    Reactors,
    /// What the reactor would start for this event.
    TryReactors {
        tag: String,
        data: Value,
    },
    Schedule,
}

impl WorkRequest {
    /// Whether it changes nothing, and its answer is never waited for. Only such a request is passed to a branch.
    pub fn is_lookup(&self) -> bool {
        matches!(
            self,
            Self::Outcomes(_)
                | Self::JobsOf(_)
                | Self::Presence
                | Self::Grains(_)
                | Self::Reactors
                | Self::Schedule
        )
    }
}

/// How many minions are at work at once.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Size {
    Count(usize),
    Percent(f64),
}

impl Size {
    pub fn of(self, minions: usize) -> usize {
        match self {
            Self::Count(count) => count,
            Self::Percent(percent) => (percent * minions as f64 / 100.0) as usize,
        }
        .max(1)
    }
}

impl FromStr for Size {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let size = match text.strip_suffix('%').or(text.strip_prefix('%')) {
            Some(percent) => percent
                .parse()
                .ok()
                .filter(|percent| *percent > 0.0 && *percent <= 100.0)
                .map(Self::Percent),
            None => text
                .parse()
                .ok()
                .filter(|count| *count > 0)
                .map(Self::Count),
        };
        size.ok_or(
            "expected a number of minions above 0, such as 5, or a share up to 100%, such as 10%",
        )
    }
}

/// What must hold before a minion of a rollout starts, and before its slot is free again.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Gates {
    pub size: Size,
    /// How long a slot stays empty after a minion has finished.
    pub rest: Duration,
    /// So many must pass before any other starts.
    pub canaries: usize,
    pub check: Option<Call>,
    /// For how long the check is tried.
    pub check_timeout: Duration,
    /// No minion starts once so many have failed.
    pub max_failures: Option<usize>,
    /// The grain whose values divide the targets into groups.
    pub group_by: Option<String>,
    /// The most minions of one group that are at work at once.
    pub per_group: Option<usize>,
    /// The most groups that are begun and not finished.
    pub groups: Option<usize>,
    pub reboot: Option<Reboot>,
    /// How long a minion may be away, for a reboot or in the middle of the job.
    pub away_timeout: Duration,
}

impl Gates {
    pub const CHECK_TIMEOUT: Duration = Duration::from_secs(60);
    pub const AWAY_TIMEOUT: Duration = Duration::from_secs(600);

    pub fn of_size(size: Size) -> Self {
        Self {
            size,
            rest: Duration::ZERO,
            canaries: 0,
            check: None,
            check_timeout: Self::CHECK_TIMEOUT,
            max_failures: None,
            group_by: None,
            per_group: None,
            groups: None,
            reboot: None,
            away_timeout: Self::AWAY_TIMEOUT,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reboot {
    Always,
    /// If the host says that an update needs one.
    Needed,
    /// The job itself reboots the host.
    Expected,
}

impl FromStr for Reboot {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "always" => Ok(Self::Always),
            "needed" => Ok(Self::Needed),
            "expected" => Ok(Self::Expected),
            _ => Err("expected always, needed or expected"),
        }
    }
}
