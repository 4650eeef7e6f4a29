//! Reports a job's outcomes from the job history, as they come or as they stand.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use brine_jobs::{Account, Fact, Job, Survey, Timeouts};
use brine_protocol::branch::Relayed;
use brine_protocol::operator::Response;
use brine_protocol::session::patience;
use brine_protocol::{CHUNK_BYTES, FleetPath, JobId, Leveled, Outcome, Timestamp};
use futures_util::future::{join, join_all};

use super::responder::PAGE;
use super::{JobError, Jobs, Responder, Work};
use crate::FeedError;
use crate::feeds::{FactReader, Scope};

/// How often the masters are asked who is still at work.
const SURVEY_EVERY: Duration = Duration::from_secs(1);

const FIRST_SURVEY: Duration = Duration::from_millis(100);

/// How long a master has to answer a survey.
pub const SURVEY_LIMIT: Duration = Duration::from_secs(3);

/// A minion that was running the job may be out of sight this long, or for the timeout.
const GRACE: Duration = Duration::from_secs(5);

/// The response that comes before a job's outcomes.
pub fn heading(job: &Job) -> Response {
    Response::Job {
        jid: job.jid,
        targets: job.matched.targets.len() + job.matched.unknown.len(),
        shared_ids: job.matched.shared_ids.clone(),
    }
}

/// The outcomes of what its target named in vain.
pub(super) fn unknown(job: &Job) -> Vec<(FleetPath, Outcome)> {
    let unknown = job.matched.unknown.iter().map(|id| {
        let outcome = if id.is_branch() {
            Outcome::Unheard
        } else {
            Outcome::Unknown
        };
        (id.clone(), outcome)
    });
    unknown.collect()
}

/// How long after its publication here the job may still start, in any tier.
fn last_start(job: &Job) -> Duration {
    job.ttl.saturating_add(job.slack.unwrap_or_default())
}

impl Jobs {
    /// Reports until every target is accounted for, or `only` those that the tier above asks for.
    pub async fn follow(
        &self,
        job: &Job,
        published_at: Timestamp,
        timeout: Duration,
        only: Option<&Relayed>,
        responder: &Responder,
    ) -> Result<(), JobError> {
        let tasks = &self.feeds.tasks;
        let mut news = self.feeds.watch_job(job.id);
        let timeouts = Timeouts {
            deadline: last_start(job),
            timeout,
            grace: timeout.max(GRACE),
            failover: (!job.is_read_only()).then(|| self.minions_patience() + GRACE),
        };
        let mut report = Report::start(self, responder, job, timeouts, only).await?;
        // Surveys run beside the reading, so that a master which hangs holds back no return.
        let next_survey = || {
            let age = tasks.age(published_at);
            let milestones = [timeout, timeouts.deadline]
                .into_iter()
                .filter_map(|at| at.checked_sub(age));
            // The tier above learns only from these surveys that a job is running.
            let every = if only.is_some() && !job.is_read_only() {
                age.clamp(FIRST_SURVEY, SURVEY_EVERY)
            } else {
                SURVEY_EVERY
            };
            let pause = tasks.sleep(milestones.fold(every, Duration::min));
            Box::pin(async move {
                pause.await;
                self.survey(job, published_at).await
            })
        };
        let mut surveying = next_survey();
        report.read().await?;
        while !report.account.is_settled() {
            tokio::select! {
                biased;
                survey = &mut surveying => {
                    report.review(&survey?).await?;
                    surveying = next_survey();
                }
                () = news.woken() => report.read().await?,
            }
        }
        Ok(())
    }

    /// Reports what is known now.
    pub async fn report_as_it_stands(
        &self,
        job: &Job,
        published_at: Timestamp,
        responder: &Responder,
    ) -> Result<(), JobError> {
        let timeouts = Timeouts {
            deadline: last_start(job),
            timeout: Duration::ZERO,
            grace: Duration::ZERO,
            failover: None,
        };
        let mut report = Report::start(self, responder, job, timeouts, None).await?;
        report.read().await?;
        if !report.account.is_settled() {
            report
                .review(&self.survey(job, published_at).await?)
                .await?;
        }
        Ok(())
    }

    /// Asks every master who is at work, and only then for its history. A minion that completes
    /// meanwhile thus shows in one of the two answers.
    pub async fn survey(&self, job: &Job, published_at: Timestamp) -> Result<Survey, FeedError> {
        let feeds = &self.feeds;
        let mut at = feeds.tasks.age(published_at);
        let view = feeds.cluster.view();
        let others = feeds.cluster.others();
        let ask = others.iter().map(|member| async move {
            let Some(work) = feeds.peers.work_on(member, job.id, SURVEY_LIMIT).await else {
                return Ok::<_, FeedError>((None, Work::default()));
            };
            let is_copied = feeds
                .pull_all_from(member, Scope::Job(job.id), SURVEY_LIMIT)
                .await?;
            Ok((is_copied.then_some(member.id), work))
        });
        let (mut work, elsewhere) = join(self.work_on(job.id), join_all(ask)).await;
        let mut heard = vec![feeds.cluster.id()];
        for answer in elsewhere {
            let (member, more) = answer?;
            heard.extend(member);
            work.running.extend(more.running);
            work.followed.extend(more.followed);
            work.may_start |= more.may_start;
        }
        // Masters differ on a job's age, as after a slow pull or a reboot. No minion may be reported
        // as offline while one of them could still send it the job.
        if work.may_start {
            at = at.min(last_start(job).saturating_sub(Duration::from_micros(1)));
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

    /// How long a minion of this cluster stays with a master that has gone silent.
    fn minions_patience(&self) -> Duration {
        let interval = self.settings.heartbeat;
        let minions = self.feeds.cluster.ledger().read().count_accepted();
        patience(interval, brine_delivery::master::rest(interval, minions))
    }
}

struct Report<'a> {
    jobs: &'a Jobs,
    responder: &'a Responder,
    job: &'a Job,
    account: Account,
    facts: FactReader,
    /// How many leading chunks of each return the tier above has already.
    held_chunks: Option<&'a BTreeMap<FleetPath, u32>>,
}

impl<'a> Report<'a> {
    async fn start(
        jobs: &'a Jobs,
        responder: &'a Responder,
        job: &'a Job,
        timeouts: Timeouts,
        only: Option<&'a Relayed>,
    ) -> Result<Self, JobError> {
        let targets = only
            .map_or(&job.matched.targets, |only| &only.targets)
            .iter();
        let report = Self {
            jobs,
            responder,
            job,
            account: Account::new(targets.map(|target| &target.path), timeouts),
            facts: FactReader::new(job.id),
            held_chunks: only.map(|only| &only.held_chunks),
        };
        report.tell(unknown(job)).await?;
        Ok(report)
    }

    /// Reports what the history has gained, a page at a time.
    async fn read(&mut self) -> Result<(), JobError> {
        while let Some(facts) = self.facts.next_page(&self.jobs.feeds).await? {
            let mut outcomes = Vec::new();
            for fact in facts {
                match fact {
                    Fact::Sent(recipients) => {
                        recipients.iter().for_each(|to| self.account.sent(to))
                    }
                    Fact::Outdated(outdated) => {
                        let needs = self.job.needs.max(self.job.target.level());
                        for (who, has) in outdated {
                            self.account.outdated(&who, has, needs);
                        }
                    }
                    Fact::Heard(heard) => {
                        for (minion, outcome) in heard {
                            let news = self.account.heard(&minion, outcome);
                            outcomes.extend(news.map(|outcome| (minion, outcome)));
                        }
                    }
                    _ => {}
                }
            }
            self.tell(outcomes).await?;
        }
        Ok(())
    }

    async fn review(&mut self, survey: &Survey) -> Result<(), JobError> {
        self.read().await?;
        let outcomes = {
            let ledger = self.jobs.feeds.cluster.ledger().read();
            let job = self.job;
            let is_revoked = |minion: &FleetPath| match minion.is_local() {
                // After a retry, the tier above may ask for a minion that the job here does not name.
                true => (job.since(minion))
                    .is_some_and(|since| ledger.accepted_since(minion.as_str()) != Some(since)),
                false => !ledger.accepted_as_of(minion.holder(), job.ledger_index),
            };
            // A ledger that is behind the job may not have the accept yet.
            self.account.review(survey, |minion| {
                ledger.index() >= job.ledger_index && is_revoked(minion)
            })
        };
        self.tell(outcomes).await
    }

    async fn tell(&self, outcomes: Vec<(FleetPath, Outcome)>) -> Result<(), JobError> {
        self.jobs
            .tell_outcomes(self.job.id, outcomes, self.held_chunks, self.responder)
            .await
    }
}

impl Jobs {
    /// Messages stay small, so that a slow link to the tier above is never silent for long.
    pub(super) async fn tell_outcomes(
        &self,
        job: JobId,
        outcomes: Vec<(FleetPath, Outcome)>,
        held_chunks: Option<&BTreeMap<FleetPath, u32>>,
        responder: &Responder,
    ) -> Result<(), JobError> {
        let _turn = responder.turn().await;
        let mut page = Vec::new();
        let mut bytes = 0;
        for (minion, outcome) in outcomes {
            let chunks = match &outcome {
                Outcome::Returned(returned) => returned.chunks(),
                _ => 0,
            };
            let held = held_chunks.and_then(|held| held.get(&minion)).copied();
            self.tell_chunks(job, &minion, held.unwrap_or(0)..chunks, responder)
                .await?;
            bytes += outcome.size();
            page.push((minion, outcome));
            if chunks > 0 || bytes >= CHUNK_BYTES || page.len() == PAGE {
                responder
                    .tell(Response::Outcomes(std::mem::take(&mut page)))
                    .await?;
                bytes = 0;
            }
        }
        Ok(responder.tell_in_pages(page, Response::Outcomes).await?)
    }

    /// Stops at a chunk that no majority has. The return then reads as incomplete.
    async fn tell_chunks(
        &self,
        job: JobId,
        minion: &FleetPath,
        indexes: Range<u32>,
        responder: &Responder,
    ) -> Result<(), JobError> {
        let feeds = &self.feeds;
        for index in indexes {
            let read = || {
                let minion = minion.clone();
                feeds.with_history(move |history| history.chunk(job, &minion, index))
            };
            let mut chunk = read().await?;
            // A minion that changed masters has its chunks and its return in different feeds.
            if chunk.is_none() && feeds.catch_up(Scope::Job(job), SURVEY_LIMIT).await? {
                chunk = read().await?;
            }
            let Some(chunk) = chunk else { break };
            responder
                .tell(Response::Chunk(minion.clone(), chunk))
                .await?;
        }
        Ok(())
    }
}
