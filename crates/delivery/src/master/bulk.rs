//! Back-pressure: large jobs go down, and large returns come up, each under a [`Window`].
//!
//! [`Window`]: super::window::Window

use brine_protocol::session::{Down, MAX_MESSAGE_BYTES};
use brine_protocol::{FleetPath, JobId, Level, SessionId, Timestamp};

use super::DispatchState;
use super::delivery::Progress;

impl DispatchState {
    /// A large job queues only once its minion has answered a probe. Silent minions would fill the
    /// window, and keep the job from the others until its deadline.
    pub(super) fn call_for(&mut self, order: (JobId, FleetPath)) {
        if !self.large_orders.holds(&order)
            && let Some(peer) = self.sessions.of(&order.1)
        {
            if !peer.called_for.contains(&order.0) {
                peer.called_for.push(order.0);
            }
            self.effects.extend(peer.tell(Down::Probe));
        }
    }

    pub(super) fn queue_large_orders(&mut self, minion: &FleetPath, jobs: Vec<JobId>) {
        for job in jobs {
            if let Some(bytes) = self.deliveries.get(&job).and_then(|delivery| delivery.bulk) {
                self.large_orders.ask((job, minion.clone()), bytes);
            }
        }
    }

    pub(super) fn wants_credit(&mut self, session: SessionId, bytes: usize) {
        self.large_returns.finish(&session);
        if bytes > 0 {
            self.large_returns
                .ask(session, bytes.min(MAX_MESSAGE_BYTES));
        }
    }

    /// Lets large messages go for which the windows have room. Large returns also wait while the
    /// job history is behind.
    pub fn admit_bulk(&mut self, now: Timestamp) {
        while !self.pending.is_large()
            && let Some(session) = self.large_returns.admit(now)
        {
            match self.sessions.get(session) {
                Some(peer) => self.effects.extend(peer.tell(Down::Credit)),
                None => drop(self.large_returns.cancel(&session)),
            }
        }
        while let Some(key) = self.large_orders.admit(now) {
            let (job, minion) = &key;
            if let Some(delivery) = self.deliveries.get(job)
                && delivery.may_start(now)
                && delivery.progress.get(minion) == Some(&Progress::Sent)
                && let Some(peer) = self.sessions.of(minion)
                && delivery.may_go_to(peer)
            {
                if peer.level >= Level::TWO {
                    let (session, order) = (peer.session.id(), delivery.encoded_order());
                    self.send_in_parts(session, *job, order, now);
                } else {
                    self.effects.extend(peer.tell(Down::Job(delivery.order())));
                }
            } else {
                self.large_orders.cancel(&key);
            }
        }
    }
}
