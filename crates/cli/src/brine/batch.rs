//! Runs a function on a few minions at a time.

use std::collections::BTreeMap;
use std::process::ExitCode;
use std::time::Duration;

use brine_protocol::{Call, FleetPath, Jid};
use clap::Args;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::time::{Instant, sleep_until};

use super::wave::{Step, Wave};
use super::window::{Size, Window};
use crate::job::{self, Labels, Member, Report, RollCall, Sender, Shown, lookup_command};
use crate::{console, program};

/// Each has a connection to the master. Past this, free slots add up to a larger wave.
const MAX_WAVES: usize = 256;

#[derive(Debug, Args)]
pub(crate) struct Batching {
    /// Run on at most this many minions at once: a number, or a share such as 10%
    #[arg(
        short,
        long,
        visible_alias = "batch-size",
        value_name = "SIZE",
        conflicts_with = "detach"
    )]
    pub(super) batch: Option<Size>,
    /// In a batch run, how long a slot stays empty after a minion has finished
    #[arg(long, value_name = "SECONDS", default_value = "0", value_parser = job::timeout)]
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
    pub(crate) fn new(size: Size, batch_wait: Duration, failhard: bool) -> Self {
        Self {
            batch: Some(size),
            batch_wait,
            failhard,
            batch_safe_limit: None,
            batch_safe_size: size,
        }
    }
}

/// Whoever is told how a run goes.
pub(crate) trait Audience {
    fn expect(&mut self, _targets: usize) {}

    fn starting(&mut self, _labels: &[&str]) -> anyhow::Result<()> {
        Ok(())
    }

    fn announce(&mut self, _jid: Jid) -> anyhow::Result<()> {
        Ok(())
    }

    fn add(&mut self, results: Vec<Shown>, jid: Option<Jid>) -> anyhow::Result<()>;

    /// Succeeds only if every target returned with retcode 0.
    fn finish(&mut self) -> anyhow::Result<ExitCode>;
}

impl Audience for Report {
    fn expect(&mut self, targets: usize) {
        Report::expect(self, targets);
    }

    fn starting(&mut self, labels: &[&str]) -> anyhow::Result<()> {
        match self.is_streamed() {
            true => self.remark(&format!(
                "\nExecuting run on ['{}']\n\n",
                labels.join("', '")
            )),
            false => Ok(()),
        }
    }

    fn announce(&mut self, jid: Jid) -> anyhow::Result<()> {
        Report::announce(self, jid)
    }

    fn add(&mut self, results: Vec<Shown>, jid: Option<Jid>) -> anyhow::Result<()> {
        Report::add(self, results, jid)
    }

    fn finish(&mut self) -> anyhow::Result<ExitCode> {
        Report::finish(self).map(|()| self.exit_code())
    }
}

/// Why no other minion starts.
enum Stop {
    Failhard,
    CtrlC,
    Master(anyhow::Error),
}

/// How far the job has come for a minion that holds a slot.
#[derive(Clone, Copy)]
enum Turn {
    NotSent,
    Sending,
    Sent(Jid),
}

struct Run<'a> {
    failhard: bool,
    has_effects: bool,
    labels: &'a Labels,
    report: &'a mut (dyn Audience + Send),
    window: Window<Member>,
    turns: BTreeMap<FleetPath, Turn>,
    stop: Option<Stop>,
}

pub(crate) async fn run(
    batching: &Batching,
    size: Size,
    sender: Sender<'_>,
    RollCall {
        labels,
        present,
        absent,
    }: RollCall,
    call: &Call,
    report: &mut (dyn Audience + Send),
    ctrl_c: impl Future<Output = ()>,
) -> anyhow::Result<ExitCode> {
    let mut ctrl_c = std::pin::pin!(ctrl_c);
    report.expect(present.len() + absent.len());
    report.add(absent, None)?;
    let (start, slots) = (Instant::now(), size.of(present.len()));
    let mut run = Run {
        failhard: batching.failhard,
        has_effects: !call.is_read_only(),
        labels: &labels,
        report,
        window: Window::new(present, slots, batching.batch_wait),
        turns: BTreeMap::new(),
        stop: None,
    };
    let mut waves = FuturesUnordered::new();
    loop {
        let has_room = waves.len() < MAX_WAVES;
        if has_room && let Some(wave) = run.admit(start.elapsed()) {
            waves.push(wave.advance(sender, call, &labels));
        }
        let opening = run.window.next_opening().filter(|_| has_room);
        if waves.is_empty() && opening.is_none() {
            break;
        }
        tokio::select! {
            biased;
            () = &mut ctrl_c => {
                run.stop = Some(Stop::CtrlC);
                break;
            }
            Some(step) = waves.next() => match step {
                Ok(step) => {
                    let next = run.take(step, start.elapsed())?;
                    waves.extend(next.map(|wave| wave.advance(sender, call, &labels)));
                }
                Err(error) => run.halt(Stop::Master(error)),
            },
            () = sleep_until(start + opening.unwrap_or_default()), if opening.is_some() => {}
        }
    }
    run.conclude()
}

impl Run<'_> {
    fn admit(&mut self, now: Duration) -> Option<Wave> {
        let members = self.window.admit(now);
        self.mark(&members, Turn::NotSent);
        (!members.is_empty()).then_some(Wave::Chosen(members))
    }

    fn mark(&mut self, members: &[Member], turn: Turn) {
        self.turns.extend(
            members
                .iter()
                .map(|brine_protocol::TargetRef { path: minion, .. }| (minion.clone(), turn)),
        );
    }

    fn halt(&mut self, stop: Stop) {
        self.window.close();
        if !matches!(self.stop, Some(Stop::Master(_))) {
            self.stop = Some(stop);
        }
    }

    /// Returns the wave, if it is to go on.
    fn take(&mut self, step: Step, now: Duration) -> anyhow::Result<Option<Wave>> {
        if self.failhard
            && (step.has_lost_one || step.results.iter().any(|shown| !shown.succeeded()))
        {
            self.halt(Stop::Failhard);
        }
        for shown in &step.results {
            self.turns.remove(&shown.minion);
            // It may still be at work, and the size is a promise of how many are.
            if !(self.has_effects && matches!(shown.retcode, Err("unreachable" | "running"))) {
                self.window.release(now);
            }
        }
        self.report.add(step.results, step.jid)?;
        if let Some(jid) = step.jid.filter(|_| !step.started.is_empty()) {
            self.mark(&step.started, Turn::Sent(jid));
            self.report.announce(jid)?;
        }
        if let Some(Wave::Confirmed(members)) = &step.next {
            if self.stop.is_some() {
                return Ok(None);
            }
            self.mark(members, Turn::Sending);
            let labels = members
                .iter()
                .map(|brine_protocol::TargetRef { path: minion, .. }| self.labels.of(minion));
            self.report.starting(&Vec::from_iter(labels))?;
        }
        Ok(step.next)
    }

    fn conclude(self) -> anyhow::Result<ExitCode> {
        let why = match self.stop {
            Some(Stop::Failhard) => "another minion failed, and --failhard is set",
            Some(Stop::CtrlC) => "the run was cancelled",
            Some(Stop::Master(_)) => "the master failed",
            None => {
                "every slot is held by an unreachable minion, which may still be running the job"
            }
        };
        let waiting = self
            .window
            .into_waiting()
            .into_iter()
            .map(|brine_protocol::TargetRef { path: minion, .. }| (minion, Turn::NotSent));
        let (mut skipped, mut open) = (0, 0);
        for (minion, turn) in self.turns.into_iter().chain(waiting) {
            let (count, word, meaning) = match turn {
                Turn::NotSent => (
                    &mut skipped,
                    "skipped",
                    format!("it was not started, as {why}"),
                ),
                Turn::Sending => (
                    &mut open,
                    "unreachable",
                    "the job may have been published to it, and may run".to_owned(),
                ),
                Turn::Sent(jid) => (
                    &mut open,
                    "running",
                    format!(
                        "it was started; look for its return with `{}`",
                        lookup_command(jid)
                    ),
                ),
            };
            *count += 1;
            self.report
                .add(vec![self.labels.missing(&minion, word, &meaning)], None)?;
        }
        let code = self.report.finish()?;
        if skipped + open > 0 {
            console::note(&format!(
                "The batch run stopped, as {why}. Not started: {skipped}. Started, and not waited for: {open}."
            ));
        }
        match self.stop {
            Some(Stop::CtrlC) => Ok(ExitCode::from(program::CANCELLED)),
            Some(Stop::Master(error)) => Err(error),
            Some(Stop::Failhard) | None => Ok(code),
        }
    }
}
