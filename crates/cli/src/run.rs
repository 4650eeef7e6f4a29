//! `brine-run`: functions that run on the master.

mod jobs;

use std::process::ExitCode;

use brine_protocol::{Call, Value};
use clap::Parser;

use crate::arguments::Words;
use crate::master::Master;
use crate::output::Style;
use crate::program::{self, Shared, UsageError};

/// Runs a function on the master: jobs.lookup_jid JID, jobs.list_job JID, jobs.list_jobs, jobs.active
#[derive(Debug, Parser)]
#[command(name = "brine-run")]
struct Options {
    #[command(flatten)]
    words: Words,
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
    allow_stale: bool,
    style: Style,
}

pub fn main() -> ExitCode {
    program::command(run)
}

async fn run(
    Options {
        words,
        allow_stale,
        shared,
    }: Options,
) -> anyhow::Result<ExitCode> {
    let runner = Runner {
        master: Master::locate(&shared.config_dir.path)?,
        call: words.into_call(),
        allow_stale,
        style: shared.style,
    };
    let value = match runner.call.function.as_str() {
        "jobs.active" => jobs::active(&runner).await?,
        "jobs.list_job" => jobs::list_job(&runner).await?,
        "jobs.list_jobs" => jobs::list_jobs(&runner).await?,
        "jobs.lookup_jid" => jobs::lookup_jid(&runner).await?,
        "jobs.print_job" => jobs::print_job(&runner).await?,
        other => {
            runner
                .style
                .print(&format!("'{other}' is not available.").into())?;
            return Ok(ExitCode::FAILURE);
        }
    };
    runner.style.print(&value)?;
    Ok(ExitCode::SUCCESS)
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
                .into_call();
            bind(&call, ["a", "b"]).ok().map(|values| json!(values))
        };
        assert_eq!(bound("1 b=x"), Some(json!([1, "x"])));
        assert_eq!(bound("b=2"), Some(json!([null, 2])));
        assert_eq!(["1 2 3", "1 a=2", "c=1"].map(bound), [None, None, None]);
    }
}
