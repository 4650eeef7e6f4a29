//! A tiered cluster in one thread, on virtual time, under faults that a seed decides.
//!
//! Masters run the real `brine-jobflow` on the real `brine-history`, and minions the real
//! `brine-delivery`. This crate gives them an executor, clocks, disks, a network and a model of
//! Raft, and checks the promises as things happen. `docs/simulation.md` says how to use it.

mod checker;
mod dice;
mod disk;
mod executor;
mod faults;
mod held;
mod link;
mod live;
mod machine;
mod master;
mod minion;
mod network;
mod operator;
mod scenario;
mod sweep;
#[cfg(test)]
mod tests;
mod tier;
mod trace;
mod workload;
mod world;

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

pub use self::checker::{Promise, Violation};
use self::executor::Process;
pub use self::sweep::{Sweep, sweep};
pub use self::trace::{Counts, Seen};
use self::world::World;

/// A run that takes more steps than this is caught in a loop.
const MAX_STEPS: u64 = 5_000_000;

#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    /// Whether to print all that happens.
    pub trace: bool,
    pub plant: Option<Plant>,
}

/// A fault in the simulated world that Brine is not meant to survive. It shows that a check works.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Plant {
    /// A power cut empties a minion's journal.
    JournalDoesNotSync,
    /// Masters leave out of their answers to whom they have sent a job.
    PeersHideDeliveries,
    /// Masters acknowledge entries that their disks have not synced.
    AcknowledgesAheadOfDisk,
    /// A master that has lost the others keeps its minions.
    NoMasterGivesWay,
    /// One of several masters may reboot with a wall clock that has been set back.
    ClockBehindAtReboot,
    /// Each master gives another identity to the same action.
    IdsAreNotShared,
    /// A function is still at work when its minion has returned.
    ReturnsComeEarly,
}

impl Plant {
    pub const ALL: [Self; 7] = [
        Self::JournalDoesNotSync,
        Self::PeersHideDeliveries,
        Self::AcknowledgesAheadOfDisk,
        Self::NoMasterGivesWay,
        Self::ClockBehindAtReboot,
        Self::IdsAreNotShared,
        Self::ReturnsComeEarly,
    ];
}

#[derive(Clone, Debug, PartialEq)]
pub struct Run {
    pub seed: u64,
    pub plant: Option<Plant>,
    /// Of every step, and of every line of the trace.
    pub digest: u64,
    pub steps: u64,
    pub virtual_time: Duration,
    pub counts: Counts,
    /// The run ends at the first.
    pub violation: Option<Violation>,
}

impl fmt::Display for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let seed = self.seed;
        let plant = self
            .plant
            .map(|plant| format!(" {plant:?}"))
            .unwrap_or_default();
        match &self.violation {
            None => write!(
                f,
                "seed {seed} keeps every promise; digest {:016x}",
                self.digest
            ),
            Some(violation) => write!(
                f,
                "seed {seed} {violation}\n  replay: cargo run -p brine-sim --example simulate -- {seed}{plant}"
            ),
        }
    }
}

pub fn run(seed: u64, options: Options) -> Run {
    match seed % 4 {
        3 => run_script(seed, options, held::play),
        _ => run_script(seed, options, scenario::play),
    }
}

/// The run is over when `script` returns. It may start more tasks in the process that it is given.
fn run_script(
    seed: u64,
    options: Options,
    script: impl AsyncFnOnce(&Arc<World>, Process) + 'static,
) -> Run {
    dice::seed(seed);
    trace::start(options.trace);
    network::calm();
    let world = World::new(options.plant);
    let mut steps = 0;
    let play = AssertUnwindSafe(|| {
        let (process, world) = (Process::new(), world.clone());
        process.spawn(async move {
            script(&world, process).await;
            process.kill();
        });
        while process.is_alive() && !checker::has_failed() {
            steps += 1;
            if steps > MAX_STEPS || !executor::step() {
                checker::fail(Promise::Progress, "the run does not come to an end".into());
            }
        }
    });
    if catch_unwind(play).is_err() {
        checker::fail(Promise::Progress, "a task panicked".into());
    }
    let (digest, counts) = trace::finish();
    let run = Run {
        seed,
        plant: options.plant,
        digest,
        steps,
        virtual_time: executor::now(),
        counts,
        violation: checker::violation(),
    };
    world.stop();
    executor::reset();
    run
}
