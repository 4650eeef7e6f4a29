//! The minions of a batch run that start together, as one job.

use brine_protocol::Target;
use brine_protocol::{Call, FailureKind, Jid, Outcome, TargetRef};

use crate::Error;
use crate::job::{Labels, MinionResult, OutcomeStream, Sender, Tally};

pub(super) enum Wave {
    Chosen(Vec<TargetRef>),
    Confirmed(Vec<TargetRef>),
    Published(Jid, Box<(Tally, OutcomeStream)>),
}

/// What a step of a wave has brought.
#[derive(Default)]
pub(super) struct Step {
    pub(super) results: Vec<MinionResult>,
    pub(super) jid: Option<Jid>,
    /// Those that the job has just been published to.
    pub(super) started: Vec<TargetRef>,
    /// Whether contact with a minion was lost, though it may yet return.
    pub(super) has_lost_one: bool,
    /// Whether the master has refused it, as the run was cancelled there.
    pub(super) is_cancelled: bool,
    pub(super) next: Option<Wave>,
}

impl Wave {
    pub(super) async fn advance(
        self,
        sender: Sender<'_>,
        call: &Call,
        labels: &Labels,
    ) -> Result<Step, Error> {
        let mut step = Step::default();
        match self {
            Self::Chosen(targets) => {
                let (same, revoked) = sender.confirm(targets, labels).await?;
                step.results = revoked;
                step.next = (!same.is_empty()).then_some(Self::Confirmed(same));
            }
            Self::Confirmed(targets) => {
                let published = sender
                    .publish(
                        Target::exactly(targets.iter().map(|target| &target.path)),
                        call.clone(),
                        true,
                    )
                    .await;
                if matches!(&published, Err(Error::Failed(failure)) if failure.kind == FailureKind::Cancelled)
                {
                    let cancelled = |target: &TargetRef| {
                        labels.missing(
                            &target.path,
                            "cancelled",
                            "the run was cancelled before it was sent the job",
                        )
                    };
                    (step.results, step.is_cancelled) =
                        (targets.iter().map(cancelled).collect(), true);
                    return Ok(step);
                }
                let (mut heading, stream) =
                    published?.ok_or_else(|| Error::other("a list of minions matched nothing"))?;
                heading.labels = labels.clone();
                step.jid = Some(heading.jid);
                step.started = targets;
                step.next = Some(Self::Published(
                    heading.jid,
                    Box::new((Tally::new(heading), stream)),
                ));
            }
            Self::Published(jid, mut job) => {
                let (tally, stream) = &mut *job;
                step.jid = Some(jid);
                let Some(outcomes) = stream.next().await? else {
                    step.results = tally.unsettled().collect();
                    return Ok(step);
                };
                step.has_lost_one = outcomes
                    .iter()
                    .any(|(_, outcome)| matches!(outcome, Outcome::Unreachable(_)));
                let news = tally.record(outcomes);
                if let Some(notice) = news.running {
                    sender.master.notify(notice);
                }
                step.results = news.results;
                step.next = (tally.open() > 0).then_some(Self::Published(jid, job));
            }
        }
        Ok(step)
    }
}
