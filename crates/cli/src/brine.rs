//! `brine`: runs a function on minions.

use std::process::ExitCode;
use std::time::Duration;

use brine_protocol::JobId;
use brine_protocol::operator::{MAX_TTL, Publish, Request, Target};
use clap::Parser;

use crate::arguments::Words;
use crate::console;
use crate::job::{Job, Pace};
use crate::master::Master;
use crate::program::{self, Shared, UsageError};

const ASYNC_TTL: Duration = Duration::from_secs(60);
const MAX_TIMEOUT: Duration = Duration::from_secs(365 * 24 * 60 * 60);
const NO_MATCH: u8 = 2;

/// Runs a function on the minions that match a target
#[derive(Debug, Parser)]
#[command(name = "brine")]
struct Options {
    /// A glob of minion ids, such as 'web*'
    target: String,
    #[command(flatten)]
    words: Words,
    /// Read the target as a list of ids, such as web1,db1
    #[arg(short = 'L', long)]
    list: bool,
    /// How long to wait for a minion that is not known to be running the job [default: the
    /// master's `timeout`]
    #[arg(short, long, value_name = "SECONDS", value_parser = timeout)]
    timeout: Option<Duration>,
    /// How long from now the job may still start [default: the timeout, or 60 with --async]
    #[arg(long, value_name = "SECONDS", value_parser = ttl)]
    ttl: Option<Duration>,
    /// Print the jid, and do not wait for returns
    #[arg(long = "async")]
    detach: bool,
    /// Print all returns as one document, at the end
    #[arg(short = 's', long = "static")]
    gather: bool,
    /// Publish without a quorum, to the minions that this master last knew as accepted
    #[arg(long)]
    allow_stale: bool,
    #[command(flatten)]
    shared: Shared,
}

pub fn main() -> ExitCode {
    program::command(run)
}

async fn run(options: Options) -> anyhow::Result<ExitCode> {
    let target = options.target()?;
    let master = Master::locate(&options.shared.config_dir.path)?;
    let (timeout, ttl) = options.timing(master.timeout);
    let request = Request::Publish(Publish {
        job: JobId::random(),
        target,
        call: options.words.into_call(),
        ttl,
        timeout,
        allow_stale: options.allow_stale,
    });
    let Some(job) = Job::open(&master, &request).await? else {
        console::print(
            "No minions matched the target. No command was sent, no jid was assigned.\n",
        )?;
        console::note("ERROR: No return received");
        return Ok(ExitCode::from(NO_MATCH));
    };
    if options.detach {
        console::print(&format!("Executed command with job ID: {}\n", job.jid))?;
        job.detach().await?;
        return Ok(ExitCode::SUCCESS);
    }
    let pace = if options.gather {
        Pace::Gathered
    } else {
        Pace::Streamed
    };
    job.follow(options.shared.style, pace).await
}

impl Options {
    fn target(&self) -> Result<Target, UsageError> {
        if !self.list {
            return Ok(Target::Glob(self.target.clone()));
        }
        let separator = if self.target.contains(',') {
            &[','][..]
        } else {
            &[' ', '\t', '\n']
        };
        let entries = self
            .target
            .split(separator)
            .map(str::trim)
            .filter(|id| !id.is_empty());
        let ids: Result<Vec<_>, _> = entries.map(str::parse).collect();
        let mut ids = ids.map_err(|error| UsageError(format!("-L takes exact ids: {error}")))?;
        ids.sort_unstable();
        ids.dedup();
        if ids.is_empty() {
            return Err(UsageError("-L needs at least one minion id".into()));
        }
        Ok(Target::List(ids))
    }

    /// How long to wait, if at all, and how long the job may take to start.
    fn timing(&self, configured: Duration) -> (Option<Duration>, Duration) {
        let timeout = self
            .timeout
            .filter(|timeout| !timeout.is_zero())
            .unwrap_or(configured);
        if self.detach {
            (None, self.ttl.unwrap_or(ASYNC_TTL))
        } else {
            (Some(timeout), self.ttl.unwrap_or(timeout.min(MAX_TTL)))
        }
    }
}

fn timeout(text: &str) -> Result<Duration, String> {
    seconds(text, MAX_TIMEOUT)
}

fn ttl(text: &str) -> Result<Duration, String> {
    match seconds(text, MAX_TTL)? {
        Duration::ZERO => Err("with 0 the job could never start".into()),
        ttl => Ok(ttl),
    }
}

fn seconds(text: &str, most: Duration) -> Result<Duration, String> {
    let span = text
        .parse()
        .ok()
        .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    span.filter(|span| *span <= most)
        .ok_or_else(|| format!("expected a number of seconds, at most {}", most.as_secs()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> Result<Options, clap::Error> {
        Options::try_parse_from(format!("brine {line}").split(' '))
    }

    fn list(text: &str) -> Result<Target, UsageError> {
        Options::parse_from(["brine", "-L", text, "test.ping"]).target()
    }

    #[test]
    fn options_stand_anywhere() {
        let options = parse("web* -s test.echo -1 --out=json b -c conf -- -x").unwrap();
        assert_eq!(options.target(), Ok(Target::Glob("web*".into())));
        assert_eq!(options.shared.config_dir.path.to_str(), Some("conf"));
        assert!(options.gather && options.shared.style.is_chosen());
        assert_eq!(
            serde_json::json!([-1, "b", "-x"]),
            serde_json::json!(options.words.into_call().args)
        );
    }

    #[test]
    fn a_list_holds_exact_ids() {
        let ids = |ids: &[&str]| {
            Ok(Target::List(
                ids.iter().map(|id| id.parse().unwrap()).collect(),
            ))
        };
        assert_eq!(list("b, a,b,"), ids(&["a", "b"]));
        assert_eq!(list("a b"), ids(&["a", "b"]));
        assert_eq!(list("my host,"), ids(&["my host"]));
        assert!(list("a,web*").unwrap_err().0.contains("\"web*\" holds '*'"));
        assert!(list(",").is_err());
    }

    #[test]
    fn the_ttl_follows_the_timeout() {
        let timing = |flags| {
            let options = parse(&format!("a test.ping{flags}")).unwrap();
            let (timeout, ttl) = options.timing(Duration::from_secs(5));
            (timeout.map(|timeout| timeout.as_secs()), ttl.as_secs())
        };
        assert_eq!(timing(""), (Some(5), 5));
        assert_eq!(timing(" -t 0"), (Some(5), 5));
        assert_eq!(timing(" -t 9 --ttl 2"), (Some(9), 2));
        assert_eq!(timing(" -t 999999"), (Some(999_999), 86_400));
        assert_eq!(timing(" --async -t 9"), (None, 60));
    }

    #[test]
    fn impossible_times_are_refused() {
        for flag in [
            "--ttl=0",
            "--ttl=86401",
            "-t=-1",
            "-t=nan",
            "-t=1e300",
            "-t=soon",
        ] {
            assert!(parse(&format!("a test.ping {flag}")).is_err(), "{flag}");
        }
    }
}
