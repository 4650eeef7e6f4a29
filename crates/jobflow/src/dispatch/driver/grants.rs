//! Opens sessions, and ends those of revoked keys.
//!
//! A key is checked in the very state of the ledger that the dispatcher has followed, so a delete and its
//! rotation come both before that or both after.

use brine_delivery::master::Login;
use brine_ledger::{Ledger, Standing};
use brine_protocol::login::Grant;
use brine_protocol::session::{AesKey, Session};
use brine_protocol::standby::Wish;
use brine_protocol::{Epoch, FleetPath, Level, Secret, SessionId};

use super::Driver;
use crate::dispatch::{Bus, Standbys};

fn is_accepted(ledger: &Ledger, wish: &Wish) -> bool {
    ledger.standing(&wish.minion, wish.key) == Standing::Accepted { since: wish.since }
}

impl Driver {
    pub(super) fn follow_ledger(&mut self, bus: &impl Bus, ledger: &Ledger) {
        let aes_key = || self.feeds.cluster.aes_key(ledger);
        for minion in self
            .state
            .follow_ledger(ledger, aes_key, self.feeds.tasks.now())
        {
            bus.revoke(&minion);
        }
    }

    pub(super) fn invite(&mut self, bus: &impl Bus, login: Login) -> Option<Grant> {
        let cluster = self.feeds.cluster.clone();
        let ledger = cluster.ledger().read();
        self.follow_ledger(bus, &ledger);
        let Standing::Accepted { since } = ledger.standing(&login.minion, login.key) else {
            return None;
        };
        let has_revision = !ledger.revisions().layers().is_empty();
        drop(ledger);

        let (mut grant, session) = self.grant(bus, &login.minion, login.level, has_revision);
        (grant.aes_key, grant.masters) =
            self.state
                .invite(login, since, session, self.feeds.tasks.now());
        Some(grant)
    }

    pub(super) fn keep_standbys(&mut self, bus: &impl Bus, wishes: Vec<Wish>) -> Standbys {
        let cluster = self.feeds.cluster.clone();
        let ledger = cluster.ledger().read();
        self.follow_ledger(bus, &ledger);
        let accepted = |wish| Some(wish).filter(|wish| is_accepted(&ledger, wish));
        let wishes = Vec::from_iter(wishes.into_iter().map(accepted));
        let has_revision = !ledger.revisions().layers().is_empty();
        drop(ledger);

        let series = self
            .feeds
            .own_feed()
            .wrapping_add(self.state.standby_clearings());
        let keep = |wish: Option<Wish>| {
            let wish = wish?;
            let (grant, session) = self.grant(bus, &wish.minion, wish.level, has_revision);
            self.state.keep_standby(wish, session);
            Some(grant)
        };
        Standbys {
            series,
            grants: wishes.into_iter().map(keep).collect(),
        }
    }

    /// A key that is replaced ends no session, but like a login, a standby needs the present one.
    pub(super) fn check_standby(&mut self, session: SessionId) {
        let ledger = self.feeds.cluster.ledger();
        self.state
            .check_standby(session, |wish| is_accepted(&ledger.read(), wish));
    }

    /// Without the AES key and the masters.
    fn grant(
        &self,
        bus: &impl Bus,
        minion: &FleetPath,
        level: Level,
        has_revision: bool,
    ) -> (Grant, Session) {
        let (session, session_key) = (SessionId::random(), Secret::random());
        let grant = Grant {
            session,
            session_key: session_key.clone(),
            aes_key: AesKey {
                epoch: Epoch::default(),
                key: Secret::random(),
                identities: Vec::new(),
            },
            broadcast_signer: self.signer.public(),
            bus: bus.grant(minion, session),
            masters: Vec::new(),
            heartbeat: self.heartbeat,
            level: Level::HIGHEST,
            has_revision,
        };
        (grant, Session::new(session, session_key, level))
    }
}
