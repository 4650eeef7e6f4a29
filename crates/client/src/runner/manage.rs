//! Which minions answer, and what they run.

use std::cmp::Ordering;
use std::time::Duration;

use brine_protocol::{Call, Map, Value};
use serde_json::json;

use super::Runner;
use crate::Error;
use crate::arguments::{bind, text};
use crate::job::{MinionResult, REFUSED, Sender};
use crate::target::read_target;

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Every target's outcome, in the order of their labels.
async fn ask(
    runner: &Runner<'_>,
    function: &str,
    [target, kind, timeout, gather_job_timeout]: [Option<&Value>; 4],
) -> Result<Vec<MinionResult>, Error> {
    let target = read_target(
        &kind.map_or("glob".into(), text),
        target.unwrap_or(&"*".into()),
    )
    .map_err(Error::Invalid)?;
    // `gather_job_timeout` is checked and has no effect: masters know who is at work without asking.
    seconds("gather_job_timeout", gather_job_timeout)?;
    let timeout = seconds("timeout", timeout)?.or(runner.timeout);
    let sender = Sender::new(runner.master, timeout, runner.allow_stale);
    let mut results = sender
        .gather(target, Call::from_list(function, &[]))
        .await?;
    // A refusal must not be reported as "down": a script may delete the keys of minions that are.
    if let Some(refused) = results.iter().find(|result| result.retcode == Err(REFUSED)) {
        return Err(Error::other(format!(
            "the branch of {} refuses {function}, so its state is unknown; leave it out with tgt",
            refused.label
        )));
    }
    results.sort_unstable_by(|a, b| a.label.cmp(&b.label));
    Ok(results)
}

fn seconds(name: &str, value: Option<&Value>) -> Result<Option<Duration>, Error> {
    let parsed = value
        .map(|value| crate::seconds::timeout(&text(value)))
        .transpose();
    parsed.map_err(|cause| Error::Invalid(format!("{name}: {cause}")))
}

async fn up_and_down(
    runner: &Runner<'_>,
    arguments: [Option<&Value>; 4],
) -> Result<[Value; 2], Error> {
    let results = ask(runner, "test.ping", arguments).await?;
    Ok([true, false].map(|is_up| {
        results
            .iter()
            .filter(|result| result.retcode.is_ok() == is_up)
            .map(|result| result.label.as_str())
            .collect()
    }))
}

pub(super) async fn status(runner: &Runner<'_>) -> Result<Value, Error> {
    let [_, arguments @ ..] = bind(
        runner.call,
        ["output", "tgt", "tgt_type", "timeout", "gather_job_timeout"],
    )?;
    let [up, down] = up_and_down(runner, arguments).await?;
    Ok(json!({ "up": up, "down": down }))
}

pub(super) async fn up(runner: &Runner<'_>) -> Result<Value, Error> {
    let arguments = bind(
        runner.call,
        ["tgt", "tgt_type", "timeout", "gather_job_timeout"],
    )?;
    let [up, _] = up_and_down(runner, arguments).await?;
    Ok(up)
}

pub(super) async fn down(runner: &Runner<'_>) -> Result<Value, Error> {
    let [remove, arguments @ ..] = bind(
        runner.call,
        [
            "removekeys",
            "tgt",
            "tgt_type",
            "timeout",
            "gather_job_timeout",
        ],
    )?;
    if remove.is_some_and(|remove| *remove != false) {
        let advice = "removekeys is not supported, as a cut link would cost every key behind it; use brine-key -d";
        return Err(Error::Invalid(advice.into()));
    }
    let [_, down] = up_and_down(runner, arguments).await?;
    Ok(down)
}

pub(super) async fn versions(runner: &Runner<'_>) -> Result<Value, Error> {
    let arguments = bind(
        runner.call,
        ["tgt", "tgt_type", "timeout", "gather_job_timeout"],
    )?;
    let mut groups = Map::from_iter([("Master".to_owned(), VERSION.into())]);
    for result in ask(runner, "test.version", arguments).await? {
        let (group, version) = match result.value.as_str().filter(|_| result.succeeded()) {
            Some(version) => (standing(version, VERSION), version.into()),
            None => ("Minion offline", false.into()),
        };
        groups.entry(group).or_insert(json!({}))[result.label] = version;
    }
    Ok(groups.into())
}

fn standing(minion: &str, master: &str) -> &'static str {
    let rank = |version: &str| {
        let (release, preview) = version.split_once('-').unwrap_or((version, ""));
        let numbers: Vec<_> = release
            .split('.')
            .map(|part| part.parse::<u64>().ok())
            .collect();
        (numbers, preview.is_empty(), preview.to_owned())
    };
    match rank(minion).cmp(&rank(master)) {
        Ordering::Less => "Minion requires update",
        Ordering::Equal => "Up to date",
        Ordering::Greater => "Minion newer than master",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_compare_by_number() {
        assert_eq!(standing("0.10.0", "0.9.0"), "Minion newer than master");
        assert_eq!(standing("1.0.0-rc1", "1.0.0"), "Minion requires update");
    }
}
