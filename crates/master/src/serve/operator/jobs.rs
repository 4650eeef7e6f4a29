//! Answers questions about the job history. Each first fetches all that a majority holds.

use std::collections::BTreeSet;

use brine_access::Power;
use brine_jobflow::feeds::{FactReader, Scope};
use brine_jobflow::jobs::{Publisher, SURVEY_LIMIT, heading};
use brine_jobs::{Fact, Job};
use brine_protocol::operator::{ActiveJob, JobSummary, Response};
use brine_protocol::roster::Listing;
use brine_protocol::{FleetPath, Jid, JobId, Outcome};
use futures_util::future::join_all;

use super::Operator;
use crate::serve::Master;

/// With the largest arguments, a page of this many jobs still fits a message.
const JOBS_PER_PAGE: usize = 12;

fn summary(job: &Job) -> JobSummary {
    JobSummary {
        jid: job.jid,
        call: job.call.for_listing().into(),
        target: job.target.clone(),
        who: job.user(),
        minions: Vec::new(),
    }
}

pub(super) async fn look_up(
    master: &Master,
    operator: &Operator,
    jid: Jid,
    allow_stale: bool,
) -> anyhow::Result<()> {
    let find = || {
        master
            .feeds
            .with_history(move |history| history.job_labelled(jid))
    };
    // Other jobs' large returns are fetched only if the job may be among them.
    let scope = find()
        .await?
        .map_or(Scope::All, |(job, _)| Scope::Job(job.id));
    master
        .jobs
        .require_majority(scope, SURVEY_LIMIT, allow_stale)
        .await?;
    let found = find().await?;
    if found
        .as_ref()
        .is_none_or(|(job, _)| job.who != operator.principal.name())
    {
        operator.principal.require(Power::LookUpJobs)?;
    }
    let Some((job, published_at)) = found else {
        return operator.tell(Response::NoMatch).await;
    };
    let minions = job
        .matched
        .targets
        .iter()
        .map(|target| target.path.clone())
        .collect();
    operator
        .tell(Response::Jobs(vec![JobSummary {
            minions,
            ..summary(&job)
        }]))
        .await?;
    operator.tell(heading(&job)).await?;
    Ok(master
        .jobs
        .report_as_it_stands(&job, published_at, &operator.responder)
        .await?)
}

pub(super) async fn list(
    master: &Master,
    operator: &Operator,
    allow_stale: bool,
) -> anyhow::Result<()> {
    master
        .jobs
        .require_majority(Scope::All, SURVEY_LIMIT, allow_stale)
        .await?;
    for ids in master
        .feeds
        .with_history(|history| history.all_jobs())
        .await?
        .chunks(JOBS_PER_PAGE)
    {
        let ids = ids.to_vec();
        let page = master.feeds.with_history(move |history| {
            let jobs = ids.into_iter().filter_map(|id| history.job(id).transpose());
            jobs.map(|job| Ok(summary(&job?.0))).collect()
        });
        operator.tell(Response::Jobs(page.await?)).await?;
    }
    Ok(())
}

pub(super) async fn active(
    master: &Master,
    operator: &Operator,
    allow_stale: bool,
) -> anyhow::Result<()> {
    master
        .jobs
        .require_majority(Scope::Roster, SURVEY_LIMIT, allow_stale)
        .await?;
    let mut ids = master.jobs.open_jobs().await;
    ids.extend(master.cluster.open_jobs_elsewhere().await);
    let mut jobs = Vec::new();
    for id in ids {
        jobs.extend(master.feeds.job(id).await?);
    }
    jobs.sort_by_key(|(job, _)| job.jid);
    // A master that hangs costs one timeout for each group, and not one for each job.
    for group in jobs.chunks(64) {
        let surveys = join_all(
            group
                .iter()
                .map(|(job, published_at)| master.jobs.survey(job, *published_at)),
        )
        .await;
        for ((job, _), survey) in group.iter().zip(surveys) {
            let returned = returned(master, job.id).await?;
            let at_work = |minion: &FleetPath| {
                job.since(minion).is_some() && returned.binary_search(minion).is_err()
            };
            let mut running: Vec<_> = survey?
                .running
                .into_iter()
                .filter(at_work)
                .map(|minion| (minion.clone(), pid(master, &minion)))
                .collect();
            running.sort();
            if !running.is_empty() {
                let shared_ids = job.matched.shared_ids.clone();
                operator
                    .tell(Response::Active(ActiveJob {
                        summary: summary(job),
                        shared_ids,
                        running,
                        returned,
                    }))
                    .await?;
            }
        }
    }
    Ok(())
}

/// The minions that have returned, in order.
async fn returned(master: &Master, job: JobId) -> anyhow::Result<Vec<FleetPath>> {
    let mut minions = BTreeSet::new();
    let mut reader = FactReader::new(job);
    while let Some(facts) = reader.next_page(&master.feeds).await? {
        for fact in facts {
            let Fact::Heard(heard) = fact else { continue };
            let returns = heard
                .into_iter()
                .filter(|(_, outcome)| matches!(outcome, Outcome::Returned(_)));
            minions.extend(returns.map(|(minion, _)| minion));
        }
    }
    Ok(minions.into_iter().collect())
}

fn pid(master: &Master, minion: &FleetPath) -> Option<u64> {
    let since = master.cluster.read().accepted_since(minion.holder())?;
    match master.feeds.roster().read().get(minion.as_str(), since)? {
        Listing::Minion { grains, .. } => grains.as_ref()?.decode().get("pid")?.as_u64(),
        Listing::Branch(_) => None,
    }
}
