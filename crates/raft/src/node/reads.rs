//! Lets many reads share one confirmation of the leader's quorum.

use parking_lot::Mutex;
use tokio::sync::Semaphore;

/// The most confirmations under way. With several, one that hangs holds nobody up, and a few
/// readers never wait for each other.
const MAX_ROUNDS: usize = 4;

pub(super) struct Reads {
    permits: Semaphore,
    rounds: Mutex<Rounds>,
}

#[derive(Default)]
struct Rounds {
    begun: u64,
    /// The number of the newest round that has succeeded, and the index that it gave.
    confirmed: (u64, u64),
}

impl Reads {
    pub(super) fn new() -> Self {
        Self {
            permits: Semaphore::new(MAX_ROUNDS),
            rounds: Mutex::default(),
        }
    }

    /// The index that a round gave which began after this call did. An earlier round could lack
    /// a change that the caller has seen.
    pub(super) async fn index(&self, ask_leader: impl Future<Output = Option<u64>>) -> Option<u64> {
        let too_early = self.rounds.lock().begun;
        let _permit = self.permits.acquire().await;
        let number = {
            let mut rounds = self.rounds.lock();
            if rounds.confirmed.0 > too_early {
                return Some(rounds.confirmed.1);
            }
            rounds.begun += 1;
            rounds.begun
        };
        let index = ask_leader.await?;
        let mut rounds = self.rounds.lock();
        rounds.confirmed = rounds.confirmed.max((number, index));
        Some(index)
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use futures_util::future::join_all;

    use super::*;

    #[tokio::test]
    async fn readers_share_rounds_but_none_that_began_before_them() {
        let (reads, committed, asked) = (Reads::new(), Cell::new(0), Cell::new(0));
        let ask_leader = async || {
            asked.set(asked.get() + 1);
            let index = committed.get();
            tokio::task::yield_now().await;
            Some(index)
        };
        let read = async |_| {
            committed.set(committed.get() + 1);
            let seen = committed.get();
            assert!(reads.index(ask_leader()).await >= Some(seen));
        };
        join_all((0..1000).map(read)).await;
        assert!(asked.get() <= 2 * MAX_ROUNDS, "{} rounds", asked.get());
    }
}
