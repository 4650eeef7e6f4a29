//! The job history, in Salt's shapes.

use brine_protocol::operator::{ActiveJob, JobSummary, Request, Response};
use brine_protocol::{Jid, JidError, Map, Target, TargetKind, Value};
use serde_json::json;

use super::{Runner, RunnerOutput};
use crate::arguments::{bind, text};
use crate::job::{Heading, Labels, MinionResult, OutcomeStream};
use crate::{Error, Notice};

/// The most minions without a return that a lookup names one by one.
const MAX_NAMED: usize = 20;

struct Found {
    summary: JobSummary,
    heading: Heading,
    /// Every target, in the order of their labels.
    results: Vec<MinionResult>,
}

async fn find(runner: &Runner<'_>, jid: Option<&Value>) -> Result<Found, Error> {
    let jid = jid.ok_or_else(|| Error::Invalid(format!("{} needs a jid", runner.call.function)))?;
    let jid: Jid = text(jid)
        .parse()
        .map_err(|error: JidError| Error::Invalid(error.to_string()))?;
    let (summary, heading, stream) =
        OutcomeStream::look_up(runner.master, jid, runner.allow_stale).await?;
    let mut results = stream.gather(heading.clone()).await?;
    let awaited = summary.minions.iter().map(|minion| {
        heading.labels.missing(
            minion,
            "pending",
            "it may yet get the job, until the deadline",
        )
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
    let found = find(runner, jid).await?;
    Ok(json!({ found.heading.jid.to_string(): detail(found) }))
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

fn describe(
    JobSummary {
        jid,
        call,
        target,
        who,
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
    fields
        .into_iter()
        .map(|(name, value)| (name.to_owned(), value))
        .collect()
}

/// Globs with commas between them, or none to match anything.
fn search(globs: Option<&Value>) -> Result<impl Fn(&str) -> bool + use<>, Error> {
    let texts = match globs {
        None => vec!["*".to_owned()],
        Some(Value::Array(items)) => items.iter().map(text).collect(),
        Some(other) => text(other)
            .split(',')
            .map(|glob| glob.trim().to_owned())
            .collect(),
    };
    let patterns = texts.iter().map(|glob| {
        glob::Pattern::new(glob)
            .map_err(|error| Error::Invalid(format!("{glob:?} is no valid glob: {}", error.msg)))
    });
    let patterns = patterns.collect::<Result<Vec<_>, _>>()?;
    Ok(move |text: &str| patterns.iter().any(|pattern| pattern.matches(text)))
}

fn moment(value: &Value) -> Result<jiff::Timestamp, Error> {
    crate::moment::parse(&text(value)).map_err(Error::Invalid)
}

pub(super) async fn list_jobs(runner: &Runner<'_>) -> Result<Value, Error> {
    let [function, target, start, end] = bind(
        runner.call,
        ["search_function", "search_target", "start_time", "end_time"],
    )?;
    let has_function = search(function)?;
    let has_target = search(target)?;
    let period = start.map_or(Ok(jiff::Timestamp::MIN), moment)?
        ..=end.map_or(Ok(jiff::Timestamp::MAX), moment)?;
    let is_wanted = |job: &&JobSummary| {
        let is_listed = job.target.kind == TargetKind::List
            && Target::entries(&job.target.expression).any(|entry| {
                // Batch runs and copies name each minion by its whole path.
                let id = entry.rsplit('/').next().unwrap_or(entry);
                [entry, entry.trim_start_matches('/'), id]
                    .into_iter()
                    .any(&has_target)
            });
        has_function(&job.call.function)
            && (is_listed || has_target(&job.target.expression))
            && period.contains(&job.jid.time().to_jiff())
    };
    let mut responses = runner
        .master
        .ask(&Request::ListJobs {
            allow_stale: runner.allow_stale,
        })
        .await?;
    let mut jobs = Map::new();
    while let Some(response) = responses.next().await? {
        let Response::Jobs(page) = response else {
            return Err(Error::Unexpected);
        };
        jobs.extend(
            page.iter()
                .filter(is_wanted)
                .map(|job| (job.jid.to_string(), describe(job).into())),
        );
    }
    Ok(jobs.into())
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
        let Response::Active(ActiveJob {
            summary,
            shared_ids,
            running,
            returned,
        }) = response
        else {
            return Err(Error::Unexpected);
        };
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
