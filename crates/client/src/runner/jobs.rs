//! The job history, in Salt's shapes.

use brine_protocol::Call;
use brine_protocol::operator::{ActiveJob, JobSummary, Request, Response};
use brine_protocol::{Jid, JidError, Map, Target, TargetKind, Value};
use serde_json::json;

use super::{Runner, RunnerOutput};
use crate::arguments::{bind, text};
use crate::job::{Heading, Labels, MinionResult, OutcomeStream};
use crate::work::describe_progress;
use crate::{Error, Notice};

/// The most minions without a return that a lookup names one by one.
const MAX_NAMED: usize = 20;

struct Found {
    summary: JobSummary,
    heading: Heading,
    /// Every target, in the order of their labels.
    results: Vec<MinionResult>,
}

pub fn read_jid(call: &Call, jid: Option<&Value>) -> Result<Jid, Error> {
    let jid = jid.ok_or_else(|| Error::Invalid(format!("{} needs a jid", call.function)))?;
    text(jid)
        .parse()
        .map_err(|error: JidError| Error::Invalid(error.to_string()))
}

async fn find(runner: &Runner<'_>, jid: Option<&Value>) -> Result<Found, Error> {
    let jid = read_jid(runner.call, jid)?;
    let (summary, heading, stream) =
        OutcomeStream::look_up(runner.master, jid, runner.allow_stale).await?;
    let mut results = stream.gather(heading.clone()).await?;
    let awaited = summary.minions.iter().map(|minion| {
        let meaning = if summary.progress.is_some() {
            "the run has yet to come to its return"
        } else {
            "it may yet get the job, until the deadline"
        };
        heading.labels.missing(minion, "pending", meaning)
    });
    results.extend(awaited);
    // The sort is stable, so "pending" stays only for a minion of which nothing else is said.
    results.sort_by(|a, b| a.label.cmp(&b.label));
    results.dedup_by(|a, b| a.label == b.label);
    Ok(Found {
        summary,
        heading,
        results,
    })
}

/// Whether the minion itself has ended the job. Scripts poll a lookup until a minion's id shows, so
/// by default it shows no others.
fn has_answered(result: &MinionResult) -> bool {
    matches!(result.retcode, Ok(_) | Err("interrupted"))
}

pub(super) async fn lookup_jid(runner: &Runner<'_>) -> Result<RunnerOutput, Error> {
    let [jid, returned, missing] = bind(runner.call, ["jid", "returned", "missing"])?;
    let [with_returned, with_missing] = [(returned, true), (missing, false)]
        .map(|(given, default)| given.and_then(Value::as_bool).unwrap_or(default));
    let Found {
        summary,
        mut results,
        ..
    } = find(runner, jid).await?;
    for sentence in summary
        .progress
        .iter()
        .flat_map(|progress| describe_progress(summary.jid, progress))
    {
        runner.master.notify(Notice::FromMaster(sentence));
    }
    if !with_missing {
        let mut silent = results.iter().filter(|result| !has_answered(result));
        for result in silent.by_ref().take(MAX_NAMED) {
            let cause = text(&result.value);
            runner.master.notify(Notice::NotReturned {
                minion: result.label.clone(),
                cause: cause.lines().next().unwrap_or_default().to_owned(),
            });
        }
        match silent.count() {
            0 => {}
            more => runner.master.notify(Notice::MoreNotReturned(more)),
        }
    }
    results.retain(|result| {
        if has_answered(result) {
            with_returned
        } else {
            with_missing
        }
    });
    let returns = results
        .into_iter()
        .map(|result| (result.label, result.value));
    Ok(RunnerOutput {
        has_failed: false,
        value: returns.collect(),
        job_function: Some(summary.call.function.clone()),
    })
}

pub(super) async fn list_job(runner: &Runner<'_>) -> Result<Value, Error> {
    let [jid] = bind(runner.call, ["jid"])?;
    let found = find(runner, jid).await?;
    let mut job = Map::from_iter([("jid".to_owned(), found.heading.jid.to_string().into())]);
    job.extend(detail(found));
    Ok(job.into())
}

pub(super) async fn print_job(runner: &Runner<'_>) -> Result<Value, Error> {
    let [jid] = bind(runner.call, ["jid"])?;
    printed(runner, jid).await
}

pub(super) async fn printed(runner: &Runner<'_>, jid: Option<&Value>) -> Result<Value, Error> {
    let found = find(runner, jid).await?;
    Ok(json!({ found.heading.jid.to_string(): detail(found) }))
}

/// Salt goes by whether the return is true to Python. A command's error message is, so Brine goes by the retcode too.
pub(super) async fn exit_success(runner: &Runner<'_>) -> Result<Value, Error> {
    let Found {
        mut results,
        summary,
        ..
    } = find(runner, bind(runner.call, ["jid"])?[0]).await?;
    let gates = summary.progress.unwrap_or_default();
    crate::work::excuse_reboots(&mut results, &gates);
    let failed = std::collections::HashSet::<_>::from_iter(
        gates["failed"]
            .as_object()
            .into_iter()
            .flat_map(|all| all.keys())
            .flat_map(|path| [path.as_str(), path.rsplit('/').next().unwrap_or(path)]),
    );
    Ok(results
        .iter()
        .map(|result| {
            (
                &result.label,
                result.succeeded()
                    && result.value != false
                    && !failed.contains(result.label.as_str()),
            )
        })
        .collect())
}

fn detail(
    Found {
        summary,
        heading,
        results,
    }: Found,
) -> Map<String, Value> {
    let mut job = describe(&summary);
    job.insert(
        "Minions".into(),
        summary
            .minions
            .iter()
            .map(|minion| heading.labels.of(minion))
            .collect(),
    );
    let (answered, silent): (Vec<_>, Vec<_>) = results.into_iter().partition(has_answered);
    let entry = |result: MinionResult| {
        let mut entry = json!({ "return": null, "retcode": result.retcode.unwrap_or(1), "success": result.succeeded() });
        entry["return"] = result.value;
        (result.label, entry)
    };
    job.insert("Result".into(), answered.into_iter().map(entry).collect());
    if !silent.is_empty() {
        job.insert(
            "Missing".into(),
            silent
                .into_iter()
                .map(|result| (result.label, result.retcode.err()))
                .collect(),
        );
    }
    job
}

pub(super) fn describe(
    JobSummary {
        jid,
        call,
        target,
        who,
        metadata,
        progress,
        ..
    }: &JobSummary,
) -> Map<String, Value> {
    let expression = match target.kind {
        TargetKind::List => Target::entries(&target.expression).collect(),
        _ => target.expression.as_str().into(),
    };
    let function = call.parts().map_or(call.function.as_str().into(), |parts| {
        parts.into_iter().map(|part| part.function).collect()
    });
    let fields = [
        ("Function", function),
        ("Arguments", call.to_list().into()),
        ("Target", expression),
        ("Target-type", target.kind.name().into()),
        ("User", who.as_str().into()),
        (
            "StartTime",
            jid.time()
                .to_jiff()
                .strftime("%Y, %b %d %H:%M:%S.%6f")
                .to_string()
                .into(),
        ),
    ];
    let more = [("Metadata", metadata), ("Progress", progress)]
        .into_iter()
        .filter_map(|(name, value)| Some((name, value.clone()?)));
    fields
        .into_iter()
        .chain(more)
        .map(|(name, value)| (name.to_owned(), value))
        .collect()
}

pub(super) async fn active(runner: &Runner<'_>) -> Result<Value, Error> {
    bind(runner.call, [])?;
    let mut responses = runner
        .master
        .ask(&Request::ActiveJobs {
            allow_stale: runner.allow_stale,
        })
        .await?;
    let mut jobs = Map::new();
    while let Some(response) = responses.next().await? {
        let Response::Active(job) = response else {
            return Err(Error::Unexpected);
        };
        let ActiveJob {
            summary,
            shared_ids,
            running,
            returned,
        } = *job;
        let mut job = describe(&summary);
        let labels = Labels::new(shared_ids);
        job.insert(
            "Running".into(),
            running
                .iter()
                .map(|(minion, pid)| json!({ labels.of(minion): pid }))
                .collect(),
        );
        job.insert(
            "Returned".into(),
            returned.iter().map(|minion| labels.of(minion)).collect(),
        );
        jobs.insert(summary.jid.to_string(), job.into());
    }
    Ok(jobs.into())
}
