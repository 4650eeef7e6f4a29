//! Decides the lane of each new entry. No I/O.

use std::collections::HashMap;

use brine_jobs::{Body, Fact, Lane};
use brine_protocol::session::BULK_BYTES;
use brine_protocol::{JobId, Level, codec};

/// A job's bytes are remembered until at least this many later jobs have had returns.
const REMEMBERED: usize = 4096;

/// Roughly what an outcome takes beside its value.
const OUTCOME_BYTES: usize = 64;

/// The bytes that each recent job has returned through this master, in two generations.
#[derive(Default)]
pub(super) struct Sorter([HashMap<JobId, usize>; 2]);

impl Sorter {
    /// Facts that come with their job's publication stay in its lane, and so in their order.
    pub(super) fn sort(&mut self, bodies: Vec<Body>, level: Level) -> Vec<(Lane, Body)> {
        let mut large_job = None;
        let mut lane_of = |body: &Body| {
            let Body::Fact(id, fact) = body else {
                return Lane::Roster;
            };
            let is_bulk = match fact {
                Fact::Published(job) => {
                    large_job = (codec::encode(&job.call).len() > BULK_BYTES).then_some(*id);
                    large_job.is_some()
                }
                Fact::Chunk(_, chunk) => self.count(*id, chunk.bytes.len()) > BULK_BYTES,
                Fact::Heard(heard) => {
                    let sizes = heard.iter().map(|(_, one)| OUTCOME_BYTES + one.size());
                    self.count(*id, sizes.sum()) > BULK_BYTES
                }
                Fact::Sent(_) | Fact::Settled(_) | Fact::Outdated(_) => large_job == Some(*id),
                Fact::Log(entry) => entry.decisions.len() > BULK_BYTES,
                Fact::Event(event) => codec::encode(event).len() > BULK_BYTES,
                Fact::Cancelled(_) | Fact::Paused(..) | Fact::Ended => false,
            };
            if is_bulk { Lane::Bulk } else { Lane::Prompt }
        };
        let sorted = bodies.into_iter().map(|body| {
            let lane = if level.is_one() {
                Lane::Prompt
            } else {
                lane_of(&body)
            };
            (lane, body)
        });
        sorted.collect()
    }

    /// Adds to the job's bytes, and returns them.
    fn count(&mut self, job: JobId, bytes: usize) -> usize {
        let [young, old] = &mut self.0;
        if young.len() >= REMEMBERED {
            *old = std::mem::take(young);
        }
        let total = young
            .entry(job)
            .or_insert_with(|| old.remove(&job).unwrap_or(0));
        *total = total.saturating_add(bytes);
        *total
    }
}

#[cfg(test)]
mod tests {
    use brine_protocol::Outcome;

    use super::*;

    #[test]
    fn many_small_returns_become_bulk_and_another_jobs_do_not() {
        let returns = |job, count| {
            let heard = vec![("web1".parse().unwrap(), Outcome::Interrupted); count];
            Body::Fact(JobId([job; 16]), Fact::Heard(heard))
        };
        let sent = Body::Fact(JobId([1; 16]), Fact::Sent(Vec::new()));
        let bodies = vec![
            returns(1, 200),
            returns(1, 200),
            returns(2, 1),
            sent,
            returns(1, 1),
        ];
        let lanes = |level| {
            let sorted = Sorter::default().sort(bodies.clone(), level);
            Vec::from_iter(sorted.into_iter().map(|(lane, _)| lane))
        };
        use Lane::*;
        assert_eq!(lanes(Level::TWO), [Prompt, Bulk, Prompt, Prompt, Bulk]);
        assert_eq!(lanes(Level::ONE), [Prompt; 5]);
    }
}
