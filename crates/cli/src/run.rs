//! `brine-run`: functions that run on the master.

mod events;
mod jobs;
mod manage;
mod manual;

use std::process::ExitCode;
use std::time::Duration;

use brine_protocol::{Call, Value};
use clap::Parser;

pub(crate) use self::events::unpack;
use crate::arguments::{OptionalWords, needed_unless};
use crate::job;
use crate::master::Master;
use crate::output::Style;
use crate::program::{self, Shared, UsageError};

/// Runs a function on the master, such as manage.up, jobs.lookup_jid JID or state.event
#[derive(Debug, Parser)]
#[command(name = "brine-run", mut_args = needed_unless(&["doc"]))]
struct Options {
    #[command(flatten)]
    words: OptionalWords,
    /// Print the manual of a module or function, or of all
    #[arg(short, long, alias = "documentation")]
    doc: bool,
    /// How long the manage functions wait for a minion [default: the master's `timeout`]
    #[arg(short, long, value_name = "SECONDS", value_parser = job::timeout)]
    timeout: Option<Duration>,
    /// Answer without a quorum, from what this master knows
    #[arg(long)]
    allow_stale: bool,
    #[command(flatten)]
    shared: Shared,
}

/// What a function works with.
struct Runner {
    master: Master,
    call: Call,
    timeout: Option<Duration>,
    allow_stale: bool,
    style: Style,
}

pub fn main() -> ExitCode {
    program::command(async |options| job::explain_target(run(options).await, false))
}

async fn run(
    Options {
        words,
        doc,
        timeout,
        allow_stale,
        shared,
    }: Options,
) -> anyhow::Result<ExitCode> {
    let Some(call) = words.0.clone().filter(|_| !doc) else {
        shared
            .style
            .print(&manual::of(&words.to_names(), !shared.style.is_chosen())?)?;
        return Ok(ExitCode::SUCCESS);
    };
    let runner = Runner {
        master: Master::locate(&shared.config_dir.path)?,
        call,
        timeout,
        allow_stale,
        style: shared.style,
    };
    if runner.call.function == "state.event" {
        return events::follow(&runner).await.map(|()| ExitCode::SUCCESS);
    }
    let Some((value, style)) = evaluate(&runner).await? else {
        runner
            .style
            .print(&format!("'{}' is not available.", runner.call.function).into())?;
        return Ok(ExitCode::FAILURE);
    };
    style.print(&value)?;
    Ok(ExitCode::SUCCESS)
}

pub(crate) async fn for_client(
    master: Master,
    call: Call,
    timeout: Option<Duration>,
) -> anyhow::Result<Option<Value>> {
    let runner = Runner {
        master,
        call,
        timeout,
        allow_stale: false,
        style: Style::default(),
    };
    Ok(evaluate(&runner).await?.map(|(value, _)| value))
}

/// `None` unless the function is one that gives a value.
async fn evaluate(runner: &Runner) -> anyhow::Result<Option<(Value, Style)>> {
    let value = match runner.call.function.as_str() {
        "jobs.active" => jobs::active(runner).await?,
        "jobs.list_job" => jobs::list_job(runner).await?,
        "jobs.list_jobs" => jobs::list_jobs(runner).await?,
        "jobs.lookup_jid" => return jobs::lookup_jid(runner).await.map(Some),
        "jobs.print_job" => jobs::print_job(runner).await?,
        "manage.down" => manage::down(runner).await?,
        "manage.status" => manage::status(runner).await?,
        "manage.up" => manage::up(runner).await?,
        "manage.versions" => manage::versions(runner).await?,
        _ => return Ok(None),
    };
    Ok(Some((value, runner.style)))
}

/// A call's arguments, in the order of `names`, whether they were given by place or by name.
fn bind<'a, const N: usize>(
    call: &'a Call,
    names: [&str; N],
) -> Result<[Option<&'a Value>; N], UsageError> {
    let is_free = |name: &String| {
        names
            .iter()
            .skip(call.args.len())
            .any(|known| known == name)
    };
    if call.args.len() > N || !call.kwargs.keys().all(is_free) {
        let takes = if N == 0 {
            "no arguments".to_owned()
        } else {
            format!("these arguments, once each: {}", names.join(", "))
        };
        return Err(UsageError(format!("{} takes {takes}", call.function)));
    }
    Ok(std::array::from_fn(|place| {
        call.args
            .get(place)
            .or_else(|| call.kwargs.get(names[place]))
            .filter(|value| !value.is_null())
    }))
}

/// An argument as it was typed, if it was not read as a list or a map.
fn text(value: &Value) -> String {
    value
        .as_str()
        .map_or_else(|| value.to_string(), str::to_owned)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn arguments_bind_by_place_or_name_and_none_is_ignored() {
        let bound = |line: &str| {
            let call = Options::parse_from(format!("brine-run f {line}").split_whitespace())
                .words
                .0
                .unwrap();
            bind(&call, ["a", "b"]).ok().map(|values| json!(values))
        };
        assert_eq!(bound("1 b=x"), Some(json!([1, "x"])));
        assert_eq!(bound("b=2"), Some(json!([null, 2])));
        assert_eq!(["1 2 3", "1 a=2", "c=1"].map(bound), [None, None, None]);
    }
}
