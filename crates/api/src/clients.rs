//! Carries a lowstate out, and gives the result in Salt's shape.

pub(crate) mod wheel;

use brine_cli::client::{Client, Error, Part};
use brine_protocol::{Jid, Timestamp, Value};
use serde_json::json;

use crate::lowstate::Lowstate;

/// Adds to `results`, which a batch run does once for each minion, and also if it then fails.
pub(crate) async fn carry_out(
    client: &Client,
    lowstate: Lowstate,
    results: &mut Vec<Value>,
) -> Result<(), Error> {
    let result = match lowstate {
        Lowstate::Local { job, full_return } => {
            let parts = client.run(job).await?.into_iter();
            parts.map(if full_return { full } else { brief }).collect()
        }
        Lowstate::LocalAsync(job) => match client.start(job).await? {
            Some((jid, minions)) => json!({ "jid": jid.to_string(), "minions": minions }),
            None => json!({}),
        },
        Lowstate::LocalBatch {
            job,
            size,
            wait,
            failhard,
        } => {
            let (parts, outcome) = client.run_in_batches(job, size, wait, failhard).await;
            results.extend(
                parts
                    .into_iter()
                    .map(|part| Value::from_iter([brief(part)])),
            );
            return outcome;
        }
        Lowstate::Runner {
            call,
            timeout,
            full_return,
        } => {
            let function = format!("runner.{}", call.function);
            match client.runner(call, timeout).await? {
                value if full_return => envelope("run", function, value),
                value => value,
            }
        }
        Lowstate::Wheel(call) => envelope(
            "wheel",
            format!("wheel.{}", call.function),
            wheel::call(client, &call).await?,
        ),
    };
    results.push(result);
    Ok(())
}

/// A script must not take the sentence on why there is no return for a true one.
fn brief(part: Part) -> (String, Value) {
    (
        part.minion,
        part.retcode.map_or(false.into(), |_| part.value),
    )
}

fn full(part: Part) -> (String, Value) {
    let mut result = json!({ "ret": null, "retcode": part.retcode.unwrap_or(1), "jid": part.jid.map(|jid| jid.to_string()) });
    result["ret"] = part.value;
    if part.retcode.is_none() {
        result["out"] = "no_return".into();
    }
    (part.minion, result)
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
