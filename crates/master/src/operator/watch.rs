//! Reports a job's outcomes from the job history, as they come or as they stand.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use brine_history::{Fact, Job};
use brine_jobs::{Account, Patience, Sighting};
use brine_protocol::operator::Response;
use brine_protocol::{Jid, Outcome, Timestamp};
use futures_util::future::{join, join_all};
use tokio::time::sleep;

use super::{NO_QUORUM, Operator};
use crate::master::Master;
use crate::peers::{Request, Response as Answer};

/// How often the masters are asked who is still at work.
const SURVEY_EVERY: Duration = Duration::from_secs(1);

/// How long a master has to answer that.
const SURVEY_LIMIT: Duration = Duration::from_secs(3);

/// A minion that was running the job may be out of sight this long, or for the timeout.
const GRACE: Duration = Duration::from_secs(5);

pub(super) fn heading(job: &Job) -> Response {
    Response::Job {
        jid: job.jid,
        targets: job.targets.len() + job.unknown.len(),
    }
}

/// Reports until every target is accounted for.
pub(super) async fn follow(
    master: &Arc<Master>,
    operator: &Operator,
    job: Arc<Job>,
    born: Timestamp,
    timeout: Duration,
) -> anyhow::Result<()> {
    let mut news = master.feeds.watch_job(job.id);
    let patience = Patience {
        deadline: job.ttl,
        timeout,
        grace: timeout.max(GRACE),
    };
    let mut report = Report::start(master, operator, &job, patience).await?;
    // Surveys run beside the reading, so that a master which hangs holds back no return.
    let next_survey = || {
        let age = master.clock.age(born);
        let milestones = [timeout, job.ttl]
            .into_iter()
            .filter_map(|at| at.checked_sub(age));
        let pause = milestones.fold(SURVEY_EVERY, Duration::min);
        let job = &job;
        Box::pin(async move {
            sleep(pause).await;
            survey(master, job, born).await
        })
    };
    let mut surveying = next_survey();
    report.read().await?;
    while !report.account.is_settled() {
        tokio::select! {
            () = news.woken() => report.read().await?,
            sighting = &mut surveying => {
                report.review(&sighting?).await?;
                surveying = next_survey();
            }
        }
    }
    Ok(())
}

pub(super) async fn look_up(
    master: &Arc<Master>,
    operator: &Operator,
    jid: Jid,
    allow_stale: bool,
) -> anyhow::Result<()> {
    let is_complete = master.catch_up(SURVEY_LIMIT).await?;
    anyhow::ensure!(is_complete || allow_stale, "{NO_QUORUM}");
    let Some((job, born)) = master
        .feeds
        .with_history(move |history| history.job_labelled(jid))
        .await?
    else {
        anyhow::bail!("there is no job {jid}; jobs are kept for keep_jobs_seconds");
    };
    operator.tell(heading(&job)).await?;
    let patience = Patience {
        deadline: job.ttl,
        timeout: Duration::ZERO,
        grace: Duration::ZERO,
    };
    let mut report = Report::start(master, operator, &job, patience).await?;
    report.read().await?;
    if !report.account.is_settled() {
        report.review(&survey(master, &job, born).await?).await?;
    }
    Ok(())
}

/// Asks every master who is at work, and only then for its history: a minion that completes
/// meanwhile shows in one or the other.
async fn survey(master: &Arc<Master>, job: &Job, born: Timestamp) -> anyhow::Result<Sighting> {
    let (at, view, others) = (master.clock.age(born), master.view(), master.others());
    let ask = others.iter().map(|member| async move {
        let Some(Answer::Running(minions)) = master
            .peers
            .ask(member, Request::Running(job.id), SURVEY_LIMIT)
            .await
        else {
            return anyhow::Ok((None, Vec::new()));
        };
        Ok((
            master
                .drain(member, SURVEY_LIMIT)
                .await?
                .then_some(member.id),
            minions,
        ))
    });
    let (here, elsewhere) = join(master.dispatch.running(job.id), join_all(ask)).await;
    let (mut running, mut heard) = (HashSet::from_iter(here), vec![master.node.id()]);
    for answer in elsewhere {
        let (member, minions) = answer?;
        heard.extend(member);
        running.extend(minions);
    }
    // A job published with --allow-stale goes out before any other master knows to whom.
    let knows_all_deliveries = if job.allow_stale {
        heard.len() > others.len()
    } else {
        view.is_majority(|id| heard.contains(&id))
    };
    Ok(Sighting {
        at,
        running,
        knows_all_deliveries,
    })
}

struct Report<'a> {
    master: &'a Master,
    operator: &'a Operator,
    job: &'a Job,
    account: Account,
    position: u64,
}

impl<'a> Report<'a> {
    async fn start(
        master: &'a Master,
        operator: &'a Operator,
        job: &'a Job,
        patience: Patience,
    ) -> anyhow::Result<Self> {
        let unknown = job
            .unknown
            .iter()
            .map(|id| (id.clone(), Outcome::Unknown))
            .collect();
        operator.tell_in_pages(unknown, Response::Outcomes).await?;
        Ok(Self {
            master,
            operator,
            job,
            account: Account::new(&job.targets, patience),
            position: 0,
        })
    }

    /// Reports what the history has gained, a page at a time.
    async fn read(&mut self) -> anyhow::Result<()> {
        loop {
            let (job, position) = (self.job.id, self.position);
            let (page, next) = self
                .master
                .feeds
                .with_history(move |history| history.entries_of(job, position))
                .await?;
            self.position = next;
            let mut outcomes = Vec::new();
            for entry in page.entries {
                match entry.fact {
                    Fact::Published(_) => {}
                    Fact::Sent(minions) => {
                        minions.iter().for_each(|minion| self.account.sent(minion))
                    }
                    Fact::Completed(completions) => outcomes.extend(
                        completions.into_iter().filter_map(|(minion, completion)| {
                            self.account
                                .completed(&minion, completion)
                                .map(|outcome| (minion, outcome))
                        }),
                    ),
                }
            }
            self.operator
                .tell_in_pages(outcomes, Response::Outcomes)
                .await?;
            if !page.is_full {
                return Ok(());
            }
        }
    }

    async fn review(&mut self, sighting: &Sighting) -> anyhow::Result<()> {
        self.read().await?;
        let outcomes = {
            let (ledger, index) = (self.master.keys.read(), self.job.ledger_index);
            // A ledger that is behind the job may not have the accept yet.
            self.account.review(sighting, |minion| {
                ledger.index() >= index && !ledger.accepted_as_of(minion, index)
            })
        };
        self.operator
            .tell_in_pages(outcomes, Response::Outcomes)
            .await
    }
}
