//! Reports a job's outcomes from the job history, as they come or as they stand.

use std::sync::Arc;
use std::time::Duration;

use brine_jobs::{Account, Survey, Timeouts};
use brine_jobs::{Fact, Job};
use brine_protocol::operator::Response;
use brine_protocol::{CHUNK_BYTES, FleetPath, Outcome, Timestamp};
use futures_util::future::{join, join_all};
use tokio::time::sleep;

use super::{Operator, PAGE};
use crate::master::Master;
use crate::peers::{Request, Response as Answer, Work};

/// How often the masters are asked who is still at work.
const SURVEY_EVERY: Duration = Duration::from_secs(1);

const FIRST_SURVEY: Duration = Duration::from_millis(100);

/// How long a master has to answer that.
pub(super) const SURVEY_LIMIT: Duration = Duration::from_secs(3);

/// A minion that was running the job may be out of sight this long, or for the timeout.
const GRACE: Duration = Duration::from_secs(5);

pub(super) fn heading(job: &Job) -> Response {
    Response::Job {
        jid: job.jid,
        targets: job.matched.targets.len() + job.matched.unknown.len(),
        shared_ids: job.matched.shared_ids.clone(),
    }
}

fn last_start(job: &Job) -> Duration {
    job.ttl.saturating_add(job.slack.unwrap_or_default())
}

/// Reports until every target is accounted for, or `only` these.
pub(crate) async fn follow(
    master: &Arc<Master>,
    operator: &Operator,
    job: &Job,
    published_at: Timestamp,
    timeout: Duration,
    only: Option<&[brine_protocol::TargetRef]>,
) -> anyhow::Result<()> {
    let mut news = master.feeds.watch_job(job.id);
    let patience = Timeouts {
        deadline: last_start(job),
        timeout,
        grace: timeout.max(GRACE),
        failover: (!job.is_read_only()).then(|| master.minions_patience() + GRACE),
    };
    let mut report = Report::start(master, operator, job, patience, only).await?;
    // Surveys run beside the reading, so that a master which hangs holds back no return.
    let next_survey = || {
        let age = master.clock.age(published_at);
        let milestones = [timeout, patience.deadline]
            .into_iter()
            .filter_map(|at| at.checked_sub(age));
        // The tier above learns only from these surveys that a job is running.
        let every = if only.is_some() && !job.is_read_only() {
            age.clamp(FIRST_SURVEY, SURVEY_EVERY)
        } else {
            SURVEY_EVERY
        };
        let pause = milestones.fold(every, Duration::min);
        Box::pin(async move {
            sleep(pause).await;
            survey(master, job, published_at).await
        })
    };
    let mut surveying = next_survey();
    report.read().await?;
    while !report.account.is_settled() {
        tokio::select! {
            () = news.woken() => report.read().await?,
            survey = &mut surveying => {
                report.review(&survey?).await?;
                surveying = next_survey();
            }
        }
    }
    Ok(())
}

/// Reports what is known now.
pub(super) async fn as_it_stands(
    master: &Arc<Master>,
    operator: &Operator,
    job: &Job,
    published_at: Timestamp,
) -> anyhow::Result<()> {
    let patience = Timeouts {
        deadline: last_start(job),
        timeout: Duration::ZERO,
        grace: Duration::ZERO,
        failover: None,
    };
    let mut report = Report::start(master, operator, job, patience, None).await?;
    report.read().await?;
    if !report.account.is_settled() {
        report
            .review(&survey(master, job, published_at).await?)
            .await?;
    }
    Ok(())
}

/// Asks every master who is at work, and only then for its history: a minion that completes
/// meanwhile shows in one or the other.
pub(super) async fn survey(
    master: &Arc<Master>,
    job: &Job,
    published_at: Timestamp,
) -> anyhow::Result<Survey> {
    let (at, view, others) = (
        master.clock.age(published_at),
        master.view(),
        master.others(),
    );
    let ask = others.iter().map(|member| async move {
        let Some(Answer::Work(work)) = master
            .peers
            .ask(member, Request::Work(job.id), SURVEY_LIMIT)
            .await
        else {
            return anyhow::Ok((None, Work::default()));
        };
        Ok((
            master
                .drain(member, SURVEY_LIMIT)
                .await?
                .then_some(member.id),
            work,
        ))
    });
    let (mut work, elsewhere) = join(master.work_on(job.id), join_all(ask)).await;
    let mut heard = vec![master.node.id()];
    for answer in elsewhere {
        let (member, more) = answer?;
        heard.extend(member);
        work.running.extend(more.running);
        work.followed.extend(more.followed);
    }
    let heard_every_master = heard.len() > others.len();
    // A job published with --allow-stale goes out before any other master knows to whom.
    let knows_all_deliveries = if job.allow_stale {
        heard_every_master
    } else {
        view.is_majority(|id| heard.contains(&id))
    };
    Ok(Survey {
        at,
        running: work.running.into_iter().collect(),
        followed: work.followed.into_iter().collect(),
        knows_all_deliveries,
        heard_every_master,
    })
}

struct Report<'a> {
    master: &'a Arc<Master>,
    operator: &'a Operator,
    job: &'a Job,
    account: Account,
    position: u64,
}

impl<'a> Report<'a> {
    async fn start(
        master: &'a Arc<Master>,
        operator: &'a Operator,
        job: &'a Job,
        patience: Timeouts,
        only: Option<&[brine_protocol::TargetRef]>,
    ) -> anyhow::Result<Self> {
        let targets = only
            .unwrap_or(&job.matched.targets)
            .iter()
            .map(|brine_protocol::TargetRef { path: minion, .. }| minion);
        let report = Self {
            master,
            operator,
            job,
            account: Account::new(targets, patience),
            position: 0,
        };
        let unknown = job.matched.unknown.iter().map(|id| {
            (
                id.clone(),
                if id.is_branch() {
                    Outcome::Unheard
                } else {
                    Outcome::Unknown
                },
            )
        });
        report.tell(unknown.collect()).await?;
        Ok(report)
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
            let (is_full, mut outcomes) = (page.is_full, Vec::new());
            for fact in page.into_facts() {
                match fact {
                    Fact::Sent(recipients) => {
                        recipients.iter().for_each(|to| self.account.sent(to))
                    }
                    Fact::Heard(heard) => {
                        outcomes.extend(heard.into_iter().filter_map(|(minion, outcome)| {
                            self.account
                                .heard(&minion, outcome)
                                .map(|outcome| (minion, outcome))
                        }))
                    }
                    Fact::Published(_) | Fact::Chunk(..) | Fact::Settled(_) | Fact::Outdated(_) => {
                    }
                }
            }
            self.tell(outcomes).await?;
            if !is_full {
                return Ok(());
            }
        }
    }

    async fn review(&mut self, survey: &Survey) -> anyhow::Result<()> {
        self.read().await?;
        let outcomes = {
            let (ledger, job) = (self.master.keys.read(), self.job);
            let is_revoked = |minion: &FleetPath| match minion.is_local() {
                true => ledger.accepted_since(minion.as_str()) != job.since(minion),
                false => !ledger.accepted_as_of(minion.holder(), job.ledger_index),
            };
            // A ledger that is behind the job may not have the accept yet.
            self.account.review(survey, |minion| {
                ledger.index() >= job.ledger_index && is_revoked(minion)
            })
        };
        self.tell(outcomes).await
    }

    /// Messages stay small, so that a slow link to the tier above is never silent for long.
    async fn tell(&self, outcomes: Vec<(FleetPath, Outcome)>) -> anyhow::Result<()> {
        let (mut page, mut bytes) = (Vec::new(), 0);
        for (minion, outcome) in outcomes {
            let chunks = match &outcome {
                Outcome::Returned(returned) => returned.chunks(),
                _ => 0,
            };
            self.tell_chunks(&minion, chunks).await?;
            bytes += outcome.size();
            page.push((minion, outcome));
            if chunks > 0 || bytes >= CHUNK_BYTES || page.len() == PAGE {
                self.operator
                    .tell(Response::Outcomes(std::mem::take(&mut page)))
                    .await?;
                bytes = 0;
            }
        }
        self.operator.tell_in_pages(page, Response::Outcomes).await
    }

    /// Stops at a chunk that no majority has. The return then reads as incomplete.
    async fn tell_chunks(&self, minion: &FleetPath, count: u32) -> anyhow::Result<()> {
        for index in 0..count {
            let read = || {
                let (job, minion) = (self.job.id, minion.clone());
                self.master
                    .feeds
                    .with_history(move |history| history.chunk(job, &minion, index))
            };
            let mut chunk = read().await?;
            // A minion that changed masters has its chunks and its return in different feeds.
            if chunk.is_none() && self.master.catch_up(SURVEY_LIMIT).await? {
                chunk = read().await?;
            }
            let Some(chunk) = chunk else { break };
            self.operator
                .tell(Response::Chunk(minion.clone(), chunk))
                .await?;
        }
        Ok(())
    }
}
