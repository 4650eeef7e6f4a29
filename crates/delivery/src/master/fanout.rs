//! Gives the bus a job's orders no faster than it carries them.
//!
//! The bus serves its connections in turn. If it got all orders at once, each heartbeat would wait for
//! them and their returns. On a host that is short of CPU the minions would then leave, and their logins
//! would take far more of it still.
//!
//! The pace is that of **marks**, which the master sends to itself through the bus. Unlike answers,
//! they wait for no slow link and no dead minion.

use std::collections::VecDeque;
use std::vec;

use brine_jobs::Job;
use brine_protocol::session::Down;
use brine_protocol::{FleetPath, JobId, Timestamp};

use super::delivery::Progress;
use super::{DispatchState, Effect};

/// A mark follows every so many orders.
pub(super) const STRIDE: u64 = 512;

/// The most orders that may follow the last mark that has come back.
pub(super) const AHEAD: u64 = 4 * STRIDE;

/// The orders that wait for one user, oldest first. A job is here until its deadline at most.
struct Line {
    who: String,
    jobs: VecDeque<(JobId, vec::IntoIter<FleetPath>)>,
}

#[derive(Default)]
pub(super) struct Fanout {
    /// They take turns, so that no user's jobs hold another's back.
    lines: VecDeque<Line>,
    /// How many orders this bus has been given, and how many of them are before a mark that came back.
    given: u64,
    carried: u64,
}

impl Fanout {
    pub(super) fn add(&mut self, job: &Job, minions: Vec<FleetPath>) {
        let orders = (job.id, minions.into_iter());
        match self.lines.iter_mut().find(|line| line.who == job.who) {
            Some(line) => line.jobs.push_back(orders),
            None => self.lines.push_back(Line {
                who: job.who.clone(),
                jobs: [orders].into(),
            }),
        }
    }

    /// The order whose turn it is, if the bus has room.
    fn next(&mut self) -> Option<(JobId, FleetPath)> {
        while self.given.saturating_sub(self.carried) < AHEAD {
            let line = self.lines.front_mut()?;
            let Some((job, minions)) = line.jobs.front_mut() else {
                self.lines.pop_front();
                continue;
            };
            let Some(minion) = minions.next() else {
                line.jobs.pop_front();
                continue;
            };
            let order = (*job, minion);
            self.lines.rotate_left(1);
            return Some(order);
        }
        None
    }
}

impl DispatchState {
    /// An [`Effect::Mark`] has come back.
    pub fn marked(&mut self, mark: u64, now: Timestamp) {
        self.fanout.carried = self.fanout.carried.max(mark);
        self.give_orders(now);
    }

    /// The bus may drop marks, so while orders wait it is given another.
    pub(super) fn tick_fanout(&mut self, now: Timestamp) {
        self.fanout.lines.retain_mut(|line| {
            line.jobs.retain(|(job, _)| {
                let delivery = self.deliveries.get_mut(job);
                let delivery = delivery.filter(|delivery| delivery.may_start(now));
                delivery.map(|delivery| delivery.waits(now)).is_some()
            });
            !line.jobs.is_empty()
        });
        if !self.fanout.lines.is_empty() {
            self.effects.push_back(Effect::Mark(self.fanout.given));
        }
    }

    /// An order may have waited, so all that allowed it is checked again.
    pub(super) fn give_orders(&mut self, now: Timestamp) {
        while let Some((job, minion)) = self.fanout.next() {
            if let Some(delivery) = self.deliveries.get(&job)
                && delivery.may_start(now)
                && delivery.progress.get(&minion) == Some(&Progress::Sent)
                && let Some(peer) = self.sessions.of(&minion)
                && delivery.may_go_to(peer)
            {
                self.effects.extend(peer.tell(Down::Job(delivery.order())));
                self.fanout.given += 1;
                if self.fanout.given.is_multiple_of(STRIDE) {
                    self.effects.push_back(Effect::Mark(self.fanout.given));
                }
            }
        }
    }
}
