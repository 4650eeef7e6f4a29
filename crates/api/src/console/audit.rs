//! Searches the audit log.

use brine_client::Error;
use brine_client::arguments::to_line;
use brine_client::runner::Runner;
use brine_protocol::{Call, Value};
use serde_json::json;

use super::{Answer, User, clip};

/// A job's entry names all its targets, so a page of these is shorter than others.
const ENTRIES: usize = 25;
const MAX_NAMED: usize = 5;
const MAX_ARGUMENT_BYTES: usize = 300;

pub(super) async fn search(user: User) -> Answer {
    let mut call = Call {
        function: "audit.search".into(),
        args: Vec::new(),
        kwargs: user.query()?,
    };
    // One command can fill many pages with entries of one moment. So a page starts at a time, less those that were shown of it.
    let skip = call
        .kwargs
        .shift_remove("skip")
        .and_then(|skip| skip.as_str()?.parse::<usize>().ok())
        .unwrap_or(0);
    call.kwargs
        .insert("limit".into(), ENTRIES.saturating_add(skip).into());
    let found = Runner {
        master: user.master("runner")?,
        call: &call,
        timeout: None,
        allow_stale: false,
    }
    .run()
    .await?
    .ok_or(Error::Unexpected)?;
    let Value::Array(mut entries) = found.value else {
        return Err(Error::Unexpected.into());
    };
    entries.reverse();
    let next = entries.last().filter(|_| entries.len() >= ENTRIES.saturating_add(skip)).map(|last| {
    json!({"before": last["time"], "skip": entries.iter().filter(|entry| entry["time"] == last["time"]).count()})
});
    entries.drain(..skip.min(entries.len()));
    let some = |all: &Value| {
        all.as_array()
            .map(|all| json!({"count": all.len(), "names": all[..all.len().min(MAX_NAMED)]}))
    };
    for entry in entries.iter_mut().filter(|entry| entry.is_object()) {
        entry["minions"] = some(&entry["minions"]).into();
        entry["outcomes"] = entry["outcomes"]
            .as_object()
            .into_iter()
            .flatten()
            .map(|(word, minions)| (word.clone(), some(minions)))
            .collect();
        let arguments = entry["arguments"]
            .as_array()
            .map(|list| to_line(list))
            .or(entry["arguments"].as_str().map(str::to_owned));
        entry["arguments"] = arguments.map(|line| clip(&line, MAX_ARGUMENT_BYTES)).into();
    }
    Ok(json!({"next": next, "is_whole": !found.has_failed, "rows": entries}).into())
}
