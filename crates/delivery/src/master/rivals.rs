//! Finds clones among the attached minions: two live processes with one id and key.

use brine_protocol::login::Instance;
use brine_protocol::session::{Dismissal, Down};
use brine_protocol::{FleetPath, Timestamp};

use super::DispatchState;
use super::sessions::MinionSession;

/// A process that is, or wants to be, attached under an id.
pub type Claim = (FleetPath, Instance);

impl DispatchState {
    /// The minions that attached after the serial `counted`, and the last serial.
    pub fn claims_after(&mut self, counted: u64) -> (Vec<Claim>, u64) {
        let last = self.sessions.last_serial();
        if last == counted {
            return (Vec::new(), last);
        }
        let new = self
            .sessions
            .attached()
            .filter(|peer| peer.serial > Some(counted));
        (
            new.map(|peer| (peer.minion.clone(), peer.instance))
                .collect(),
            last,
        )
    }

    pub fn probe_rivals(&mut self, claims: &[Claim]) -> Vec<Claim> {
        let mut rivals = Vec::new();
        for claim @ (id, instance) in claims {
            self.standbys.contest(claim);
            if let Some(peer) = self
                .sessions
                .of(id)
                .filter(|peer| peer.instance != *instance)
            {
                self.effects.extend(peer.tell(Down::Probe));
                rivals.push((id.clone(), peer.instance));
            }
        }
        rivals
    }

    /// Of those that are still attached: who has sent a heartbeat since, and who has not.
    pub fn heard_since(
        &mut self,
        claims: Vec<Claim>,
        since: Timestamp,
    ) -> (Vec<Claim>, Vec<Claim>) {
        let (mut heard, mut silent) = (Vec::new(), Vec::new());
        for claim in claims {
            if let Some(peer) = self.holder_of(&claim) {
                if peer.heard >= since {
                    &mut heard
                } else {
                    &mut silent
                }
                .push(claim);
            }
        }
        (heard, silent)
    }

    pub fn supersede(&mut self, claims: &[Claim]) {
        for claim in claims {
            if let Some(session) = self.holder_of(claim).map(|peer| peer.session.id()) {
                self.dismiss(session, Dismissal::Superseded);
            }
        }
    }

    fn holder_of(&mut self, (id, instance): &Claim) -> Option<&mut MinionSession> {
        self.sessions
            .of(id)
            .filter(|peer| peer.instance == *instance)
    }
}
