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

const ASK_AGAIN_AFTER: Duration = Duration::from_secs(60);

/// Names all that one master keeps. When that changes, its earlier standbys are of no more use.
pub type Series = u64;

/// The standby of a minion that is attached here.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Holding {
    None,
    Of(Series),
    /// The other master lagged, or the key is replaced. No other is asked for until then.
    Refused(Timestamp),
}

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
    /// It is kept only to tell its minion at once to log in instead.
    is_void: bool,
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

    /// Another process claims the id. Only a login can settle which of the two stays.
    pub(super) fn contest(&mut self, (minion, instance): &Claim) {
        let session = self.by_minion.get(minion);
        if let Some(spare) = session.and_then(|session| self.by_session.get_mut(session)) {
            spare.is_void |= spare.wish.instance != *instance;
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
    /// How often the standbys here have all ended.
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
            is_void: false,
        };
        self.standbys.by_session.insert(spare.session.id(), spare);
    }

    /// Voids the standby of this session, if there is one and its key is no longer accepted.
    pub fn check_standby(&mut self, id: SessionId, is_accepted: impl FnOnce(&Wish) -> bool) {
        if let Some(spare) = self.standbys.by_session.get_mut(&id) {
            spare.is_void |= !is_accepted(&spare.wish);
        }
    }

    /// When the root key changes, a master that is no longer trusted may have asked for or passed on any of them.
    pub(super) fn distrust_standbys(&mut self) {
        self.standbys.clearings += 1;
        self.standbys
            .by_session
            .values_mut()
            .for_each(|spare| spare.is_void = true);
        let born = self.sessions.attached().filter(|peer| peer.came_by_standby);
        for session in Vec::from_iter(born.map(|peer| peer.session.id())) {
            self.dismiss(session, Dismissal::Lost);
        }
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
            is_void,
        } = self.standbys.remove(&spare.wish.minion.clone())?;
        if is_void {
            let refusal = Down::Dismissed(Dismissal::Lost);
            self.effects.push_back(Effect::Send(session, refusal));
            return None;
        }
        let Wish {
            minion,
            key,
            since,
            instance,
            level,
        } = wish;
        tracing::info!("{minion} logged in by its standby");
        self.standbys_used += 1;
        self.invite(
            Login {
                minion,
                key,
                instance,
                level,
            },
            since,
            session,
            now,
        );
        let peer = self.sessions.get(id)?;
        (peer.masters, peer.came_by_standby) = (Default::default(), true);
        Some(())
    }

    /// Shares the minions evenly among the offers, and names up to `most` for each that hold none of it.
    pub fn want_standbys(&mut self, offers: &[Series], most: usize, now: Timestamp) -> Wants {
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
            let holds = offers
                .iter()
                .position(|offer| Holding::Of(*offer) == peer.standby);
            if let Some(index) = holds {
                held[index] += 1;
                wants.holders += 1;
            }
            let is_refused = matches!(peer.standby, Holding::Refused(until) if now < until);
            if holds != Some(choice) && !is_refused && wants.wishes[choice].len() < most {
                let wish = Wish {
                    minion: peer.minion.clone(),
                    key: peer.key,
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
        grants: Vec<(SessionId, Option<Grant>)>,
        now: Timestamp,
    ) {
        let within = ARRIVAL_GAP * self.attached().div_ceil(offers).min(MOST_AT_ONE) as u32;
        for (session, grant) in grants {
            let Some(peer) = self.sessions.get(session) else {
                continue;
            };
            peer.standby = Holding::Refused(now.plus(ASK_AGAIN_AFTER));
            if let Some(grant) = grant {
                peer.standby = Holding::Of(series);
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
