//! Answers questions about the job history. Each first fetches all that a majority holds.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use brine_access::Power;
use brine_jobflow::feeds::{FactReader, Scope};
use brine_jobflow::jobs::{Publisher, SURVEY_LIMIT, heading};
use brine_jobflow::records::{Journal, Replayed};
use brine_jobs::Plan;
use brine_jobs::rollout::Rollout;
use brine_jobs::{Fact, Job};
use brine_protocol::operator::{ActiveJob, JobSummary, Response};
use brine_protocol::roster::Listing;
use brine_protocol::{FleetPath, Jid, Outcome};
use brine_protocol::{Map, Timestamp, Value};
use futures_util::future::join_all;
use serde_json::json;

use super::Operator;
use crate::automation::orchestration_progress;
use crate::serve::Master;

/// With the largest arguments, a page of this many jobs still fits a message.
const JOBS_PER_PAGE: usize = 12;

const MAX_COUNTED: usize = 100_000;

fn summary(job: &Job) -> JobSummary {
    JobSummary {
        jid: job.jid,
        call: job.call.for_listing().into(),
        target: job.target.clone(),
        who: job.user(),
        minions: Vec::new(),
        metadata: job.metadata.clone(),
        progress: None,
    }
}

/// The job with this jid, or the waves of a batch run above. For another's, the operator needs `power`.
pub(super) async fn find(
    master: &Master,
    operator: &Operator,
    jid: Jid,
    allow_stale: bool,
    power: Power,
) -> anyhow::Result<Vec<(Arc<Job>, Timestamp)>> {
    let find = || {
        master
            .feeds
            .with_history(move |history| history.jobs_labelled(jid))
    };
    // Other jobs' large returns are fetched only if the job may be among them.
    let scope = find()
        .await?
        .first()
        .map_or(Scope::All, |(job, _)| Scope::Job(job.id));
    master
        .jobs
        .require_majority(scope, SURVEY_LIMIT, allow_stale)
        .await?;
    let mut found = find().await?;
    if let Some((first, _)) = found.first().cloned() {
        let is_alike =
            |job: &Job| first.slack.is_some() && job.who == first.who && job.call == first.call;
        found.retain(|(job, _)| job.id == first.id || is_alike(job));
    }
    if found
        .first()
        .is_none_or(|(job, _)| job.who != operator.principal.name())
    {
        operator.principal.require(power)?;
    }
    Ok(found)
}

/// With `follows`, until the job has ended.
pub(super) async fn look_up(
    master: &Master,
    operator: &Operator,
    jid: Jid,
    allow_stale: bool,
    follows: bool,
) -> anyhow::Result<()> {
    let found = find(master, operator, jid, allow_stale, Power::LookUpJobs).await?;
    let Some((first, _)) = found.first() else {
        return operator.tell(Response::NoMatch).await;
    };
    let mut whole = Job::clone(first);
    for (wave, _) in &found[1..] {
        whole
            .matched
            .targets
            .extend_from_slice(&wave.matched.targets);
    }
    let minions = whole
        .matched
        .targets
        .iter()
        .map(|target| target.path.clone())
        .collect();
    let progress = progress(master, first).await?;
    operator
        .tell(Response::Jobs(vec![JobSummary {
            minions,
            progress,
            ..summary(first)
        }]))
        .await?;
    operator.tell(heading(&whole)).await?;
    for (job, published_at) in &found {
        master
            .jobs
            .report(job, *published_at, follows, &operator.responder)
            .await?;
    }
    Ok(())
}

/// `None` unless the job is a record.
pub(super) async fn progress(master: &Master, job: &Job) -> anyhow::Result<Option<Value>> {
    let (control, mut progress) = match job.plan.as_deref() {
        None => return Ok(None),
        Some(Plan::Orchestration { .. }) => orchestration_progress(&master.jobs, job).await?,
        Some(Plan::Batch) => (
            Journal::<()>::replay(&master.jobs, job.id).await?.control,
            json!({}),
        ),
        Some(Plan::Rollout(plan)) => {
            let Replayed { control, decisions } = Journal::replay(&master.jobs, job.id).await?;
            let mut rollout = Rollout::new(plan, &job.matched.targets, job.is_read_only());
            decisions
                .iter()
                .for_each(|decision| rollout.apply(decision, job.jid.time()));
            let at_work = Value::from_iter(
                rollout
                    .at_work()
                    .map(|(minion, stage)| (minion.as_str(), stage.name())),
            );
            let Rollout {
                passed,
                absent,
                failed,
                halt,
                rebooted,
                ..
            } = &rollout;
            (
                control,
                json!({"passed": passed, "absent": absent, "waiting": rollout.waiting(), "failed": failed, "at_work": at_work, "halted": halt, "rebooted": rebooted}),
            )
        }
    };
    progress["state"] = match &control {
        _ if control.cancelled_by.is_some()
            || (!control.has_ended && master.feeds.is_cancelled(job)) =>
        {
            "cancelled"
        }
        _ if progress["halted"].is_string() => "halted",
        _ if control.has_ended => "finished",
        _ if control.is_paused() => "paused",
        _ => "running",
    }
    .into();
    (progress["ended"], progress["cancelled_by"]) =
        (control.has_ended.into(), control.cancelled_by.into());
    Ok(Some(progress))
}

/// For each job, how many targets have succeeded, have failed, and have not returned.
pub(super) async fn outcomes(master: &Master, jids: Vec<Jid>) -> anyhow::Result<Value> {
    anyhow::ensure!(
        jids.len() <= MAX_COUNTED,
        "the outcomes of at most {MAX_COUNTED} jobs are counted at once"
    );
    let mut all = Map::new();
    for jid in jids {
        let (mut targets, mut passed, mut failed) = (0, 0, 0);
        for (job, _) in master
            .feeds
            .with_history(move |history| history.jobs_labelled(jid))
            .await?
        {
            let mut returned = returned(master, &job).await?;
            let gates = match job.plan.as_deref() {
                Some(Plan::Rollout(_)) => progress(master, &job).await?.unwrap_or_default(),
                _ => Value::Null,
            };
            returned.extend(
                brine_client::work::rebooted(&gates)
                    .into_iter()
                    .map(|minion| (minion, 0)),
            );
            let good = returned
                .iter()
                .filter(|(minion, retcode)| {
                    **retcode == 0 && gates["failed"].get(minion.as_str()).is_none()
                })
                .count();
            (targets, passed, failed) = (
                targets + job.matched.targets.len(),
                passed + good,
                failed + returned.len() - good,
            );
        }
        all.insert(jid.to_string(), json!({"succeeded": passed, "failed": failed, "missing": targets.saturating_sub(passed + failed)}));
    }
    Ok(all.into())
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
    let open = master
        .feeds
        .with_history(|history| history.open_records())
        .await?;
    let mut running = BTreeMap::from_iter(open.into_iter().map(|(id, _)| (id, BTreeSet::new())));
    let mut jobs = Vec::new();
    for id in ids {
        jobs.extend(master.feeds.job(id).await?);
    }
    // A master that hangs costs one timeout for each group, and not one for each job.
    for group in jobs.chunks(64) {
        let surveys = join_all(
            group
                .iter()
                .map(|(job, published_at)| master.jobs.survey(job, *published_at)),
        )
        .await;
        for ((job, _), survey) in group.iter().zip(surveys) {
            let record = job.lineage.within.last().filter(|_| job.lineage.is_wave);
            let at_work = survey?
                .running
                .into_iter()
                .filter(|minion| job.since(minion).is_some());
            running
                .entry(*record.unwrap_or(&job.id))
                .or_default()
                .extend(at_work);
        }
    }
    let mut active = Vec::new();
    for (id, at_work) in running {
        let Some((job, _)) = master.feeds.job(id).await? else {
            continue;
        };
        let (returned, progress) = (returned(master, &job).await?, progress(master, &job).await?);
        let at_work = at_work
            .into_iter()
            .filter(|minion| !returned.contains_key(minion));
        let running = Vec::from_iter(at_work.map(|minion| (minion.clone(), pid(master, &minion))));
        if !running.is_empty()
            || progress
                .as_ref()
                .is_some_and(|progress| progress["ended"] == false)
        {
            let (summary, shared_ids) = (
                JobSummary {
                    progress,
                    ..summary(&job)
                },
                job.matched.shared_ids.clone(),
            );
            active.push(ActiveJob {
                summary,
                shared_ids,
                running,
                returned: returned.into_keys().collect(),
            });
        }
    }
    active.sort_by_key(|job| job.summary.jid);
    for job in active {
        operator.tell(Response::Active(job.into())).await?;
    }
    Ok(())
}

/// The retcode of each minion that has returned, to the job or to one of its waves.
async fn returned(master: &Master, job: &Job) -> anyhow::Result<BTreeMap<FleetPath, i32>> {
    let (id, mut retcodes) = (job.id, BTreeMap::new());
    let steps = master.jobs.steps_of(id).await?;
    let waves = steps
        .iter()
        .filter(|step| step.lineage.is_wave)
        .map(|wave| wave.id);
    for id in Vec::from_iter(waves.chain([id])) {
        let mut reader = FactReader::new(id);
        while let Some(facts) = reader.next_page(&master.feeds).await? {
            for fact in facts {
                let Fact::Heard(heard) = fact else { continue };
                retcodes.extend(
                    heard
                        .into_iter()
                        .filter_map(|(minion, outcome)| match outcome {
                            Outcome::Returned(returned) => Some((minion, returned.retcode)),
                            _ => None,
                        }),
                );
            }
        }
    }
    Ok(retcodes)
}

fn pid(master: &Master, minion: &FleetPath) -> Option<u64> {
    let since = master.cluster.read().accepted_since(minion.holder())?;
    match master.feeds.roster().read().get(minion.as_str(), since)? {
        Listing::Minion { grains, .. } => grains.as_ref()?.decode().get("pid")?.as_u64(),
        Listing::Branch(_) => None,
    }
}
