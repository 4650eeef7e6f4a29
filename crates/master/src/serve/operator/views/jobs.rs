//! A page of the latest jobs.

use brine_access::Power;
use brine_jobflow::feeds::Scope;
use brine_jobflow::jobs::{Publisher, SURVEY_LIMIT};
use brine_jobs::{Job, Plan};
use brine_protocol::Value;
use brine_protocol::view::{JobQuery, MAX_ROWS};
use serde_json::json;

use crate::serve::Master;
use crate::serve::operator::{Operator, jobs};

/// One page reads jobs until they have so many targets together. A job counts for some more than it has.
const TARGETS_READ: usize = 1_000_000;
const TARGETS_FOR_A_JOB: usize = 200;

/// A row has no more of the arguments, or of the target.
const MAX_CHARS: usize = 200;

pub(super) async fn page(
    master: &Master,
    operator: &Operator,
    query: JobQuery,
) -> anyhow::Result<Value> {
    master
        .jobs
        .require_majority(Scope::All, SURVEY_LIMIT, false)
        .await?;
    let owner =
        (!operator.principal.rights.has(Power::ListJobs)).then(|| operator.principal.name());
    let search = master.feeds.with_history(move |history| {
        let (mut found, mut read, mut last) = (Vec::new(), 0, None);
        let is_shown = |job: &Job| {
            owner.as_ref().is_none_or(|owner| *owner == job.who) && is_wanted(job, &query)
        };
        for id in history.jobs_before(query.before)? {
            let Some((job, _)) = history.job(id)? else {
                continue;
            };
            // Jobs that share a jid stay on one page.
            if last != Some(job.jid)
                && (found.len() >= query.rows.min(MAX_ROWS) || read > TARGETS_READ)
            {
                // What is still under way stays in sight, however much has come after it.
                if query.only_records && query.before.is_none() {
                    for (id, _) in history.open_records()? {
                        found.extend(
                            history
                                .job(id)?
                                .map(|(job, _)| job)
                                .filter(|job| Some(job.jid) < last && is_shown(job)),
                        );
                    }
                }
                return Ok((found, last));
            }
            (read, last) = (
                read + TARGETS_FOR_A_JOB + job.matched.targets.len(),
                Some(job.jid),
            );
            if is_shown(&job) {
                found.push(job);
            }
        }
        Ok((found, None))
    });
    let ((mut found, next), mut rows) = (search.await?, Vec::new());
    found.dedup_by_key(|job| job.jid);
    for job in found {
        let progress = jobs::progress(master, &job).await?;
        let cut = |text: &str| String::from_iter(text.chars().take(MAX_CHARS));
        let arguments = job.call.for_listing().to_list();
        rows.push(json!({
            "jid": job.jid.to_string(),
            "at": job.jid.time().to_string(),
            "function": cut(&job.call.function),
            "arguments": cut(&brine_client::arguments::to_line(&arguments)),
            "target": cut(&job.target.expression),
            "targets": job.matched.targets.len(),
            "user": job.user(),
            "kind": kind(&job),
            "progress": progress.as_ref().map(brine_client::work::count_progress),
        }));
    }
    Ok(json!({"rows": rows, "next": next.map(|jid| jid.to_string())}))
}

fn kind(job: &Job) -> Option<&'static str> {
    job.plan.as_deref().map(|plan| match plan {
        Plan::Batch => "batch",
        Plan::Rollout(_) => "rollout",
        Plan::Orchestration { .. } if job.call.function == "runner.state.orchestrate" => {
            "orchestration"
        }
        Plan::Orchestration { .. } => "runner",
    })
}

fn is_wanted(job: &Job, query: &JobQuery) -> bool {
    (!query.only_records || matches!(kind(job), Some("rollout" | "orchestration")))
        && query
            .minion
            .as_ref()
            .is_none_or(|minion| job.since(minion).is_some())
        && [&job.call.function, &job.target.expression, &job.user()]
            .iter()
            .any(|text| text.contains(&query.text))
}
