//! The minions of a batch run that start together, as one job.

use anyhow::Context;
use brine_protocol::{Call, Jid, Outcome};

use crate::console;
use crate::job::{Feed, Labels, Member, Sender, Shown, Tally, exactly};

pub(super) enum Wave {
    Chosen(Vec<Member>),
    Confirmed(Vec<Member>),
    Published(Jid, Box<(Tally, Feed)>),
}

/// What a step of a wave has brought.
#[derive(Default)]
pub(super) struct Step {
    pub(super) results: Vec<Shown>,
    pub(super) jid: Option<Jid>,
    /// Those that the job has just been published to.
    pub(super) started: Vec<Member>,
    /// Whether contact with a minion was lost, though it may yet return.
    pub(super) has_lost_one: bool,
    pub(super) next: Option<Wave>,
}

impl Wave {
    pub(super) async fn advance(
        self,
        sender: Sender<'_>,
        call: &Call,
        labels: &Labels,
    ) -> anyhow::Result<Step> {
        let mut step = Step::default();
        match self {
            Self::Chosen(members) => {
                let (same, revoked) = sender.confirm(members, labels).await?;
                step.results = revoked;
                step.next = (!same.is_empty()).then_some(Self::Confirmed(same));
            }
            Self::Confirmed(members) => {
                let published = sender
                    .publish(exactly(&members), call.clone(), true)
                    .await?;
                let (mut heading, feed) = published.context("a list of minions matched nothing")?;
                heading.labels = labels.clone();
                (step.jid, step.started) = (Some(heading.jid), members);
                step.next = Some(Self::Published(
                    heading.jid,
                    Box::new((Tally::new(heading), feed)),
                ));
            }
            Self::Published(jid, mut job) => {
                let (tally, feed) = &mut *job;
                step.jid = Some(jid);
                let Some(outcomes) = feed.next().await? else {
                    step.results = tally.unsettled().collect();
                    return Ok(step);
                };
                step.has_lost_one = outcomes
                    .iter()
                    .any(|(_, outcome)| matches!(outcome, Outcome::Unreachable(_)));
                let news = tally.record(outcomes);
                if let Some(note) = news.running {
                    console::note(&note);
                }
                step.results = news.results;
                step.next = (tally.open() > 0).then_some(Self::Published(jid, job));
            }
        }
        Ok(step)
    }
}
