//! Large messages in parts, to and from minions of level 2.

use std::sync::Arc;
use std::time::Duration;

use brine_protocol::parts::{Assembly, Part, Position};
use brine_protocol::session::{Down, MAX_MESSAGE_BYTES};
use brine_protocol::{CHUNK_BYTES, JobId, SessionId, Timestamp};

use super::DispatchState;
use crate::pacer::Pacer;

/// Past this many bytes in unfinished messages, only those of the size of a chunk can go on. Larger
/// ones are dropped, and sent again.
const MAX_ASSEMBLING: usize = 256 << 20;

/// An unfinished message is dropped after this long without a part.
const IDLE: Duration = Duration::from_secs(60);

/// What one session sends and is sent in parts.
#[derive(Default)]
pub(super) struct Transfers {
    assembly: Assembly,
    pacer: Pacer<JobId>,
    last_part: Option<Timestamp>,
}

/// The pacer counts in spans.
fn span(now: Timestamp) -> Duration {
    Duration::from_micros(now.micros().unsigned_abs())
}

impl DispatchState {
    /// Returns the message that this part completes, if any.
    pub(super) fn assemble(
        &mut self,
        session: SessionId,
        part: Part,
        now: Timestamp,
    ) -> Option<Vec<u8>> {
        let peer = self.sessions.get(session)?;
        self.effects
            .extend(peer.tell(Down::PartHeard(part.position())));
        // A minion's parts are a quarter of its window.
        self.large_returns
            .narrow(&session, 4 * part.bytes.len(), now);
        let limit = match self.assembling < MAX_ASSEMBLING {
            true => MAX_MESSAGE_BYTES,
            false => 2 * CHUNK_BYTES,
        };
        let transfers = self.transfers.entry(session).or_default();
        transfers.last_part = Some(now);
        self.assembling -= transfers.assembly.bytes();
        let whole = transfers.assembly.add(part, limit);
        self.assembling += transfers.assembly.bytes();
        whole
    }

    pub(super) fn send_in_parts(
        &mut self,
        session: SessionId,
        job: JobId,
        order: Arc<[u8]>,
        now: Timestamp,
    ) {
        let transfers = self.transfers.entry(session).or_default();
        transfers.pacer.push(job, || order);
        self.send_parts(session, now);
    }

    pub(super) fn part_heard(&mut self, session: SessionId, position: Position, now: Timestamp) {
        let (Some(Transfers { pacer, .. }), Some(peer)) =
            (self.transfers.get_mut(&session), self.sessions.get(session))
        else {
            return;
        };
        pacer.heard(position, span(now));
        for job in pacer.keys() {
            self.large_orders
                .narrow(&(*job, peer.minion.clone()), pacer.window(), now);
        }
        self.send_parts(session, now);
    }

    fn send_parts(&mut self, session: SessionId, now: Timestamp) {
        let (Some(Transfers { pacer, .. }), Some(peer)) =
            (self.transfers.get_mut(&session), self.sessions.get(session))
        else {
            return;
        };
        pacer.retain(|job| {
            self.deliveries
                .get(job)
                .is_some_and(|one| one.may_start(now))
        });
        let parts = pacer.take_due(span(now)).into_iter();
        self.effects
            .extend(parts.filter_map(|part| peer.tell(Down::Part(part))));
    }

    /// A session keeps its entry for as long as it lasts, as the numbers of its messages must go on.
    pub(super) fn tick_transfers(&mut self, now: Timestamp) {
        let mut overdue = Vec::new();
        self.assembling = 0;
        self.transfers.retain(|session, transfers| {
            if self.sessions.get(*session).is_none() {
                return false;
            }
            if transfers
                .last_part
                .take_if(|then| then.plus(IDLE) < now)
                .is_some()
                && transfers.assembly.bytes() > 0
            {
                transfers.assembly.abandon();
            }
            self.assembling += transfers.assembly.bytes();
            overdue.extend((transfers.pacer.wake_at() <= span(now)).then_some(*session));
            true
        });
        overdue
            .into_iter()
            .for_each(|session| self.send_parts(session, now));
    }
}
