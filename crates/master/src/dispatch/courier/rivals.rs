//! The courier's part in finding clones; see [`crate::clones`].

use brine_protocol::Timestamp;
use brine_protocol::session::{Dismissal, Down};

use super::{Courier, Effect};
use crate::clones::Claim;
use crate::dispatch::sessions::Member;

impl Courier {
    /// The minions that attached after the serial `counted`, and the last serial.
    pub(crate) fn claims_after(&mut self, counted: u64) -> (Vec<Claim>, u64) {
        let last = self.sessions.last_serial();
        if last == counted {
            return (Vec::new(), last);
        }
        let new = self
            .sessions
            .attached()
            .filter(|member| member.serial > Some(counted));
        (
            new.map(|member| (member.minion.clone(), member.instance))
                .collect(),
            last,
        )
    }

    pub(crate) fn probe_rivals(&mut self, claims: &[Claim]) -> Vec<Claim> {
        let mut rivals = Vec::new();
        for (id, instance) in claims {
            if let Some(member) = self
                .sessions
                .of(id)
                .filter(|member| member.instance != *instance)
            {
                self.effects
                    .push_back(Effect::Send(member.session.clone(), Down::Probe));
                rivals.push((id.clone(), member.instance));
            }
        }
        rivals
    }

    /// Of those that are still attached: who has sent a heartbeat since, and who has not.
    pub(crate) fn heard_since(
        &mut self,
        claims: Vec<Claim>,
        since: Timestamp,
    ) -> (Vec<Claim>, Vec<Claim>) {
        let (mut heard, mut silent) = (Vec::new(), Vec::new());
        for claim in claims {
            if let Some(member) = self.holder_of(&claim) {
                if member.heard >= since {
                    &mut heard
                } else {
                    &mut silent
                }
                .push(claim);
            }
        }
        (heard, silent)
    }

    pub(crate) fn supersede(&mut self, claims: &[Claim]) {
        for claim in claims {
            if let Some(session) = self.holder_of(claim).map(|member| member.session.id()) {
                self.dismiss(session, Dismissal::Superseded);
            }
        }
    }

    fn holder_of(&mut self, (id, instance): &Claim) -> Option<&mut Member> {
        self.sessions
            .of(id)
            .filter(|member| member.instance == *instance)
    }
}
