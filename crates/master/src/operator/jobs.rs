//! Answers questions about the job history. Each first fetches all that a majority holds.

use std::sync::Arc;

use brine_access::Power;
use brine_jobs::{Fact, Job};
use brine_protocol::operator::{ActiveJob, JobSummary, Response};
use brine_protocol::roster::Listing;
use brine_protocol::{FleetPath, Jid, JobId, Outcome};
use futures_util::future::join_all;

use super::watch::{self, SURVEY_LIMIT};
use super::{NO_QUORUM, Operator};
use crate::master::Master;
use crate::peers::{Request, Response as Answer};

/// With the largest arguments, a page of this many jobs still fits a message.
const JOBS_PER_PAGE: usize = 12;

async fn require_majority(master: &Arc<Master>, allow_stale: bool) -> anyhow::Result<()> {
    anyhow::ensure!(
        master.catch_up(SURVEY_LIMIT).await? || allow_stale,
        "{NO_QUORUM}"
    );
    Ok(())
}

fn summary(job: &Job) -> JobSummary {
    JobSummary {
        jid: job.jid,
        call: job.call.clone(),
        target: job.target.clone(),
        who: job.who.clone(),
        minions: Vec::new(),
    }
}

pub(super) async fn look_up(
    master: &Arc<Master>,
    operator: &Operator,
    jid: Jid,
    allow_stale: bool,
) -> anyhow::Result<()> {
    require_majority(master, allow_stale).await?;
    let found = master
        .feeds
        .with_history(move |history| history.job_labelled(jid))
        .await?;
    if found
        .as_ref()
        .is_none_or(|(job, _)| job.who != operator.name)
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
        .map(|brine_protocol::TargetRef { path: minion, .. }| minion.clone())
        .collect();
    operator
        .tell(Response::Jobs(vec![JobSummary {
            minions,
            ..summary(&job)
        }]))
        .await?;
    operator.tell(watch::heading(&job)).await?;
    watch::as_it_stands(master, operator, &job, published_at).await
}

pub(super) async fn list(
    master: &Arc<Master>,
    operator: &Operator,
    allow_stale: bool,
) -> anyhow::Result<()> {
    require_majority(master, allow_stale).await?;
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
    master: &Arc<Master>,
    operator: &Operator,
    allow_stale: bool,
) -> anyhow::Result<()> {
    require_majority(master, allow_stale).await?;
    let (mut ids, others) = (master.open_jobs().await, master.others());
    for answer in join_all(
        others
            .iter()
            .map(|member| master.peers.ask(member, Request::OpenJobs, SURVEY_LIMIT)),
    )
    .await
    {
        if let Some(Answer::OpenJobs(more)) = answer {
            ids.extend(more);
        }
    }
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
                .map(|(job, published_at)| watch::survey(master, job, *published_at)),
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

/// In order.
async fn returned(master: &Master, job: JobId) -> anyhow::Result<Vec<FleetPath>> {
    let read = master.feeds.with_history(move |history| {
        let (mut minions, mut position, mut is_full) = (std::collections::BTreeSet::new(), 0, true);
        while is_full {
            let page;
            (page, position) = history.entries_of(job, position)?;
            is_full = page.is_full;
            for fact in page.into_facts() {
                if let Fact::Heard(heard) = fact {
                    minions.extend(
                        heard
                            .into_iter()
                            .filter(|(_, outcome)| matches!(outcome, Outcome::Returned(_)))
                            .map(|(minion, _)| minion),
                    );
                }
            }
        }
        Ok(minions.into_iter().collect())
    });
    read.await
}

fn pid(master: &Master, minion: &FleetPath) -> Option<u64> {
    let since = master.keys.read().accepted_since(minion.holder())?;
    match master.roster.read().get(minion.as_str(), since)? {
        Listing::Minion { grains, .. } => grains.as_ref()?.decode().get("pid")?.as_u64(),
        Listing::Branch(_) => None,
    }
}
