//! Sends a job to the minions that are to get it.

use brine_protocol::session::{Announcement, Down};
use brine_protocol::{FleetPath, JobId, Timestamp};

use super::{Courier, Effect, update_key};
use crate::dispatch::delivery::{Delivery, Progress};

impl Courier {
    pub(super) fn offer_to_all(&mut self, job: JobId, now: Timestamp) {
        let Some(delivery) = self
            .deliveries
            .get(&job)
            .filter(|delivery| delivery.may_start(now))
        else {
            return;
        };
        let targets = &delivery.job.matched.targets;
        let minions = if targets.len() < self.sessions.count_attached() {
            targets
                .iter()
                .map(|brine_protocol::TargetRef { path: minion, .. }| minion.clone())
                .collect()
        } else {
            self.sessions
                .attached()
                .map(|member| member.minion.clone())
                .collect()
        };
        self.offer(job, minions, now);
    }

    /// A job with side effects goes out only once a majority knows to whom. Any majority can then
    /// tell a minion that never got it from one that may have, though this master be dead.
    pub(super) fn offer(&mut self, job: JobId, mut minions: Vec<FleetPath>, now: Timestamp) {
        let is_ready = |delivery: &&mut Delivery| {
            delivery.may_start(now) && delivery.job.ledger_index <= self.ledger_index
        };
        let Some(delivery) = self.deliveries.get_mut(&job).filter(is_ready) else {
            return;
        };
        delivery.catch_up();
        minions.retain(|minion| {
            if !self
                .sessions
                .of(minion)
                .is_some_and(|member| delivery.is_awaited_from(member))
            {
                return false;
            }
            match delivery.progress.get(minion) {
                None => {
                    delivery
                        .progress
                        .insert(minion.clone(), Progress::Recording);
                    self.pending.sent(delivery, minion.clone());
                    !delivery.has_effects()
                }
                // It is back in a new session, and may have crashed before it noted the job.
                Some(Progress::Sent | Progress::Started) => true,
                Some(Progress::Recording | Progress::Completing | Progress::Stored) => false,
            }
        });
        self.send(job, minions, now);
    }

    pub(super) fn send(&mut self, job: JobId, mut minions: Vec<FleetPath>, now: Timestamp) {
        let Some(delivery) = self
            .deliveries
            .get_mut(&job)
            .filter(|delivery| delivery.may_start(now))
        else {
            return;
        };
        minions.retain(|minion| {
            let Some(progress @ (Progress::Recording | Progress::Sent | Progress::Started)) =
                delivery.progress.get_mut(minion)
            else {
                return false;
            };
            *progress = Progress::Sent;
            self.sessions
                .of(minion)
                .is_some_and(|member| delivery.is_for(member))
        });
        if minions.is_empty() {
            return;
        }
        delivery.sent(minions.len(), now);
        if delivery.bulk.is_some() {
            for key in minions.into_iter().map(|minion| (job, minion)) {
                // It may have been on its way to an earlier session.
                self.large_orders.cancel(&key);
                self.call_for(key);
            }
            return;
        }
        let (order, as_one) = (
            delivery.order(),
            delivery.is_for_everyone() && minions.len() == self.sessions.count_attached(),
        );
        for minion in &minions {
            let Some(member) = self.sessions.of(minion) else {
                continue;
            };
            if as_one {
                self.effects.extend(update_key(member, &self.aes_key));
            } else {
                self.effects.push_back(Effect::Send(
                    member.session.clone(),
                    Down::Job(order.clone()),
                ));
            }
        }
        if as_one {
            let announcement = Announcement {
                order,
                attached: self.sessions.last_serial(),
            };
            self.effects
                .push_back(Effect::Broadcast(announcement, self.aes_key.clone()));
        }
    }
}
