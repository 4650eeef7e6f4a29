//! `brine-run`: functions that run on the master.

use std::process::ExitCode;

use anyhow::Context;
use brine_protocol::operator::Request;
use brine_protocol::{Call, Jid, JidError, Value};
use clap::Parser;

use crate::arguments::Words;
use crate::console;
use crate::job::{Job, Pace};
use crate::master::Master;
use crate::program::{self, Shared, UsageError};

/// Runs a function on the master: `jobs.lookup_jid JID` shows what came of a job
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

pub fn main() -> ExitCode {
    program::command(run)
}

async fn run(options: Options) -> anyhow::Result<ExitCode> {
    let call = options.words.into_call();
    match call.function.as_str() {
        "jobs.lookup_jid" => lookup(jid_of(&call)?, options.allow_stale, &options.shared).await,
        other => {
            let message = format!("'{other}' is not available.");
            console::print(&options.shared.style.render(&message.into()))?;
            Ok(ExitCode::FAILURE)
        }
    }
}

async fn lookup(jid: Jid, allow_stale: bool, shared: &Shared) -> anyhow::Result<ExitCode> {
    let master = Master::locate(&shared.config_dir.path)?;
    let job = Job::open(&master, &Request::LookupJob { jid, allow_stale }).await?;
    let job = job.with_context(|| format!("no job has the jid {jid}"))?;
    job.follow(shared.style, Pace::Gathered).await
}

fn jid_of(call: &Call) -> Result<Jid, UsageError> {
    let given = call.args.first().or_else(|| call.kwargs.get("jid"));
    let text = match given.filter(|_| call.args.len() + call.kwargs.len() == 1) {
        Some(Value::String(text)) => text.clone(),
        Some(other) => other.to_string(),
        None => {
            return Err(UsageError(format!(
                "{} takes one argument, a jid",
                call.function
            )));
        }
    };
    text.parse()
        .map_err(|error: JidError| UsageError(error.to_string()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn jid(arguments: &str) -> Result<String, String> {
        let line = format!("brine-run jobs.lookup_jid {arguments}");
        let call = Options::parse_from(line.split_whitespace())
            .words
            .into_call();
        jid_of(&call)
            .map(|jid| jid.to_string())
            .map_err(|error| error.0)
    }

    #[test]
    fn a_lookup_takes_exactly_one_jid() {
        const JID: &str = "20260131120000123407";
        assert_eq!(jid(JID).unwrap(), JID);
        assert_eq!(jid(&format!("jid={JID}")).unwrap(), JID);
        assert!(jid("123").unwrap_err().starts_with("\"123\" is not a jid"));
        for arguments in ["", &format!("{JID} more"), &format!("job={JID}")] {
            assert_eq!(
                jid(arguments).unwrap_err(),
                "jobs.lookup_jid takes one argument, a jid"
            );
        }
    }
}
