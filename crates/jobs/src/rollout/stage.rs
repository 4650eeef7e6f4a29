//! One minion's way through a rollout: the job, perhaps a reboot, and perhaps a health check.

use brine_protocol::work::{Gates, Reboot};
use brine_protocol::{Call, Outcome, Value};
use serde::{Deserialize, Serialize};

use super::Verdict;

const MAX_BOOT_ID_CHARS: usize = 64;
/// A larger return is not `False`, and is not decoded.
pub(super) const SMALL_BYTES: usize = 256;

/// Names are permanent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Stage {
    Job,
    /// Asks for the id of its boot, and whether it needs another.
    Probe,
    Reboot,
    /// Asks until the id of its boot has changed.
    Return,
    Check,
    /// The health check of one whose job has failed. It only decides whether the slot is free.
    Aftermath,
}

pub(super) enum Next {
    Wait,
    Stage(Stage, Option<String>),
    Verdict(Verdict),
}

impl Stage {
    pub fn name(self) -> &'static str {
        match self {
            Self::Job => "the job",
            Self::Probe => "a look at its boot",
            Self::Reboot => "its reboot",
            Self::Return => "its return from a reboot",
            Self::Check | Self::Aftermath => "its health check",
        }
    }

    /// What it calls, if not the rollout's own function.
    pub fn call(self, gates: &Gates) -> Option<Call> {
        match self {
            Self::Job => None,
            Self::Probe | Self::Return => Some(Call::from_list("system.boot_status", &[])),
            Self::Reboot => Some(Call::from_list("system.reboot", &[])),
            Self::Check | Self::Aftermath => gates.check.clone(),
        }
    }

    /// Every call that these gates may add.
    pub fn calls(gates: &Gates) -> impl Iterator<Item = Call> {
        let stages: &[Self] = match gates.reboot {
            None => &[Self::Check],
            Some(Reboot::Expected) => &[Self::Probe, Self::Check],
            Some(Reboot::Always | Reboot::Needed) => &[Self::Probe, Self::Reboot, Self::Check],
        };
        stages.iter().filter_map(|stage| stage.call(gates))
    }

    pub(super) fn first(gates: &Gates) -> Self {
        match gates.reboot {
            Some(Reboot::Expected) => Self::Probe,
            _ => Self::Job,
        }
    }

    pub(super) fn after(
        self,
        outcome: &Outcome,
        boot: Option<&str>,
        gates: &Gates,
        is_read_only: bool,
    ) -> Next {
        use Outcome::{Interrupted, Refused, Returned, Running, Unreachable};
        let go = |stage| Next::Stage(stage, boot.map(str::to_owned));
        let fail = |cause: String| Next::Verdict(Verdict::Failed(cause));
        let check = || match gates.check {
            Some(_) => go(Self::Check),
            None => Next::Verdict(Verdict::Passed),
        };
        let expects_reboot = gates.reboot == Some(Reboot::Expected);
        // A reboot can end the command that asked for it by a signal.
        let may_go_down =
            matches!(outcome, Interrupted) || matches!(outcome, Returned(one) if one.retcode <= 0);
        let value = || match outcome {
            Returned(returned) if returned.retcode == 0 => {
                Some(returned.value().unwrap_or_default())
            }
            _ => None,
        };
        match (self, outcome) {
            (_, Running) => Next::Wait,
            (Self::Check, _) if value().is_some_and(|value| value != false) => {
                Next::Verdict(Verdict::Passed)
            }
            (Self::Aftermath, _) if value().is_some_and(|value| value != false) => {
                fail(boot.unwrap_or_default().into())
            }
            (Self::Return, _)
                if value()
                    .and_then(|value| boot_id(&value))
                    .is_some_and(|id| Some(&*id) != boot) =>
            {
                check()
            }
            (Self::Check | Self::Aftermath | Self::Return, _) => go(self),
            (Self::Reboot, _) if may_go_down || matches!(outcome, Unreachable(_)) => {
                go(Self::Return)
            }
            (Self::Job, _) if may_go_down && expects_reboot => go(Self::Return),
            (Self::Job, Unreachable(_)) if is_read_only => Next::Verdict(Verdict::Absent),
            (_, Unreachable(_)) => Next::Wait,
            (Self::Job, Returned(returned))
                if returned.retcode != 0
                    || (outcome.size() < SMALL_BYTES && value() == Some(false.into())) =>
            {
                let cause = match returned.retcode {
                    0 => "the job returned False".into(),
                    retcode => format!("the job ended with retcode {retcode}"),
                };
                match gates.check {
                    Some(_) => Next::Stage(Self::Aftermath, Some(cause)),
                    None => fail(cause),
                }
            }
            (Self::Job, Returned(_)) => match gates.reboot {
                Some(_) => go(Self::Probe),
                None => check(),
            },
            (Self::Probe, Returned(_)) if let Some(status) = value() => {
                match (boot_id(&status), gates.reboot) {
                    (None, _) => fail("system.boot_status gave no boot_id".into()),
                    (id, Some(Reboot::Expected)) => Next::Stage(Self::Job, id),
                    (_, Some(Reboot::Needed)) if status["reboot_required"] != true => check(),
                    (id, _) => Next::Stage(Self::Reboot, id),
                }
            }
            (_, Returned(returned)) => fail(format!(
                "{} ended with retcode {}",
                self.name(),
                returned.retcode
            )),
            // A command may have run on.
            (_, Interrupted) => {
                Next::Verdict(Verdict::Stuck(format!("it stopped during {}", self.name())))
            }
            (_, Refused) => fail(format!("its branch refused {}", self.name())),
            _ if self == Self::first(gates) || self == Self::Job => Next::Verdict(Verdict::Absent),
            _ => Next::Verdict(Verdict::Stuck(format!("it did not get {}", self.name()))),
        }
    }
}

fn boot_id(status: &Value) -> Option<String> {
    Some(
        status
            .get("boot_id")?
            .as_str()?
            .chars()
            .take(MAX_BOOT_ID_CHARS)
            .collect(),
    )
}
