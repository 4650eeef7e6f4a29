//! Gathers deliveries and completions into few large entries of the job history.

use brine_jobs::Fact;
use brine_protocol::roster::Grains;
use brine_protocol::{Chunk, FleetPath, JobId, Level, LogIndex, Outcome};
use indexmap::IndexMap;

use super::delivery::Delivery;

/// Once this many bytes wait to be written, further completions are dropped. Their minions send
/// them again.
const MAX_PENDING_BYTES: usize = 64 << 20;

/// An entry takes no further completion once it holds this many bytes. Masters copy whole entries,
/// so this is the most that a broken link loses.
const ENTRY_BYTES: usize = 256 << 10;

/// A batch of this many bytes is written without waiting for more.
const LARGE_BYTES: usize = 1 << 20;

pub struct Batch {
    pub facts: Vec<(JobId, Fact)>,
    /// Each with the index at which its minion was accepted.
    pub grains: IndexMap<FleetPath, (LogIndex, Grains)>,
    pub durable: bool,
    pub followups: Vec<Followup>,
}

/// What to do once a batch is written here or, with `needs_majority`, on a majority.
#[derive(Debug, PartialEq)]
pub struct Followup {
    pub(super) job: JobId,
    pub(super) step: Step,
    pub(super) minions: Vec<FleetPath>,
    pub needs_majority: bool,
}

impl Followup {
    /// The job, if the step is to send it.
    pub fn job_to_send(&self) -> Option<JobId> {
        (self.step == Step::Send).then_some(self.job)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Step {
    Send,
    ConfirmChunk(u32),
    Confirm,
}

#[derive(Default)]
pub(super) struct Pending {
    jobs: IndexMap<JobId, News>,
    grains: IndexMap<FleetPath, (LogIndex, Grains)>,
    bytes: usize,
}

struct News {
    has_effects: bool,
    needs_majority: bool,
    sent: Vec<FleetPath>,
    outdated: Vec<(FleetPath, Level)>,
    chunks: Vec<(FleetPath, Chunk)>,
    completed: Vec<(FleetPath, Outcome)>,
}

impl Pending {
    fn news(&mut self, delivery: &Delivery) -> &mut News {
        self.jobs.entry(delivery.job.id).or_insert_with(|| News {
            has_effects: delivery.has_effects(),
            needs_majority: !delivery.job.allow_stale,
            sent: Vec::new(),
            outdated: Vec::new(),
            chunks: Vec::new(),
            completed: Vec::new(),
        })
    }

    pub(super) fn sent(&mut self, delivery: &Delivery, minion: FleetPath) {
        self.news(delivery).sent.push(minion);
    }

    pub(super) fn outdated(&mut self, delivery: &Delivery, minion: FleetPath, level: Level) {
        self.news(delivery).outdated.push((minion, level));
    }

    pub(super) fn completed(
        &mut self,
        delivery: &Delivery,
        minion: FleetPath,
        completion: Outcome,
    ) {
        self.bytes += completion.size();
        self.news(delivery).completed.push((minion, completion));
    }

    pub(super) fn chunk(&mut self, delivery: &Delivery, minion: FleetPath, chunk: Chunk) {
        self.bytes += chunk.bytes.len();
        self.news(delivery).chunks.push((minion, chunk));
    }

    pub(super) fn grains(&mut self, minion: FleetPath, since: LogIndex, grains: Grains) {
        self.bytes += grains.size();
        self.grains.insert(minion, (since, grains));
    }

    pub(super) fn is_empty(&self) -> bool {
        self.jobs.is_empty() && self.grains.is_empty()
    }

    pub(super) fn has_facts(&self) -> bool {
        !self.jobs.is_empty()
    }

    pub(super) fn is_large(&self) -> bool {
        self.bytes >= LARGE_BYTES
    }

    pub(super) fn is_full(&self) -> bool {
        self.bytes >= MAX_PENDING_BYTES
    }

    pub(super) fn into_batch(self) -> Option<Batch> {
        if self.is_empty() {
            return None;
        }
        let mut batch = Batch {
            facts: Vec::new(),
            grains: self.grains,
            durable: false,
            followups: Vec::new(),
        };
        for (
            job,
            News {
                has_effects,
                needs_majority,
                sent,
                outdated,
                chunks,
                completed,
            },
        ) in self.jobs
        {
            if has_effects {
                batch.durable = true;
                let completers = completed.iter().map(|(minion, _)| minion.clone()).collect();
                for (step, minions) in [(Step::Send, sent.clone()), (Step::Confirm, completers)] {
                    if !minions.is_empty() {
                        batch.followups.push(Followup {
                            job,
                            step,
                            minions,
                            needs_majority,
                        });
                    }
                }
            }
            for (minion, chunk) in chunks {
                let step = Step::ConfirmChunk(chunk.index);
                batch.followups.push(Followup {
                    job,
                    step,
                    minions: vec![minion.clone()],
                    needs_majority,
                });
                batch.facts.push((job, Fact::Chunk(minion, chunk)));
            }
            if !outdated.is_empty() {
                batch.facts.push((job, Fact::Outdated(outdated)));
            }
            if !sent.is_empty() {
                batch.facts.push((job, Fact::Sent(sent)));
            }
            batch
                .facts
                .extend(split(completed).map(|part| (job, Fact::Heard(part))));
        }
        Some(batch)
    }
}

fn split(completed: Vec<(FleetPath, Outcome)>) -> impl Iterator<Item = Vec<(FleetPath, Outcome)>> {
    let mut rest = completed.into_iter();
    std::iter::from_fn(move || {
        let (mut part, mut bytes) = (Vec::new(), 0);
        while bytes < ENTRY_BYTES
            && let Some((minion, completion)) = rest.next()
        {
            bytes += minion.as_str().len() + completion.size();
            part.push((minion, completion));
        }
        (!part.is_empty()).then_some(part)
    })
}
