//! Admits a few handshakes at a time. In a storm of logins those that have begun then finish,
//! where otherwise all would crawl along and time out together.

use std::hash::{BuildHasher, RandomState};
use std::net::IpAddr;
use std::pin::pin;
use std::time::Duration;

use brine_wire::WireError;
use brine_wire::tls::{HANDSHAKE_LIMIT, QUEUE_LIMIT};
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::timeout;

/// An address always takes the same lane, so one host that floods holds up few others.
const LANES: usize = 16;
const LANE_WIDTH: usize = 64;

/// A handshake that takes longer goes on, and gives its permit to the next.
const LEASE: Duration = Duration::from_secs(2);

pub(super) struct HandshakeLimiter {
    lanes: [Semaphore; LANES],
    hasher: RandomState,
}

impl HandshakeLimiter {
    pub(super) fn new() -> Self {
        Self {
            lanes: [(); LANES].map(|()| Semaphore::new(LANE_WIDTH)),
            hasher: RandomState::new(),
        }
    }

    /// Waits for a turn. A minion that would have given up by then is dropped, and comes again.
    pub(super) async fn queue(&self, from: IpAddr) -> Result<Turn<'_>, WireError> {
        let lane = &self.lanes[self.hasher.hash_one(from) as usize % LANES];
        let permit = async { lane.acquire().await.map_err(|_| WireError::Closed) };
        WireError::within(QUEUE_LIMIT, permit).await.map(Turn)
    }
}

pub(super) struct Turn<'a>(SemaphorePermit<'a>);

impl Turn<'_> {
    pub(super) async fn pass<T>(
        self,
        handshake: impl Future<Output = Result<T, WireError>>,
    ) -> Result<T, WireError> {
        let mut handshake = pin!(WireError::within(HANDSHAKE_LIMIT, handshake));
        if let Ok(done) = timeout(LEASE, &mut handshake).await {
            return done;
        }
        drop(self.0);
        handshake.await
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::future::pending;

    use futures_util::FutureExt;
    use tokio::task::unconstrained;

    use super::*;

    #[tokio::test]
    async fn a_flood_from_one_address_fills_only_its_own_lane() {
        let (limiter, begun) = (HandshakeLimiter::new(), Cell::new(0));
        let host = |number| IpAddr::from([10, 0, 0, number]);
        let stall = |_| {
            Box::pin(async {
                let turn = limiter.queue(host(0)).await?;
                begun.set(begun.get() + 1);
                turn.pass(pending::<Result<(), _>>()).await
            })
        };
        let mut flood: Vec<_> = (0..2 * LANE_WIDTH).map(stall).collect();
        for caller in &mut flood {
            assert!(unconstrained(caller).now_or_never().is_none());
        }
        assert_eq!(begun.get(), LANE_WIDTH);

        let passes = |number: &u8| {
            unconstrained(limiter.queue(host(*number)))
                .now_or_never()
                .is_some()
        };
        assert!((1..=200).filter(passes).count() > 100);
        assert!(!passes(&0));
        drop(flood);
        assert!(passes(&0));
    }
}
