//! Runs a function on a few minions at a time.

mod wave;
mod window;

use std::collections::BTreeMap;
use std::time::Duration;

use brine_protocol::{Call, FleetPath, Jid, TargetRef};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::time::{Instant, sleep_until};

use self::wave::{Step, Wave};
pub use brine_protocol::work::Size;

use self::window::Window;
use crate::job::{Attendance, Labels, MinionResult, Sender, lookup_command};
use crate::{Error, ErrorKind};

/// Each wave has a connection to the master. Past this many, free slots add up to a larger wave.
const MAX_WAVES: usize = 256;

#[derive(Clone, Copy, Debug)]
pub struct Batch {
    pub size: Size,
    /// How long a slot stays empty after a minion has finished.
    pub wait: Duration,
    /// Whether to start no other minion once one has failed.
    pub failhard: bool,
}

/// Is told how a run goes. An error of its own ends the run at once.
pub trait Observer {
    type Error;

    /// These minions, by label, are about to be sent the job.
    fn starting(&mut self, _labels: &[&str]) -> Result<(), Self::Error> {
        Ok(())
    }

    fn published(&mut self, _jid: Jid) -> Result<(), Self::Error> {
        Ok(())
    }

    /// Every target gets one result. `jid` is the job that these come from, if any.
    fn add(&mut self, results: Vec<MinionResult>, jid: Option<Jid>) -> Result<(), Self::Error>;
}

/// Why no other minion starts.
#[derive(Debug)]
pub enum Stop {
    Failhard,
    Cancelled,
    Failed(Error),
}

/// How a run ended.
#[derive(Debug)]
pub struct Ending {
    pub stop: Option<Stop>,
    pub not_started: usize,
    /// How many minions were started, and not waited for.
    pub not_awaited: usize,
}

impl Ending {
    /// Why any minions were not started.
    pub fn cause(&self) -> &'static str {
        match self.stop {
            Some(Stop::Failhard) => "another minion failed, and --failhard is set",
            Some(Stop::Cancelled) => "the run was cancelled",
            Some(Stop::Failed(_)) => "the master failed",
            None => {
                "every slot is held by an unreachable minion, which may still be running the job"
            }
        }
    }
}

/// How far the job has come for a minion that holds a slot.
#[derive(Clone, Copy)]
enum Turn {
    NotSent,
    Sending,
    Sent(Jid),
}

struct Run<'a, O> {
    failhard: bool,
    has_effects: bool,
    labels: &'a Labels,
    observer: &'a mut O,
    window: Window<TargetRef>,
    turns: BTreeMap<FleetPath, Turn>,
    /// Whether any minion may have been sent the job.
    has_progress: bool,
    stop: Option<Stop>,
}

/// Runs `call` on the minions that are present, until all are done or `cancelled` completes.
pub async fn run<O: Observer>(
    batch: Batch,
    sender: Sender<'_>,
    attendance: Attendance,
    call: &Call,
    observer: &mut O,
    cancelled: impl Future<Output = ()>,
) -> Result<Ending, O::Error> {
    let Attendance {
        target,
        labels,
        present,
        absent,
    } = attendance;
    // The record ends when this is dropped.
    let record = crate::work::record_batch(sender, target, call).await;
    let sender = Sender {
        wave_of: record.as_ref().map(|(id, _)| *id),
        ..sender
    };
    let mut cancelled = std::pin::pin!(cancelled);
    observer.add(absent, None)?;
    let start = Instant::now();
    let slots = batch.size.of(present.len());
    let mut run = Run {
        failhard: batch.failhard,
        has_effects: !call.is_read_only(),
        labels: &labels,
        observer,
        window: Window::new(present, slots, batch.wait),
        turns: BTreeMap::new(),
        has_progress: false,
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
            () = &mut cancelled => {
                run.stop = Some(Stop::Cancelled);
                break;
            }
            Some(step) = waves.next() => match step {
                Ok(step) => {
                    let next = run.take(step, start.elapsed())?;
                    waves.extend(next.map(|wave| wave.advance(sender, call, &labels)));
                }
                Err(error) => run.halt(Stop::Failed(error)),
            },
            () = sleep_until(start + opening.unwrap_or_default()), if opening.is_some() => {}
        }
    }
    run.conclude()
}

impl<O: Observer> Run<'_, O> {
    fn admit(&mut self, now: Duration) -> Option<Wave> {
        let targets = self.window.admit(now);
        self.mark(&targets, Turn::NotSent);
        (!targets.is_empty()).then_some(Wave::Chosen(targets))
    }

    fn mark(&mut self, targets: &[TargetRef], turn: Turn) {
        self.turns
            .extend(targets.iter().map(|target| (target.path.clone(), turn)));
    }

    fn halt(&mut self, stop: Stop) {
        self.window.close();
        if let Stop::Failed(error) = &stop {
            self.has_progress |= error.kind() == ErrorKind::OutcomeUnknown;
        }
        if !matches!(self.stop, Some(Stop::Failed(_))) {
            self.stop = Some(stop);
        }
    }

    /// Returns the wave, if it is to go on.
    fn take(&mut self, step: Step, now: Duration) -> Result<Option<Wave>, O::Error> {
        if step.is_cancelled {
            self.halt(Stop::Cancelled);
        } else if self.failhard
            && (step.has_lost_one || step.results.iter().any(|result| !result.succeeded()))
        {
            self.halt(Stop::Failhard);
        }
        for result in &step.results {
            self.turns.remove(&result.minion);
            // A minion that may still be at work keeps its slot: the size limits how many run.
            if !(self.has_effects && matches!(result.retcode, Err("unreachable" | "running"))) {
                self.window.release(now);
            }
        }
        self.observer.add(step.results, step.jid)?;
        if let Some(jid) = step.jid.filter(|_| !step.started.is_empty()) {
            self.mark(&step.started, Turn::Sent(jid));
            self.has_progress = true;
            self.observer.published(jid)?;
        }
        if let Some(Wave::Confirmed(targets)) = &step.next {
            if self.stop.is_some() {
                return Ok(None);
            }
            self.mark(targets, Turn::Sending);
            let labels = targets.iter().map(|target| self.labels.of(&target.path));
            self.observer.starting(&Vec::from_iter(labels))?;
        }
        Ok(step.next)
    }

    /// Gives a result to each minion that has none yet.
    fn conclude(self) -> Result<Ending, O::Error> {
        let stop = self.stop.map(|stop| match stop {
            Stop::Failed(error) => Stop::Failed(error.after_progress(self.has_progress)),
            other => other,
        });
        let mut ending = Ending {
            stop,
            not_started: 0,
            not_awaited: 0,
        };
        let why = ending.cause();
        let waiting = self.window.into_waiting().into_iter();
        let waiting = waiting.map(|target| (target.path, Turn::NotSent));
        for (minion, turn) in self.turns.into_iter().chain(waiting) {
            let (count, word, meaning) = match turn {
                Turn::NotSent => (
                    &mut ending.not_started,
                    "skipped",
                    format!("it was not started, as {why}"),
                ),
                Turn::Sending => (
                    &mut ending.not_awaited,
                    "unreachable",
                    "the job may have been published to it, and may run".to_owned(),
                ),
                Turn::Sent(jid) => (
                    &mut ending.not_awaited,
                    "running",
                    format!(
                        "it was started; look for its return with `{}`",
                        lookup_command(jid)
                    ),
                ),
            };
            *count += 1;
            self.observer
                .add(vec![self.labels.missing(&minion, word, &meaning)], None)?;
        }
        Ok(ending)
    }
}
