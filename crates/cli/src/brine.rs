//! `brine`: runs a function on minions.

mod batch;
mod gates;

use std::num::NonZeroUsize;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::bail;
use brine_client::batch::Size;
use brine_client::job::{ASYNC_TTL, Attendance, Labels, Sender};
use brine_client::seconds;
use brine_client::work;
use brine_protocol::Value;
use brine_protocol::operator::MAX_TTL;
use brine_protocol::{Call, Target};
use clap::{Arg, Parser};

use self::batch::Batching;
use crate::arguments::{OptionalWords, needed_unless};
use crate::console;
use crate::job::{self, Display, Report, Targeting};
use crate::program::{self, Shared};

/// Runs a function on the minions that match a target
#[derive(Debug, Parser)]
#[command(name = "brine", mut_args = needed_unless(&["doc", "preview_target"]), mut_args = all_for_doc)]
struct Options {
    #[command(flatten)]
    target: Targeting,
    #[command(flatten)]
    words: OptionalWords,
    /// How long to wait for a minion that is not known to be running the job [default: the
    /// master's `timeout`]
    #[arg(short, long, value_name = "SECONDS", value_parser = seconds::timeout)]
    timeout: Option<Duration>,
    /// How long from now the job may still start [default: the timeout, or 60 with --async]
    #[arg(long, value_name = "SECONDS", value_parser = seconds::ttl)]
    ttl: Option<Duration>,
    /// Read this revision of files and pillar, and not the current one
    #[arg(long, value_name = "REVISION")]
    revision: Option<String>,
    /// A mapping to store with the job, such as '{ticket: OPS-12}'
    #[arg(long, value_name = "YAML", value_parser = job::read_metadata)]
    metadata: Option<Value>,
    /// Print the minions that the target matches, and run nothing
    #[arg(long)]
    preview_target: bool,
    /// Print the jid, and do not wait for returns
    #[arg(long = "async")]
    detach: bool,
    /// Run on this many of the minions that answer a ping, chosen at random
    #[arg(long, value_name = "N")]
    subset: Option<NonZeroUsize>,
    /// Print the minions' manual of a module or function, or of all
    #[arg(short, long, alias = "documentation", conflicts_with = "detach")]
    doc: bool,
    #[command(flatten)]
    display: Display,
    #[command(flatten)]
    batching: Batching,
    /// Publish without a quorum, to the minions that this master last knew as accepted
    #[arg(long)]
    allow_stale: bool,
    #[command(flatten)]
    shared: Shared,
    #[command(flatten)]
    gating: gates::Gating,
}

fn all_for_doc(arg: Arg) -> Arg {
    match arg.get_id().as_str() {
        "target" => arg
            .required(false)
            .required_unless_present("doc")
            .default_value_if("doc", "true", "*"),
        _ => arg,
    }
}

pub fn main() -> ExitCode {
    program::command(async |options: Options| {
        let is_job = !options.preview_target;
        job::explain_target(run(options).await, is_job)
    })
}

async fn run(options: Options) -> anyhow::Result<ExitCode> {
    let master = program::connect(&options.shared.config_dir.path)?;
    let (timeout, ttl) = options.timing(master.timeout());
    let mut sender = Sender {
        ttl,
        metadata: options.metadata.as_ref(),
        ..Sender::new(&master, timeout, options.allow_stale)
    };
    if let Some(name) = &options.revision {
        sender = sender.on_revision(name.clone()).await?;
    }
    let mut target = options.target.to_target();
    let style = options.shared.style;
    if options.preview_target {
        let matched = sender.resolve(&target).await?;
        let labels = Labels::new(matched.shared_ids);
        style.print(
            &matched
                .targets
                .iter()
                .map(|target| labels.of(&target.path))
                .collect(),
        )?;
        return Ok(ExitCode::SUCCESS);
    }
    let call = match &options.words.0 {
        Some(call) if !options.doc || call.function == "sys.doc" => call.clone(),
        _ => Call::from_list("sys.doc", &options.words.to_names()),
    };
    let style = style.for_function(&call.function);
    let mut report = Report::new(options.display, style, options.doc);
    let size = options.batch_size(sender, &target).await?;
    if (size.is_some() && !options.detach) || options.subset.is_some() {
        let Some(attendance) = options.choose(sender, &target).await? else {
            let code = job::no_match()?;
            if size.is_some() && report.is_streamed() {
                report.remark("No minions matched the target.\n")?;
            }
            return Ok(code);
        };
        if let Some(size) = size.filter(|_| !options.detach) {
            let batch = options.batching.of_size(size);
            return batch::run(batch, sender, attendance, &call, &mut report).await;
        }
        target = attendance.target;
    }
    if let Some(size) = size {
        let gates = options.gating.with(options.batching.of_size(size));
        return match work::start_rollout(sender, target, call, gates).await? {
            Some(jid) => job::announce_detached(jid),
            None => job::no_match(),
        };
    }
    let cancels = job::cancel_advice(&call);
    let mut ctrl_c = job::listen_for_ctrl_c()?;
    let published = tokio::select! {
        published = sender.publish(target, call, !options.detach) => published?,
        _ = ctrl_c.recv() => bail!("stopped before the master gave a jid. The job may have been published, and may run."),
    };
    let Some((heading, stream)) = published else {
        return job::no_match();
    };
    if options.detach {
        return job::announce_detached(heading.jid);
    }
    let code = job::follow(&heading, stream, &mut ctrl_c, &mut report).await;
    cancels
        .filter(|_| report.has_missing())
        .inspect(|advice| console::note(advice));
    code
}

impl Options {
    /// `None` unless this is to be a batch run.
    async fn batch_size(
        &self,
        sender: Sender<'_>,
        target: &Target,
    ) -> anyhow::Result<Option<Size>> {
        let (None, Some(limit @ 2..)) = (self.batching.batch, self.batching.batch_safe_limit)
        else {
            return Ok(self.batching.batch);
        };
        if sender.resolve(target).await?.targets.len() < limit {
            return Ok(None);
        }
        console::note("NOTICE: Too many minions targeted, switching to batch execution.");
        Ok(Some(self.batching.batch_safe_size))
    }

    /// Finds out who answers, and keeps only `--subset` of them.
    async fn choose(
        &self,
        sender: Sender<'_>,
        target: &Target,
    ) -> anyhow::Result<Option<Attendance>> {
        let mut attendance = sender.ping_targets(target).await?;
        if let (Some(attendance), Some(count)) = (&mut attendance, self.subset) {
            let (present, absent) = (attendance.present.len(), attendance.absent.len());
            attendance.keep_some(count.get())?;
            if present < count.get() && absent > 0 {
                console::note(&format!(
                    "Only {present} of the minions that match answered a ping."
                ));
            }
        }
        Ok(attendance)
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

#[cfg(test)]
mod tests {
    use brine_protocol::TargetKind;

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
        assert!(options.display.gather && options.shared.style.is_chosen());
        assert_eq!(
            serde_json::json!([-1, "b", "-x"]),
            serde_json::json!(options.words.0.unwrap().args)
        );
    }

    #[test]
    fn only_some_flags_do_without_a_function() {
        assert_eq!(parse("-d").unwrap().target.to_target().expression, "*");
        assert!(parse("a --preview-target").is_ok());
        for line in ["a", "--preview-target", "a f --canary 1", "a f --subset 0"] {
            assert!(parse(line).is_err(), "{line}");
        }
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
