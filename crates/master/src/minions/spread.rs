//! Spreads the minions out again, after a master has returned or joined.
//!
//! A crowded master asks some of its minions to try another. That one takes them only while it has
//! less than its share, so they do not swing back and forth.

use std::convert::Infallible;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::sleep;

use super::Minions;
use crate::cluster::ClusterView;

const ROUND: Duration = Duration::from_secs(5);

/// A master is crowded with a tenth more than the mean, and at least this many more.
const LEAST_EXCESS: usize = 8;

#[derive(Debug, Default, PartialEq)]
struct Balance {
    /// How many minions to ask in this round.
    to_ask: usize,
    room: usize,
}

fn balance(own: usize, total: usize, masters: usize) -> Balance {
    let mean = total.div_ceil(masters);
    let excess = own.saturating_sub(mean);
    let is_crowded = excess > LEAST_EXCESS.max(mean / 10);
    Balance {
        to_ask: if is_crowded {
            excess.min(LEAST_EXCESS.max(own / 5))
        } else {
            0
        },
        room: mean.saturating_sub(own),
    }
}

impl Minions {
    pub(crate) async fn spread(&self) -> Infallible {
        let cluster = &self.cluster;
        let mut last_total = 0_usize;
        loop {
            sleep(ROUND).await;
            let others = cluster.others();
            let count = async |member| {
                let report = cluster.report_of(member).await?;
                (member.votes && cluster.is_fit_by(member, &report))
                    .then_some(report.figures.minions_connected)
            };
            let counts = Vec::from_iter(
                join_all(others.iter().map(count))
                    .await
                    .into_iter()
                    .flatten(),
            );
            let own = self.dispatch.attached();
            let total = own + counts.iter().sum::<usize>();
            let Balance { to_ask, room } = balance(own, total, counts.len() + 1);
            self.room.store(room, Ordering::Relaxed);
            // While minions are still logging in, more logins would only slow them.
            let is_settled =
                std::mem::replace(&mut last_total, total).abs_diff(total) <= total / 50;
            if to_ask > 0 && is_settled && cluster.is_fit() {
                let now = cluster.clock.now();
                self.dispatch
                    .with_state(move |state| state.ask_to_move(to_ask, now))
                    .await;
            }
        }
    }

    /// Whether to take one more minion from a crowded master.
    pub(crate) fn take_room(&self) -> bool {
        let take = |room: usize| room.checked_sub(1);
        self.room
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, take)
            .is_ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fleet_evens_out_in_a_few_rounds_and_then_rests() {
        let mut counts = [5000, 5000, 0];
        for _ in 0..4 {
            let mut room = balance(counts[2], 10_000, 3).room;
            for crowded in 0..2 {
                let moved = balance(counts[crowded], 10_000, 3).to_ask.min(room);
                (counts[crowded], counts[2], room) =
                    (counts[crowded] - moved, counts[2] + moved, room - moved);
            }
        }
        assert!(
            counts.iter().all(|count| (3000..3700).contains(count)),
            "{counts:?}"
        );
        assert_eq!(counts.map(|own| balance(own, 10_000, 3).to_ask), [0; 3]);
        assert_eq!(balance(9, 9, 3), Balance::default());
    }
}
