//! Back-pressure: large jobs go down, and large returns come up, each under a [`Window`].
//!
//! [`Window`]: crate::dispatch::window::Window

use brine_protocol::session::{Down, MAX_MESSAGE_BYTES};
use brine_protocol::{FleetPath, JobId, SessionId, Timestamp};

use super::{Courier, Effect};
use crate::dispatch::delivery::Progress;

impl Courier {
    /// A large job queues only once its minion has answered a probe. Silent minions would fill the
    /// window, and keep the job from the others until its deadline.
    pub(super) fn call_for(&mut self, order: (JobId, FleetPath)) {
        if !self.large_orders.holds(&order)
            && let Some(member) = self.sessions.of(&order.1)
        {
            if !member.called_for.contains(&order.0) {
                member.called_for.push(order.0);
            }
            self.effects
                .push_back(Effect::Send(member.session.clone(), Down::Probe));
        }
    }

    pub(super) fn queue_large_orders(&mut self, minion: &FleetPath, jobs: Vec<JobId>) {
        for job in jobs {
            if let Some(bytes) = self.deliveries.get(&job).and_then(|delivery| delivery.bulk) {
                self.large_orders.ask((job, minion.clone()), bytes);
            }
        }
    }

    pub(super) fn wants_room(&mut self, session: SessionId, bytes: usize) {
        self.large_returns.finish(&session);
        if bytes > 0 {
            self.large_returns
                .ask(session, bytes.min(MAX_MESSAGE_BYTES));
        }
    }

    /// Lets go what has room now. Returns also wait for a job history that is behind.
    pub(in crate::dispatch) fn admit_bulk(&mut self, now: Timestamp) {
        while !self.pending.is_large()
            && let Some(session) = self.large_returns.admit(now)
        {
            match self.sessions.get(session) {
                Some(member) => self
                    .effects
                    .push_back(Effect::Send(member.session.clone(), Down::Credit)),
                None => drop(self.large_returns.cancel(&session)),
            }
        }
        while let Some(key) = self.large_orders.admit(now) {
            let (job, minion) = &key;
            if let Some(delivery) = self.deliveries.get(job)
                && delivery.may_start(now)
                && delivery.progress.get(minion) == Some(&Progress::Sent)
                && let Some(member) = self.sessions.of(minion)
                && delivery.is_for(member)
            {
                let order = Down::Job(delivery.order());
                self.effects
                    .push_back(Effect::Send(member.session.clone(), order));
            } else {
                self.large_orders.cancel(&key);
            }
        }
    }
}
