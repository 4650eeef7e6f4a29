//! `brine`: runs a function on minions.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::bail;
use brine_protocol::operator::{MAX_TTL, Matched, Publish, Request, Response};
use brine_protocol::{JobId, Target, TargetKind};
use clap::{Args, Parser};

use crate::arguments::Words;
use crate::console;
use crate::job::{self, Feed, Labels, Pace, Published};
use crate::master::{Master, MasterError};
use crate::program::{self, Shared};

const ASYNC_TTL: Duration = Duration::from_secs(60);
const MAX_TIMEOUT: Duration = Duration::from_secs(365 * 24 * 60 * 60);
const NO_MATCH: u8 = 2;

/// Runs a function on the minions that match a target
#[derive(Debug, Parser)]
#[command(name = "brine")]
struct Options {
    #[command(flatten)]
    target: Targeting,
    #[command(flatten)]
    words: Words,
    /// How long to wait for a minion that is not known to be running the job [default: the
    /// master's `timeout`]
    #[arg(short, long, value_name = "SECONDS", value_parser = timeout)]
    timeout: Option<Duration>,
    /// How long from now the job may still start [default: the timeout, or 60 with --async]
    #[arg(long, value_name = "SECONDS", value_parser = ttl)]
    ttl: Option<Duration>,
    /// Print the minions that the target matches, and run nothing
    #[arg(long)]
    preview_target: bool,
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

#[derive(Debug, Args)]
pub(crate) struct Targeting {
    /// A glob of minion ids, such as 'web*', unless an option says otherwise
    target: String,
    /// Read the target as a list of ids, such as web1,db1
    #[arg(short = 'L', long, group = "kind")]
    list: bool,
    /// Read the target as a regular expression
    #[arg(short = 'E', long, group = "kind")]
    pcre: bool,
    /// Read the target as GRAIN:GLOB, such as os:Debian or branch:eu
    #[arg(short = 'G', long, group = "kind")]
    grain: bool,
    /// Read the target as GRAIN:REGEX
    #[arg(short = 'P', long, group = "kind")]
    grain_pcre: bool,
    /// Read the target as an IP address or a subnet
    #[arg(short = 'S', long, group = "kind")]
    ipcidr: bool,
    /// Read the target as one of the master's nodegroups
    #[arg(short = 'N', long, group = "kind")]
    nodegroup: bool,
    /// Read the target as an expression, such as 'G@os:Debian and not db*'
    #[arg(short = 'C', long, group = "kind")]
    compound: bool,
    /// What separates the parts of a grain's name
    #[arg(long, value_name = "TEXT", default_value = ":", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    delimiter: String,
}

impl Targeting {
    pub(crate) fn to_target(&self) -> Target {
        let kinds = [
            (self.list, TargetKind::List),
            (self.pcre, TargetKind::Pcre),
            (self.grain, TargetKind::Grain),
            (self.grain_pcre, TargetKind::GrainPcre),
            (self.ipcidr, TargetKind::Ipcidr),
            (self.nodegroup, TargetKind::Nodegroup),
            (self.compound, TargetKind::Compound),
        ];
        let kind = kinds
            .into_iter()
            .find(|(is_chosen, _)| *is_chosen)
            .map_or(TargetKind::Glob, |(_, kind)| kind);
        Target {
            kind,
            expression: self.target.clone(),
            delimiter: self.delimiter.clone(),
        }
    }
}

pub fn main() -> ExitCode {
    program::command(run)
}

async fn run(options: Options) -> anyhow::Result<ExitCode> {
    let target = options.target.to_target();
    let master = Master::locate(&options.shared.config_dir.path)?;
    if options.preview_target {
        return preview(&master, target, &options).await;
    }
    let (timeout, ttl) = options.timing(master.timeout);
    let publish = Publish {
        job: JobId::random(),
        target,
        call: options.words.into_call(),
        ttl,
        timeout,
        allow_stale: options.allow_stale,
    };
    let mut ctrl_c = job::listen_for_ctrl_c()?;
    let published = tokio::select! {
        published = Feed::publish(&master, publish) => published?,
        _ = ctrl_c.recv() => bail!("stopped before the master gave a jid. The job may have been published, and may run."),
    };
    let Published::Job(heading, feed) = published else {
        if let Published::BadTarget(cause) = published {
            console::note(&format!("The target is malformed: {cause}"));
        }
        console::print(
            "No minions matched the target. No command was sent, no jid was assigned.\n",
        )?;
        console::note("ERROR: No return received");
        return Ok(ExitCode::from(NO_MATCH));
    };
    if options.detach {
        console::print(&format!("Executed command with job ID: {}\n", heading.jid))?;
        return Ok(ExitCode::SUCCESS);
    }
    let pace = if options.gather {
        Pace::Gathered
    } else {
        Pace::Streamed
    };
    job::follow(&heading, *feed, &mut ctrl_c, options.shared.style, pace).await
}

async fn preview(master: &Master, target: Target, options: &Options) -> anyhow::Result<ExitCode> {
    match master
        .ask(&Request::Resolve {
            target,
            allow_stale: options.allow_stale,
        })
        .await?
        .next()
        .await?
    {
        Some(Response::Matched(Matched {
            targets,
            shared_ids,
            ..
        })) => {
            let labels = Labels(shared_ids);
            options.shared.style.print(
                &targets
                    .iter()
                    .map(|(minion, _)| labels.of(minion))
                    .collect(),
            )?;
            Ok(ExitCode::SUCCESS)
        }
        Some(Response::BadTarget(cause)) => {
            console::note(&format!("The target is malformed: {cause}"));
            Ok(ExitCode::from(NO_MATCH))
        }
        _ => Err(MasterError::Unexpected.into()),
    }
}

impl Options {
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

    #[test]
    fn options_stand_anywhere() {
        let options = parse("web* -s test.echo -1 --out=json b -c conf -- -x").unwrap();
        assert_eq!(
            options.target.to_target(),
            Target::new(TargetKind::Glob, "web*")
        );
        assert!(parse("-G -L a test.ping").is_err());
        assert_eq!(options.shared.config_dir.path.to_str(), Some("conf"));
        assert!(options.gather && options.shared.style.is_chosen());
        assert_eq!(
            serde_json::json!([-1, "b", "-x"]),
            serde_json::json!(options.words.into_call().args)
        );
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
