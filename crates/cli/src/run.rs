//! `brine-run`: functions that run on the master.

mod attach;
mod audit;
mod events;

mod manual;

use std::process::ExitCode;
use std::time::Duration;

use brine_client::arguments::bind;
use brine_client::runner::read_jid;
use brine_client::runner::{Runner, RunnerOutput};
use brine_client::seconds;
use brine_client::{Error, work};
use brine_protocol::Value;
use clap::Parser;

use crate::arguments::{OptionalWords, needed_unless};
use crate::job;
use crate::program::UsageError;
use crate::program::{self, Shared};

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
    #[arg(short, long, value_name = "SECONDS", value_parser = seconds::timeout)]
    timeout: Option<Duration>,
    /// Print the jid of an orchestration, and do not wait for it
    #[arg(long = "async")]
    detach: bool,
    /// A mapping to store with an orchestration, such as '{ticket: OPS-12}'
    #[arg(long, value_name = "YAML", value_parser = job::read_metadata)]
    metadata: Option<Value>,
    /// Answer without a quorum, from what this master knows
    #[arg(long)]
    allow_stale: bool,
    #[command(flatten)]
    shared: Shared,
}

pub fn main() -> ExitCode {
    program::command(async |options| job::explain_target(run(options).await, false))
}

async fn run(
    Options {
        words,
        doc,
        timeout,
        detach,
        metadata,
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
    let master = program::connect(&shared.config_dir.path)?;
    let style = shared.style;
    if matches!(
        &*call.function,
        "state.orchestrate" | "state.orch" | "state.sls"
    ) {
        let jid = work::start_orchestration(&master, &call, metadata).await?;
        return if detach {
            job::announce_detached(jid)
        } else {
            attach::follow(&master, jid, style).await
        };
    } else if detach || metadata.is_some() {
        return Err(
            UsageError("only state.orchestrate takes --async and --metadata".into()).into(),
        );
    } else if call.function == "jobs.attach" {
        let [jid] = bind(&call, ["jid"]).map_err(Error::from)?;
        return attach::follow(&master, read_jid(&call, jid)?, style).await;
    } else if call.function == "audit.export" {
        return audit::export(&master, &call).await;
    } else if call.function == "state.event" {
        events::follow(&master, &call, style).await?;
        return Ok(ExitCode::SUCCESS);
    }
    let runner = Runner {
        master: &master,
        call: &call,
        timeout,
        allow_stale,
    };
    let Some(RunnerOutput {
        value,
        job_function,
        has_failed,
    }) = runner.run().await?
    else {
        style.print(&format!("'{}' is not available.", call.function).into())?;
        return Ok(ExitCode::FAILURE);
    };
    let style = job_function.map_or(style, |function| style.for_function(&function));
    style.print(&value)?;
    Ok(u8::from(has_failed).into())
}
