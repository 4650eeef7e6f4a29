//! The options of a batch run, and what is printed of one.

use std::process::ExitCode;
use std::time::Duration;

use brine_client::batch::{self, Batch, Ending, Observer, Size, Stop};
use brine_client::job::{Attendance, MinionResult, Sender};
use brine_client::seconds;
use brine_protocol::{Call, Jid};
use clap::Args;

use crate::job::{self, Report};
use crate::{console, program};

#[derive(Debug, Args)]
pub(super) struct Batching {
    /// Run on at most this many minions at once: a number, or a share such as 10%. With --async, the cluster
    /// drives the run as a rollout
    #[arg(short, long, visible_alias = "batch-size", value_name = "SIZE")]
    pub(super) batch: Option<Size>,
    /// In a batch run, how long a slot stays empty after a minion has finished
    #[arg(long, value_name = "SECONDS", default_value = "0", value_parser = seconds::timeout)]
    batch_wait: Duration,
    /// In a batch run, start no other minion once one has failed
    #[arg(long)]
    failhard: bool,
    /// Make it a batch run if the target matches at least this many minions
    #[arg(long, value_name = "N", conflicts_with = "detach")]
    pub(super) batch_safe_limit: Option<usize>,
    /// The size of that batch run
    #[arg(long, value_name = "SIZE", default_value = "8")]
    pub(super) batch_safe_size: Size,
}

impl Batching {
    pub(super) fn of_size(&self, size: Size) -> Batch {
        Batch {
            size,
            wait: self.batch_wait,
            failhard: self.failhard,
        }
    }
}

/// Succeeds only if every target returned with retcode 0.
pub(super) async fn run(
    batch: Batch,
    sender: Sender<'_>,
    attendance: Attendance,
    call: &Call,
    report: &mut Report,
) -> anyhow::Result<ExitCode> {
    let mut ctrl_c = job::listen_for_ctrl_c()?;
    let cancelled = async { _ = ctrl_c.recv().await };
    report.expect(attendance.present.len() + attendance.absent.len());
    let ending = batch::run(batch, sender, attendance, call, report, cancelled).await?;
    report.finish()?;
    let code = report.exit_code();
    let Ending {
        not_started,
        not_awaited,
        ..
    } = ending;
    if not_started + not_awaited > 0 {
        console::note(&format!(
            "The batch run stopped, as {}. Not started: {not_started}. Started, and not waited for: {not_awaited}.",
            ending.cause()
        ));
    }
    match ending.stop {
        Some(Stop::Cancelled) => Ok(ExitCode::from(program::CANCELLED)),
        Some(Stop::Failed(error)) => Err(error.into()),
        Some(Stop::Failhard) | None => Ok(code),
    }
}

impl Observer for Report {
    type Error = anyhow::Error;

    fn starting(&mut self, labels: &[&str]) -> anyhow::Result<()> {
        if !self.is_streamed() {
            return Ok(());
        }
        let labels = labels.join("', '");
        self.remark(&format!("\nExecuting run on ['{labels}']\n\n"))
    }

    fn published(&mut self, jid: Jid) -> anyhow::Result<()> {
        self.announce(jid)
    }

    fn add(&mut self, results: Vec<MinionResult>, jid: Option<Jid>) -> anyhow::Result<()> {
        Report::add(self, results, jid)
    }
}
