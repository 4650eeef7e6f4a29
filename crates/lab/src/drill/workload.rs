//! What operators do while the faults strike: at each master, one changes keys and one runs jobs.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use brine_checker::Action;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::operator::{Operator, Order};

/// The pauses between one client's commands, in milliseconds.
const KEY_PAUSE: Range<u64> = 100..500;
const JOB_PAUSE: Range<u64> = 300..1100;

/// Short enough that faults make minions offline and unreachable.
const HASTY: Duration = Duration::from_secs(2);

/// For jobs that have to succeed. They end at the last return.
pub(super) const PATIENT: Duration = Duration::from_secs(60);

/// Threads that each repeat one step. Dropping it waits for the steps that are under way.
#[derive(Default)]
pub(super) struct Workers {
    is_stopped: Arc<AtomicBool>,
    threads: Vec<JoinHandle<()>>,
}

impl Workers {
    /// The step returns how long to pause after it.
    pub(super) fn repeat(&mut self, mut step: impl FnMut() -> Duration + Send + 'static) {
        let is_stopped = self.is_stopped.clone();
        self.threads.push(thread::spawn(move || {
            while !is_stopped.load(Ordering::Relaxed) {
                thread::park_timeout(step());
            }
        }));
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        self.is_stopped.store(true, Ordering::Relaxed);
        self.threads.iter().for_each(|one| one.thread().unpark());
        for thread in self.threads.drain(..) {
            if let Err(panic) = thread.join() {
                std::panic::resume_unwind(panic);
            }
        }
    }
}

struct Client {
    operator: Arc<Operator>,
    master: usize,
    steady: Vec<String>,
    churned: Vec<String>,
    is_patient: bool,
    rng: StdRng,
}

pub(super) fn start(
    workers: &mut Workers,
    operator: &Arc<Operator>,
    is_patient: bool,
    rng: &mut StdRng,
) {
    let roles = operator.history.lock().clone();
    for master in 0..operator.desks.len() {
        for (step, pause) in [
            (Client::tend_keys as fn(&mut Client), KEY_PAUSE),
            (Client::run_job, JOB_PAUSE),
        ] {
            let operator = operator.clone();
            let mut client = Client {
                operator: operator.clone(),
                master,
                steady: roles.steady.clone(),
                churned: roles.churned.clone(),
                is_patient,
                rng: StdRng::from_rng(rng),
            };
            workers.repeat(move || {
                if let Some(_in_use) = operator.desks[master].in_use.try_read() {
                    step(&mut client);
                }
                Duration::from_millis(client.rng.random_range(pause.clone()))
            });
        }
    }
}

impl Client {
    fn tend_keys(&mut self) {
        let (operator, master) = (&self.operator, self.master);
        let key = &self.churned[self.rng.random_range(0..self.churned.len())];
        match self.rng.random_range(0..10) {
            0..3 => operator.list(master),
            3..6 => operator.change(master, Action::Accept, key),
            6..8 => operator.change(master, Action::Delete, key),
            8 => operator.change(master, Action::Reject, key),
            _ => operator.rotate(master),
        }
    }

    fn run_job(&mut self) {
        let (operator, master, rng) = (&self.operator, self.master, &mut self.rng);
        let (kind, pick) = (rng.random_range(0..10), rng.random_range(0..8));
        let everyone = [&self.steady[..], &self.churned].concat();
        let some: Vec<_> = everyone.sample(rng, 3).cloned().collect();
        let work = Some(format!("sleep {}", [0.0, 0.0, 0.2, 1.0][pick % 4]));
        let (targets, timeout) = match kind {
            0 => {
                let recent = operator
                    .published()
                    .into_iter()
                    .rev()
                    .take(pick + 1)
                    .next_back();
                return recent
                    .iter()
                    .for_each(|job| drop(operator.look_up(master, job)));
            }
            1..4 => (None, None),
            4 => (Some(some), None),
            // A wait for a minion that is revoked meanwhile lasts for the whole timeout.
            _ if self.is_patient => (Some(self.steady.clone()), Some(PATIENT)),
            5..7 => (None, Some(HASTY)),
            7..9 => (Some(self.steady.clone()), Some(HASTY)),
            _ => (Some(some), Some(HASTY)),
        };
        let order = Order {
            targets,
            work,
            timeout,
        };
        operator.publish(master, order);
    }
}
