//! Starts and controls the work that the cluster holds.

use std::collections::BTreeMap;
use std::time::Duration;

use brine_protocol::operator::{Request, Response};
use brine_protocol::work::{Gates, WorkRequest};
use brine_protocol::{Call, Jid, JobId, Target, Value};
use tokio::time::{Instant, sleep};

use crate::arguments::text;
use crate::job::{OutcomeStream, Sender};
use crate::{Connection, Error, Responses};

/// For how long a cancel waits to hear from minions and branches. With `kills` it is three times that,
/// as a command has ten seconds to end.
const SETTLE_LIMIT: Duration = Duration::from_secs(5);
const SETTLE_PAUSE: Duration = Duration::from_millis(100);

/// The most failures that are named one by one.
const MAX_NAMED: usize = 20;

/// `None` if the target matches nothing.
pub async fn start_rollout(
    sender: Sender<'_>,
    target: Target,
    call: Call,
    gates: Gates,
) -> Result<Option<Jid>, Error> {
    start(
        sender.master,
        WorkRequest::Rollout((sender.describe(target, call, false), gates).into()),
    )
    .await
}

pub async fn start_orchestration(
    master: &Connection,
    call: &Call,
    metadata: Option<Value>,
) -> Result<Jid, Error> {
    let request = WorkRequest::Orchestrate {
        id: JobId::random(),
        call: call.clone(),
        metadata,
    };
    start(master, request).await?.ok_or(Error::Unexpected)
}

/// A runner's value becomes a job's return, so it must show nothing that takes another grant than jobs do.
pub fn check_background(call: &Call) -> Result<(), Error> {
    let function = call.function.as_str();
    match function
        .split_once('.')
        .filter(|_| crate::runner::manual::is_runner(function))
    {
        None => Err(Error::not_available(call)),
        Some(
            ("jobs" | "manage" | "event" | "doc", _)
            | ("fileserver", "update" | "rollback" | "drop_inherited"),
        ) => Ok(()),
        Some(_) => Err(Error::Invalid(format!(
            "{function} cannot run in the background, as others could then read its value in the job history"
        ))),
    }
}

/// Has the cluster call a runner, whose value becomes the return of the job with this jid.
pub async fn start_runner(
    master: &Connection,
    call: &Call,
    metadata: Option<Value>,
) -> Result<Jid, Error> {
    let function = call.function.as_str();
    if matches!(function, "state.orchestrate" | "state.orch" | "state.sls") {
        return start_orchestration(master, call, metadata).await;
    }
    check_background(call)?;
    let request = WorkRequest::Runner {
        id: JobId::random(),
        call: call.clone(),
        metadata,
    };
    start(master, request).await?.ok_or(Error::Unexpected)
}

async fn start(master: &Connection, request: WorkRequest) -> Result<Option<Jid>, Error> {
    let answer = master.ask_one(&Request::Work(request)).await;
    match answer.map_err(|error| {
        error.if_unanswered("It may have started; `brine-run jobs.active` shows that.")
    })? {
        Some(Response::Job { jid, .. }) => Ok(Some(jid)),
        Some(Response::NoMatch) => Ok(None),
        Some(Response::BadTarget(fault)) => Err(Error::BadTarget(fault)),
        _ => Err(Error::Unexpected),
    }
}

/// Gives a batch run one jid, for as long as the responses are held. Without a record, as at level 1 or
/// without a quorum, the run goes on with a jid for each wave.
pub(crate) async fn record_batch(
    sender: Sender<'_>,
    target: Target,
    call: &Call,
) -> Option<(JobId, Responses)> {
    let publish = (!sender.allow_stale).then(|| sender.describe(target, call.clone(), false))?;
    let id = publish.job;
    let mut responses = sender
        .master
        .ask(&Request::Work(WorkRequest::Batch(publish.into())))
        .await
        .ok()?;
    matches!(responses.next().await, Ok(Some(Response::Job { .. }))).then_some((id, responses))
}

pub async fn control(master: &Connection, jid: Jid, request: WorkRequest) -> Result<(), Error> {
    match master
        .ask_one(&Request::Work(request))
        .await
        .map_err(|error| error.if_unanswered("It may have taken effect; ask again."))?
    {
        None => Ok(()),
        Some(Response::NoMatch) => Err(Error::NoSuchJob(jid)),
        Some(_) => Err(Error::Unexpected),
    }
}

/// One word on each target, by its label.
pub async fn cancel(
    master: &Connection,
    jid: Jid,
    kills: bool,
) -> Result<BTreeMap<String, &'static str>, Error> {
    control(master, jid, WorkRequest::Cancel { jid, kills }).await?;
    let give_up = Instant::now() + SETTLE_LIMIT * if kills { 3 } else { 1 };
    loop {
        let fates = fates(master, jid)
            .await
            .map_err(|error| error.and("The job is cancelled all the same."))?;
        let is_open = |word: &&str| *word == "unreachable" || (kills && *word == "running");
        if !fates.values().any(is_open) || Instant::now() > give_up {
            return Ok(fates);
        }
        sleep(SETTLE_PAUSE).await;
    }
}

/// Those of an orchestration are those of its steps, the last counting for each minion.
async fn fates(master: &Connection, jid: Jid) -> Result<BTreeMap<String, &'static str>, Error> {
    let (summary, heading, stream) = OutcomeStream::look_up(master, jid, false).await?;
    let mut all = BTreeMap::new();
    if let Some(steps) = summary
        .progress
        .as_ref()
        .and_then(|progress| progress["jobs"].as_array())
    {
        for step in steps.iter().filter_map(|step| text(step).parse().ok()) {
            all.extend(Box::pin(fates(master, step)).await?);
        }
        return Ok(all);
    }
    all.extend(
        summary
            .minions
            .iter()
            .map(|minion| (heading.labels.of(minion).to_owned(), "unreachable")),
    );
    for result in stream.gather(heading).await? {
        let word = match result.retcode {
            Ok(..0) => "ended",
            Ok(_) => "returned",
            Err(word) => word,
        };
        all.insert(result.label, word);
    }
    Ok(all)
}

const COUNTS: [&str; 5] = ["passed", "failed", "absent", "at_work", "waiting"];

/// A record's state, with a number in place of each list of minions or steps.
pub fn count_progress(progress: &Value) -> Value {
    let count = |value: &Value| match value {
        Value::Object(all) => all.len().into(),
        Value::Array(all) => all.len().into(),
        other => other.as_u64().unwrap_or(0).into(),
    };
    let words =
        ["state", "ended", "halted", "cancelled_by"].map(|name| (name, progress[name].clone()));
    words
        .into_iter()
        .chain(COUNTS.map(|name| (name, count(&progress[name]))))
        .collect()
}

/// A sentence on a record's progress, and one on each failure.
pub fn describe_progress(jid: Jid, progress: &Value) -> Vec<String> {
    let counted = count_progress(progress);
    let counts = COUNTS.into_iter().filter_map(|name| {
        let count = counted[name].as_u64().filter(|count| *count > 0)?;
        Some(format!(
            "{count} {}",
            if name == "waiting" {
                "not started".into()
            } else {
                name.replace('_', " ")
            }
        ))
    });
    let mut sentence = format!("Job {jid} is {}", text(&progress["state"]));
    if let Some(reason) = progress["halted"]
        .as_str()
        .filter(|_| progress["state"] == "halted")
    {
        sentence += &format!(", as {reason}");
    }
    let counts = Vec::from_iter(counts).join(", ");
    let sentence = if counts.is_empty() {
        sentence + "."
    } else {
        format!("{sentence}: {counts}.")
    };
    let failed = progress["failed"]
        .as_object()
        .into_iter()
        .flatten()
        .take(MAX_NAMED);
    [sentence]
        .into_iter()
        .chain(failed.map(|(name, cause)| format!("{name}: {}", text(cause))))
        .collect()
}

/// The minions that a rollout's job has rebooted, as it was expected to, and that have passed.
pub fn rebooted(progress: &Value) -> std::collections::BTreeSet<brine_protocol::FleetPath> {
    serde_json::from_value(progress["rebooted"].clone()).unwrap_or_default()
}

/// What stands in place of the return of such a minion.
pub const REBOOTED: &str = "The host rebooted during the job, and is back.";

/// A job that such a reboot has cut off has succeeded.
pub fn excuse_reboots(results: &mut [crate::job::MinionResult], progress: &Value) {
    let rebooted = rebooted(progress);
    for result in results
        .iter_mut()
        .filter(|result| !result.succeeded() && rebooted.contains(&result.minion))
    {
        (result.retcode, result.value) = (Ok(0), REBOOTED.into());
    }
}
