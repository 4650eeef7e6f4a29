//! Salt's `local` clients, which run jobs on minions.

use std::convert::Infallible;

use brine_client::batch::{self, Batch, Observer, Stop};
use brine_client::job::{ASYNC_TTL, MinionResult, OutcomeStream, Sender};
use brine_client::{Connection, Error};
use brine_protocol::{Jid, Value};
use serde_json::json;

use crate::lowstate::Job;

/// Every target's result, under its label.
pub(super) async fn run(
    master: &Connection,
    mut job: Job,
    full_return: bool,
    subset: Option<usize>,
) -> Result<Value, Error> {
    let sender = Sender {
        metadata: job.metadata.as_ref(),
        ..Sender::new(master, job.timeout, false)
    };
    if let Some(count) = subset {
        let Some(mut attendance) = sender.ping_targets(&job.target).await? else {
            return Ok(json!({}));
        };
        attendance.keep_some(count)?;
        job.target = attendance.target;
    }
    let Some((heading, stream)) = sender.publish(job.target, job.call, true).await? else {
        return Ok(json!({}));
    };
    let jid = heading.jid;
    let lost = |error: Error| error.with_unknown_outcome(&format!("Job {jid} was published."));
    let results = stream.gather(heading).await.map_err(lost)?.into_iter();
    Ok(if full_return {
        results.map(|result| full(result, jid)).collect()
    } else {
        results.map(brief).collect()
    })
}

/// The jid and the targets. If listing the targets fails, the caller still gets the jid.
pub(super) async fn start(master: &Connection, job: Job) -> Result<Value, Error> {
    let sender = Sender {
        ttl: ASYNC_TTL,
        metadata: job.metadata.as_ref(),
        ..Sender::new(master, job.timeout, false)
    };
    let Some((heading, _)) = sender.publish(job.target, job.call, false).await? else {
        return Ok(json!({}));
    };
    let found = OutcomeStream::look_up(master, heading.jid, true).await.ok();
    let minions = found.map(|(summary, ..)| {
        Value::from_iter(summary.minions.iter().map(|path| heading.labels.of(path)))
    });
    Ok(json!({ "jid": heading.jid.to_string(), "minions": minions }))
}

/// Adds one object for each minion to `results`, also if the run then fails.
pub(super) async fn run_in_batches(
    master: &Connection,
    job: Job,
    batch: Batch,
    results: &mut Vec<Value>,
) -> Result<(), Error> {
    let sender = Sender {
        metadata: job.metadata.as_ref(),
        ..Sender::new(master, job.timeout, false)
    };
    let Some(attendance) = sender.ping_targets(&job.target).await? else {
        return Ok(());
    };
    let mut collector = Collector(results);
    let never = std::future::pending();
    let Ok(ending) = batch::run(batch, sender, attendance, &job.call, &mut collector, never).await;
    match ending.stop {
        Some(Stop::Failed(error)) => Err(error),
        _ => Ok(()),
    }
}

struct Collector<'a>(&'a mut Vec<Value>);

impl Observer for Collector<'_> {
    type Error = Infallible;

    fn add(&mut self, results: Vec<MinionResult>, _: Option<Jid>) -> Result<(), Infallible> {
        let objects = results
            .into_iter()
            .map(|result| Value::from_iter([brief(result)]));
        self.0.extend(objects);
        Ok(())
    }
}

/// A minion that did not return has `false`: a script would take the sentence on why for a return.
fn brief(result: MinionResult) -> (String, Value) {
    let value = result.retcode.map_or(false.into(), |_| result.value);
    (result.label, value)
}

fn full(result: MinionResult, jid: Jid) -> (String, Value) {
    let retcode = result.retcode.unwrap_or(1);
    let mut entry = json!({ "ret": null, "retcode": retcode, "jid": jid.to_string() });
    entry["ret"] = result.value;
    if result.retcode.is_err() {
        entry["out"] = "no_return".into();
    }
    (result.label, entry)
}
