//! Carries a lowstate out, and gives the result in Salt's shape.

mod local;

use std::time::Duration;

use brine_client::runner::Runner;
use brine_client::{Connection, Error, wheel, work};
use brine_protocol::{Call, Jid, RequestId, Timestamp, Value};
use serde_json::json;

use crate::lowstate::Lowstate;

/// Adds to `results`, which a batch run does once for each minion, and also if it then fails.
pub(crate) async fn carry_out(
    master: &Connection,
    lowstate: Lowstate,
    results: &mut Vec<Value>,
) -> Result<(), Error> {
    let result = match lowstate {
        Lowstate::Local {
            job,
            full_return,
            subset,
        } => local::run(master, job, full_return, subset).await?,
        Lowstate::RunnerAsync(call, metadata) => {
            let jid = work::start_runner(master, &call, metadata)
                .await?
                .to_string();
            json!({ "tag": format!("salt/run/{jid}"), "jid": jid })
        }
        Lowstate::LocalAsync(job) => local::start(master, job).await?,
        Lowstate::LocalBatch(job, batch) => {
            return local::run_in_batches(master, job, batch, results).await;
        }
        Lowstate::Runner {
            call,
            timeout,
            full_return,
        } => match runner(master, &call, timeout).await? {
            value if full_return => envelope("run", format!("runner.{}", call.function), value),
            value => value,
        },
        Lowstate::Wheel(call) => {
            let value = wheel::call(master, &call, RequestId::random()).await?;
            envelope("wheel", format!("wheel.{}", call.function), value)
        }
    };
    results.push(result);
    Ok(())
}

pub(crate) async fn runner(
    master: &Connection,
    call: &Call,
    timeout: Option<Duration>,
) -> Result<Value, Error> {
    let runner = Runner {
        master,
        call,
        timeout,
        allow_stale: false,
    };
    let output = runner
        .run()
        .await?
        .ok_or_else(|| Error::not_available(call))?;
    Ok(output.value)
}

/// The jid is only a label: these calls are no jobs, and cannot be looked up.
fn envelope(kind: &str, function: String, value: Value) -> Value {
    let jid = Jid::next(Timestamp::now(), 0, None).to_string();
    let tag = format!("salt/{kind}/{jid}");
    let mut result =
        json!({ "tag": tag, "data": { "fun": function, "jid": jid, "tag": tag, "success": true } });
    result["data"]["return"] = value;
    result
}
