//! Runs many seeds, on all cores.

use std::ops::Range;
use std::time::Duration;

use parking_lot::Mutex;

use crate::{Counts, Options, Run};

#[derive(Debug, Default)]
pub struct Sweep {
    pub steps: u64,
    pub virtual_time: Duration,
    pub counts: Counts,
    /// The runs that broke a promise, in the order of their seeds.
    pub failures: Vec<Run>,
}

pub fn sweep(seeds: Range<u64>, options: Options) -> Sweep {
    let seeds = Mutex::new(seeds);
    let total = Mutex::new(Sweep::default());
    let next_seed = || seeds.lock().next();
    let work = || {
        while let Some(seed) = next_seed() {
            let run = crate::run(seed, options);
            let mut total = total.lock();
            total.steps += run.steps;
            total.virtual_time += run.virtual_time;
            total.counts.add(&run.counts);
            if run.violation.is_some() {
                total.failures.push(run);
            }
        }
    };
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(work);
        }
    });
    let mut total = total.into_inner();
    total.failures.sort_by_key(|run| run.seed);
    total
}
