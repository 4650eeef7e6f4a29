//! Sends a job to the minions that are to get it.

use brine_protocol::session::Announcement;
use brine_protocol::{FleetPath, JobId, TargetRef, Timestamp};

use super::delivery::{Delivery, Progress};
use super::{DispatchState, Effect, update_key};

impl DispatchState {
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
                .map(|TargetRef { path: minion, .. }| minion.clone())
                .collect()
        } else {
            self.sessions
                .attached()
                .map(|peer| peer.minion.clone())
                .collect()
        };
        self.offer(job, minions, now);
    }

    /// A job with side effects goes out only once a majority has stored to whom. Even if this master
    /// dies, any majority can then tell a minion that never got the job from one that may have.
    pub(super) fn offer(&mut self, job: JobId, mut minions: Vec<FleetPath>, now: Timestamp) {
        let is_ready = |delivery: &&mut Delivery| {
            delivery.may_start(now) && delivery.job.ledger_index <= self.ledger_index
        };
        let Some(delivery) = self.deliveries.get_mut(&job).filter(is_ready) else {
            return;
        };
        minions.retain(|minion| {
            let peer = self.sessions.of(minion);
            let Some(peer) = peer.filter(|peer| delivery.is_awaited_from(peer)) else {
                return false;
            };
            match delivery.progress.get(minion) {
                None if !delivery.may_go_to(peer) => {
                    delivery.progress.insert(minion.clone(), Progress::Outdated);
                    self.pending.outdated(delivery, minion.clone(), peer.level);
                    false
                }
                Some(_) if !delivery.may_go_to(peer) => false,
                None | Some(Progress::Outdated) => {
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
                .is_some_and(|peer| delivery.may_go_to(peer))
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
        if !delivery.is_worth_a_broadcast() || minions.len() != self.sessions.count_attached() {
            self.fanout.add(&delivery.job, minions);
            return self.give_orders(now);
        }
        for peer in self.sessions.attached() {
            self.effects.extend(update_key(peer, &self.aes_key));
        }
        let announcement = Announcement {
            order: delivery.order(),
            attached: self.sessions.last_serial(),
        };
        self.effects
            .push_back(Effect::Broadcast(announcement, self.aes_key.clone()));
    }

    /// Repeats each job whose time for that has come, to the minions that have not answered.
    pub(super) fn send_again(&mut self, now: Timestamp) {
        let mut large = Vec::new();
        for delivery in self.deliveries.values_mut() {
            delivery.shed(now);
            let minions = delivery.unanswered(now);
            if delivery.bulk.is_some() {
                large.extend(minions.into_iter().map(|minion| (delivery.job.id, minion)));
            } else if !minions.is_empty() {
                self.fanout.add(&delivery.job, minions);
            }
        }
        self.give_orders(now);
        large.into_iter().for_each(|order| self.call_for(order));
    }
}
