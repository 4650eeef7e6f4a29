//! Stops a job and its steps from starting, and records on which minions that is certain.

use std::collections::BTreeSet;
use std::sync::Arc;

use brine_jobs::{Body, Cursors, Fact, Job};
use brine_protocol::{Failure, FailureKind, FleetPath, JobId, Level, Outcome};
use futures_util::future::join_all;

use super::responder::PAGE;
use super::{JobError, Jobs};
use crate::FeedError;
use crate::feeds::{FactReader, MAJORITY_LIMIT, Scope};

/// What the history says of one job.
#[derive(Default)]
struct Standing {
    /// Minions and branches.
    sent: BTreeSet<FleetPath>,
    finished: BTreeSet<FleetPath>,
    is_cancelled: bool,
    read: Cursors,
}

impl Jobs {
    /// Returns the job and each step of it that some minions may have got and not finished, with those minions.
    pub async fn cancel(
        &self,
        job: &Arc<Job>,
        who: String,
    ) -> Result<Vec<(Arc<Job>, Vec<FleetPath>)>, JobError> {
        let feeds = &self.feeds;
        Failure::unless_cluster_has(Level::TWO, feeds.cluster.level())?;
        let end = match self.standing(job.id).await? {
            Standing {
                is_cancelled: true,
                read,
                ..
            } => read,
            _ => {
                feeds
                    .append(vec![Body::Fact(job.id, Fact::Cancelled(who))], true)
                    .await?
            }
        };
        if !feeds
            .catch_up_after(&end, Scope::Job(job.id), MAJORITY_LIMIT)
            .await?
        {
            let cause = "the quorum was lost while the job was cancelled, so it may still start; cancel it again";
            return Err(FailureKind::OutcomeUnknown.because(cause).into());
        }
        let is_certain = !job.allow_stale || self.has_heard_all_after(&end, job.id).await?;

        let (mut facts, mut at_work, mut rest) = (Vec::new(), Vec::new(), vec![job.clone()]);
        while let Some(job) = rest.pop() {
            let Standing {
                mut sent, finished, ..
            } = self.standing(job.id).await?;
            let id = job.id;
            for step in self.steps_of(id).await? {
                let targets = step.matched.targets.iter().filter(|_| step.lineage.is_wave);
                sent.extend(targets.map(|target| target.path.clone()));
                rest.push(step);
            }
            let open = job.matched.targets.iter().map(|target| target.path.clone());
            let (may_have, have_not): (Vec<_>, Vec<_>) = open
                .filter(|minion| !finished.contains(minion))
                .partition(|minion| sent.contains(minion) || sent.contains(minion.holder()));
            // A job without side effects goes out before anything is stored, so nothing is certain of it.
            if is_certain && !job.is_read_only() && !job.is_orchestration() {
                let cancelled = |minion: &FleetPath| (minion.clone(), Outcome::Cancelled);
                let pages = have_not
                    .chunks(PAGE)
                    .map(|page| Fact::Heard(page.iter().map(cancelled).collect()));
                facts.extend(pages.map(|fact| Body::Fact(id, fact)));
            }
            if job.plan.is_none() && !may_have.is_empty() {
                at_work.push((job, may_have));
            }
        }
        feeds
            .require_stored(&feeds.append(facts, true).await?)
            .await?;
        Ok(at_work)
    }

    /// A job that was published without a quorum goes out on the word of any one master.
    async fn has_heard_all_after(&self, end: &Cursors, job: JobId) -> Result<bool, FeedError> {
        let (feeds, others) = (&self.feeds, self.feeds.cluster.others());
        let pulls = others.iter().map(async |member| {
            match feeds
                .tasks
                .timeout(MAJORITY_LIMIT, feeds.stored_at(member.id, end))
                .await
            {
                Some(()) => {
                    feeds
                        .pull_all_from(member, Scope::Job(job), MAJORITY_LIMIT)
                        .await
                }
                None => Ok(false),
            }
        });
        join_all(pulls)
            .await
            .into_iter()
            .try_fold(true, |all, one| Ok(all & one?))
    }

    async fn standing(&self, job: JobId) -> Result<Standing, FeedError> {
        let (mut standing, mut reader) = (Standing::default(), FactReader::new(job));
        while let Some(facts) = reader.next_page(&self.feeds).await? {
            for fact in facts {
                match fact {
                    Fact::Sent(recipients) => standing.sent.extend(recipients),
                    Fact::Heard(heard) => {
                        let finished = heard.into_iter().filter(|(_, outcome)| outcome.is_final());
                        standing.finished.extend(finished.map(|(minion, _)| minion));
                    }
                    Fact::Cancelled(_) => standing.is_cancelled = true,
                    _ => {}
                }
            }
        }
        Ok(Standing {
            read: reader.read,
            ..standing
        })
    }
}
