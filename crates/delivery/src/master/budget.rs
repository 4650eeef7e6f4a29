//! How many jobs each user may have within their ttl. Every master holds those in memory.

use brine_protocol::Timestamp;
use brine_protocol::share::has_share;

use super::DispatchState;

/// What all users share. Root may have as many, whatever the others hold.
pub const MAX_STARTABLE_JOBS: usize = 20_000;

/// What they share of the jobs that still await a minion. It is below what a link to a branch can
/// follow at once.
const MAX_UNFINISHED_JOBS: usize = 5_000;

/// A user may always have this many.
const FLOOR: usize = 16;

/// A job counts once more for each so many bytes of its arguments.
const BYTES_OF_ONE: usize = 64 << 10;

/// Why a user may not publish one more job now.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Excess {
    #[error("{0} jobs are within their ttl, which is the limit")]
    OfAll(usize),
    #[error(
        "this user has their share of the jobs that are within their ttl, or that await a minion; wait, or use a shorter timeout"
    )]
    OfUser,
}

/// One user's jobs, and everyone's.
#[derive(Default)]
struct Usage {
    own: usize,
    total: usize,
}

impl Usage {
    fn add(&mut self, cost: usize, is_own: bool) {
        self.total += cost;
        self.own += cost * usize::from(is_own);
    }

    fn has_room(&self, capacity: usize) -> bool {
        self.own < FLOOR || has_share(self.own, self.total, capacity)
    }
}

impl DispatchState {
    /// `is_unlimited` is for root, whom only root's own jobs can hold back.
    pub fn excess_of(&self, who: &str, is_unlimited: bool, now: Timestamp) -> Option<Excess> {
        let (mut startable, mut unfinished) = <(Usage, Usage)>::default();
        for delivery in self
            .deliveries
            .values()
            .filter(|one| one.is_within_ttl(now))
        {
            let bytes = delivery.bulk.or(delivery.shed);
            let bytes = bytes.filter(|_| !is_unlimited).unwrap_or(0);
            let (cost, is_own) = (1 + bytes / BYTES_OF_ONE, delivery.job.who == who);
            startable.add(cost, is_own);
            unfinished.add(cost * usize::from(delivery.unheard > 0), is_own);
        }
        if is_unlimited {
            return (startable.own >= MAX_STARTABLE_JOBS).then_some(Excess::OfAll(startable.own));
        }
        let has_room =
            startable.has_room(MAX_STARTABLE_JOBS) && unfinished.has_room(MAX_UNFINISHED_JOBS);
        (!has_room).then_some(Excess::OfUser)
    }
}
