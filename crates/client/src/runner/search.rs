//! Searches the job history.

use std::collections::HashSet;

use brine_protocol::operator::{JobSummary, Request, Response};
use brine_protocol::work::WorkRequest;
use brine_protocol::{Map, Target, TargetKind, Value};

use super::Runner;
use super::jobs::{describe, printed};
use crate::arguments::{bind, text};
use crate::{Error, ErrorKind};

/// To count a job's outcomes reads all its returns, so by default that is done for the last so many.
const COUNTED: u64 = 200;

pub(super) fn globs(given: Option<&Value>) -> Vec<String> {
    match given {
        None => vec!["*".to_owned()],
        Some(Value::Array(items)) => items.iter().map(text).collect(),
        Some(other) => text(other)
            .split(',')
            .map(|glob| glob.trim().to_owned())
            .collect(),
    }
}

/// Globs with commas between them, or none to match anything.
fn search(given: Option<&Value>) -> Result<impl Fn(&str) -> bool + use<>, Error> {
    let texts = globs(given);
    let patterns = texts.iter().map(|glob| {
        glob::Pattern::new(glob)
            .map_err(|error| Error::Invalid(format!("{glob:?} is no valid glob: {}", error.msg)))
    });
    let patterns = patterns.collect::<Result<Vec<_>, _>>()?;
    Ok(move |text: &str| patterns.iter().any(|pattern| pattern.matches(text)))
}

pub(super) fn moment(value: &Value) -> Result<jiff::Timestamp, Error> {
    crate::moment::parse(&text(value)).map_err(Error::Invalid)
}

pub(super) async fn list_jobs(runner: &Runner<'_>) -> Result<Value, Error> {
    let names = [
        "search_function",
        "search_target",
        "start_time",
        "end_time",
        "search_metadata",
        "search_user",
        "search_minion",
        "outcomes",
    ];
    let [criteria @ .., counted] = bind(runner.call, names)?;
    let counted = counted.map_or(Some(COUNTED), |count| {
        count
            .as_u64()
            .or(count.as_bool().map(|all| u64::from(all) * u64::MAX))
    });
    let counted = counted
        .ok_or_else(|| Error::Invalid("outcomes is a number of jobs, True or False".into()))?;
    let jobs = matching(runner, criteria).await?;
    let latest = Vec::from_iter(jobs.iter().rev().take(counted as usize).map(|job| job.jid));
    let outcomes = match runner.master.document(WorkRequest::Outcomes(latest)).await {
        // A master of release 0.1.0 does not count them.
        Err(error) if error.kind() == ErrorKind::NeedsUpgrade => Value::Null,
        outcomes => outcomes?,
    };
    let row = |job: &JobSummary| {
        let (jid, mut row) = (job.jid.to_string(), describe(job));
        row.extend(
            outcomes
                .get(&jid)
                .map(|counts| ("Outcomes".to_owned(), counts.clone())),
        );
        (jid, row)
    };
    Ok(jobs.iter().map(row).collect())
}

/// `False` if no job matches, as in Salt.
pub(super) async fn last_run(runner: &Runner<'_>) -> Result<Value, Error> {
    let [metadata, function, target, user, minion] = bind(
        runner.call,
        ["metadata", "function", "target", "user", "minion"],
    )?;
    match matching(
        runner,
        [function, target, None, None, metadata, user, minion],
    )
    .await?
    .pop()
    {
        Some(job) => printed(runner, Some(&job.jid.to_string().into())).await,
        None => Ok(false.into()),
    }
}

/// Oldest first.
async fn matching(
    runner: &Runner<'_>,
    [function, target, start, end, metadata, user, minion]: [Option<&Value>; 7],
) -> Result<Vec<JobSummary>, Error> {
    let has_user = search(user)?;
    let metadata = metadata
        .map(|given| {
            given
                .as_object()
                .ok_or_else(|| Error::Invalid("metadata is a mapping".into()))
        })
        .transpose()?;
    // As in Salt, one pair in common is enough.
    let has_metadata = |job: &JobSummary, wanted: &Map<String, Value>| {
        wanted
            .iter()
            .any(|(name, value)| job.metadata.as_ref().and_then(|all| all.get(name)) == Some(value))
    };
    let has_function = search(function)?;
    let has_target = search(target)?;
    let period = start.map_or(Ok(jiff::Timestamp::MIN), moment)?
        ..=end.map_or(Ok(jiff::Timestamp::MAX), moment)?;
    let is_wanted = |job: &JobSummary| {
        let is_listed = job.target.kind == TargetKind::List
            && Target::entries(&job.target.expression).any(|entry| {
                // Batch runs and copies name each minion by its whole path.
                let id = entry.rsplit('/').next().unwrap_or(entry);
                [entry, entry.trim_start_matches('/'), id]
                    .into_iter()
                    .any(&has_target)
            });
        has_function(&job.call.function)
            && has_user(&job.who)
            && metadata.is_none_or(|wanted| has_metadata(job, wanted))
            && (is_listed || has_target(&job.target.expression))
            && period.contains(&job.jid.time().to_jiff())
    };

    let mut responses = runner
        .master
        .ask(&Request::ListJobs {
            allow_stale: runner.allow_stale,
        })
        .await?;
    let mut jobs = Vec::new();
    while let Some(response) = responses.next().await? {
        let Response::Jobs(page) = response else {
            return Err(Error::Unexpected);
        };
        jobs.extend(page.into_iter().filter(is_wanted));
    }
    if minion.is_some() {
        let jids = runner
            .master
            .document(WorkRequest::JobsOf(globs(minion)))
            .await?;
        let jids = HashSet::<_>::from_iter(jids.as_array().into_iter().flatten().map(text));
        jobs.retain(|job| jids.contains(&job.jid.to_string()));
    }
    Ok(jobs)
}
