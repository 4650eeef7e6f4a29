//! Which minions answer, and what they run.

use std::cmp::Ordering;
use std::time::Duration;

use brine_protocol::{Call, Map, Value};
use serde_json::json;

use super::{Runner, bind, text};
use crate::job::{self, Sender, Shown};
use crate::program::UsageError;

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Every target's outcome, in the order of their labels.
async fn ask(
    runner: &Runner,
    function: &str,
    [target, kind, timeout, gather_job_timeout]: [Option<&Value>; 4],
) -> anyhow::Result<Vec<Shown>> {
    let target = job::read_target(
        &kind.map_or("glob".into(), text),
        target.unwrap_or(&"*".into()),
    )
    .map_err(UsageError)?;
    // Masters know who is at work without asking, so this one has nothing to time.
    seconds("gather_job_timeout", gather_job_timeout)?;
    let timeout = seconds("timeout", timeout)?.or(runner.timeout);
    let sender = Sender::new(&runner.master, timeout, runner.allow_stale);
    let mut results = sender
        .gather(target, Call::from_list(function, &[]))
        .await?;
    // A script may delete the keys of those that it is told are down.
    if let Some(refused) = results
        .iter()
        .find(|shown| shown.retcode == Err(job::REFUSED))
    {
        anyhow::bail!(
            "the branch of {} refuses {function}, so its state is unknown; leave it out with tgt",
            refused.label
        );
    }
    results.sort_unstable_by(|a, b| a.label.cmp(&b.label));
    Ok(results)
}

fn seconds(name: &str, value: Option<&Value>) -> Result<Option<Duration>, UsageError> {
    let parsed = value.map(|value| job::timeout(&text(value))).transpose();
    parsed.map_err(|cause| UsageError(format!("{name}: {cause}")))
}

async fn up_and_down(
    runner: &Runner,
    arguments: [Option<&Value>; 4],
) -> anyhow::Result<[Value; 2]> {
    let results = ask(runner, "test.ping", arguments).await?;
    Ok([true, false].map(|is_up| {
        results
            .iter()
            .filter(|shown| shown.retcode.is_ok() == is_up)
            .map(|shown| shown.label.as_str())
            .collect()
    }))
}

pub(super) async fn status(runner: &Runner) -> anyhow::Result<Value> {
    let [_, arguments @ ..] = bind(
        &runner.call,
        ["output", "tgt", "tgt_type", "timeout", "gather_job_timeout"],
    )?;
    let [up, down] = up_and_down(runner, arguments).await?;
    Ok(json!({ "up": up, "down": down }))
}

pub(super) async fn up(runner: &Runner) -> anyhow::Result<Value> {
    let arguments = bind(
        &runner.call,
        ["tgt", "tgt_type", "timeout", "gather_job_timeout"],
    )?;
    let [up, _] = up_and_down(runner, arguments).await?;
    Ok(up)
}

pub(super) async fn down(runner: &Runner) -> anyhow::Result<Value> {
    let [remove, arguments @ ..] = bind(
        &runner.call,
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
        return Err(UsageError(advice.into()).into());
    }
    let [_, down] = up_and_down(runner, arguments).await?;
    Ok(down)
}

pub(super) async fn versions(runner: &Runner) -> anyhow::Result<Value> {
    let arguments = bind(
        &runner.call,
        ["tgt", "tgt_type", "timeout", "gather_job_timeout"],
    )?;
    let mut groups = Map::from_iter([("Master".to_owned(), VERSION.into())]);
    for shown in ask(runner, "test.version", arguments).await? {
        let (group, version) = match shown.value.as_str().filter(|_| shown.succeeded()) {
            Some(version) => (standing(version, VERSION), version.into()),
            None => ("Minion offline", false.into()),
        };
        groups.entry(group).or_insert(json!({}))[shown.label] = version;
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
