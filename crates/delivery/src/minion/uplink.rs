//! Decides which of a minion's messages go at once, and which in paced parts.

use std::time::Duration;

use brine_protocol::parts::Position;
use brine_protocol::session::{BULK_BYTES, Up};
use brine_protocol::{JobId, codec};

use crate::pacer::Pacer;

/// A result of at most this size always goes at once.
const TINY_BYTES: usize = 512;

/// Between two pulses, so many bytes of results up to [`BULK_BYTES`] go at once. A small job then
/// does not wait for a large one, and a flood of small ones cannot hold up the heartbeats.
const ALLOWANCE: usize = 2 * BULK_BYTES;

/// What a paced message is about.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Subject {
    Grains,
    Completion(JobId),
    Chunk(JobId, u32),
}

#[derive(Default)]
pub(super) struct Uplink {
    pacer: Pacer<Subject>,
    /// Of the allowance.
    used: usize,
}

impl Uplink {
    /// Whether a large message is under way. The next waits for it, and so does a request for credit.
    pub(super) fn is_busy(&self) -> bool {
        self.pacer.holds_more_than(BULK_BYTES + TINY_BYTES)
    }

    pub(super) fn pulse_came(&mut self) {
        self.used = 0;
    }

    /// Takes the large messages out of `due`, and adds the parts that may go now.
    pub(super) fn pace(&mut self, due: &mut Vec<Up>, now: Duration) {
        due.retain(|message| {
            let (subject, bytes) = match message {
                Up::Grains(grains) => (Subject::Grains, grains.size()),
                Up::Completed(job, completion) => (Subject::Completion(*job), completion.size()),
                Up::Chunk(job, chunk) => (Subject::Chunk(*job, chunk.index), chunk.bytes.len()),
                _ => return true,
            };
            if bytes <= TINY_BYTES {
                return true;
            }
            let goes_at_once = bytes <= BULK_BYTES && self.used + bytes <= ALLOWANCE;
            if goes_at_once {
                self.used += bytes;
            } else {
                self.pacer
                    .push(subject, || codec::encode_leveled(message).into());
            }
            goes_at_once
        });
        due.extend(self.pacer.take_due(now).into_iter().map(Up::Part));
    }

    /// Returns the messages that have now arrived whole.
    pub(super) fn heard(&mut self, position: Position, now: Duration) -> Vec<Subject> {
        self.pacer.heard(position, now)
    }

    pub(super) fn wake_at(&self) -> Duration {
        self.pacer.wake_at()
    }
}
