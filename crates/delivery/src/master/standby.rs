//! Standbys: those that this master keeps for the minions of others, and those that its own minions hold.

use std::collections::HashMap;
use std::time::Duration;

use brine_protocol::login::Grant;
use brine_protocol::session::{Dismissal, Down, Session, Up};
use brine_protocol::standby::{Standby, Wish};
use brine_protocol::{Address, FleetPath, Level, SessionId, Timestamp};

use super::{Claim, DispatchState, Effect, Login};

/// The most minions of this master that hold a standby at one other. Nothing admits them in turns, so this
/// bounds the handshakes that its bus gets at once. The rest log in.
const MOST_AT_ONE: usize = 4096;

/// What each of them adds to the time over which they arrive.
const ARRIVAL_GAP: Duration = Duration::from_micros(500);

/// Names all that one master keeps. When that changes, its earlier standbys are of no more use.
pub type Series = u64;

/// At most one for each minion.
#[derive(Default)]
pub(super) struct Kept {
    by_session: HashMap<SessionId, Spare>,
    by_minion: HashMap<FleetPath, SessionId>,
    clearings: u64,
}

pub(super) struct Spare {
    wish: Wish,
    session: Session,
    /// Another process has claimed the id. Only a login can settle which of the two stays.
    is_contested: bool,
}

impl Kept {
    pub(super) fn remove(&mut self, minion: &FleetPath) -> Option<Spare> {
        self.by_session.remove(&self.by_minion.remove(minion)?)
    }

    pub(super) fn clear(&mut self) {
        *self = Self {
            clearings: self.clearings + 1,
            ..Self::default()
        };
    }

    pub(super) fn contest(&mut self, (minion, instance): &Claim) {
        let session = self.by_minion.get(minion);
        if let Some(spare) = session.and_then(|session| self.by_session.get_mut(session)) {
            spare.is_contested |= spare.wish.instance != *instance;
        }
    }
}

/// Which minions here lack a standby.
#[derive(Debug, PartialEq)]
pub struct Wants {
    /// For each of the offers.
    pub wishes: Vec<Vec<(SessionId, Wish)>>,
    /// How many hold one of an offered series.
    pub holders: usize,
}

impl DispatchState {
    /// How often the standbys here have all been dropped.
    pub fn standby_clearings(&self) -> u64 {
        self.standbys.clearings
    }

    /// Keeps a session for a minion whose key is accepted in the state last followed.
    pub fn keep_standby(&mut self, wish: Wish, session: Session) {
        self.granted.insert(wish.minion.clone(), wish.since);
        self.standbys.remove(&wish.minion);
        self.standbys
            .by_minion
            .insert(wish.minion.clone(), session.id());
        let spare = Spare {
            wish,
            session,
            is_contested: false,
        };
        self.standbys.by_session.insert(spare.session.id(), spare);
    }

    /// How many minions have come here by a standby.
    pub fn standbys_used(&self) -> u64 {
        self.standbys_used
    }

    /// Makes an invited session of a standby, if this is its first heartbeat.
    pub(super) fn use_standby(
        &mut self,
        id: SessionId,
        sealed: &[u8],
        now: Timestamp,
    ) -> Option<()> {
        let spare = self.standbys.by_session.get(&id)?;
        let Ok(Up::Heartbeat { .. }) = spare.session.open_up(sealed) else {
            return None;
        };
        let Spare {
            wish,
            session,
            is_contested,
        } = self.standbys.remove(&spare.wish.minion.clone())?;
        if is_contested {
            let refusal = Down::Dismissed(Dismissal::Lost);
            self.effects.push_back(Effect::Send(session, refusal));
            return None;
        }
        let Wish {
            minion,
            since,
            instance,
            level,
        } = wish;
        tracing::info!("{minion} logged in by its standby");
        self.standbys_used += 1;
        self.invite(
            Login {
                minion,
                instance,
                level,
            },
            since,
            session,
            now,
        );
        self.sessions.get(id)?.masters = Default::default();
        Some(())
    }

    /// Shares the minions evenly among the offers, and names up to `most` for each that hold none of it.
    pub fn want_standbys(&mut self, offers: &[Series], most: usize) -> Wants {
        let mut wants = Wants {
            wishes: vec![Vec::new(); offers.len()],
            holders: 0,
        };
        let choice = |id: SessionId| u128::from_be_bytes(id.0).checked_rem(offers.len() as u128);
        let mut held = vec![0; offers.len()];
        for peer in self
            .sessions
            .attached()
            .filter(|peer| peer.level >= Level::TWO)
        {
            let Some(choice) = choice(peer.session.id()).map(|index| index as usize) else {
                break;
            };
            let holds = offers.iter().position(|offer| Some(*offer) == peer.standby);
            if let Some(index) = holds {
                held[index] += 1;
                wants.holders += 1;
            }
            if holds != Some(choice) && wants.wishes[choice].len() < most {
                let wish = Wish {
                    minion: peer.minion.clone(),
                    since: peer.since,
                    instance: peer.instance,
                    level: peer.level,
                };
                wants.wishes[choice].push((peer.session.id(), wish));
            }
        }
        for (wishes, held) in wants.wishes.iter_mut().zip(held) {
            wishes.truncate(MOST_AT_ONE.saturating_sub(held));
        }
        wants
    }

    /// Passes on what one of so many `offers` has granted.
    pub fn pass_standbys(
        &mut self,
        (master, series): (Address, Series),
        offers: usize,
        grants: Vec<(SessionId, Grant)>,
    ) {
        let within = ARRIVAL_GAP * self.attached().div_ceil(offers).min(MOST_AT_ONE) as u32;
        for (session, grant) in grants {
            if let Some(peer) = self.sessions.get(session) {
                peer.standby = Some(series);
                let standby = Standby {
                    master: master.clone(),
                    grant,
                    within,
                };
                self.effects
                    .extend(peer.tell(Down::Standby(standby.into())));
            }
        }
    }
}
