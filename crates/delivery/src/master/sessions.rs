//! The minions that have logged in at this master.

use std::cell::Cell;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use brine_protocol::login::Instance;
use brine_protocol::roster::GrainsDigest;
use brine_protocol::session::{Down, Session};
use brine_protocol::{
    Address, Epoch, Fingerprint, FleetPath, JobId, Level, Leveled, LogIndex, SessionId, Timestamp,
};
use indexmap::IndexMap;

use super::{Effect, Holding};

/// A minion rests one heartbeat interval for each so many in its cluster, up to a limit.
const MINIONS_AN_INTERVAL: f64 = 2500.0;
const MOST_INTERVALS: f64 = 4.0;

/// The time from one answered heartbeat to the next, in a cluster of so many minions. Heartbeats
/// only serve to notice a silent peer, and in a large fleet they would be most of the traffic.
pub fn rest(interval: Duration, minions: usize) -> Duration {
    interval.mul_f64((minions as f64 / MINIONS_AN_INTERVAL).clamp(1.0, MOST_INTERVALS))
}

pub(super) struct MinionSession {
    pub(super) minion: FleetPath,
    /// The key that it has proved.
    pub(super) key: Fingerprint,
    /// The ledger index at which its key was accepted.
    pub(super) since: LogIndex,
    pub(super) instance: Instance,
    /// The highest level that it understands.
    pub(super) level: Level,
    pub(super) session: Session,
    /// Its number in the order of attachment, once it has attached.
    pub(super) serial: Option<u64>,
    pub(super) heard: Timestamp,
    /// It is dropped if nothing is heard until then.
    pub(super) silent_at: Timestamp,
    /// Its index among the targets of the last job, which is likely its index in the next.
    pub(super) last_index: Cell<usize>,
    /// Of the newest AES key that it has, or that is on its way to it.
    pub(super) epoch: Epoch,
    pub(super) masters: Arc<[Address]>,
    pub(super) open: HashSet<JobId>,
    /// Large jobs that wait for its next heartbeat.
    pub(super) called_for: Vec<JobId>,
    /// A revision of the roster that held its grains, and their digest.
    pub(super) agreed_grains: Option<(u64, GrainsDigest)>,
    /// Whether its next pulse says that this master is crowded, and when it was last chosen for that.
    pub(super) is_asked_to_move: bool,
    pub(super) asked_to_move_at: Option<Timestamp>,
    pub(super) standby: Holding,
    /// Another master has then seen this session's key.
    pub(super) came_by_standby: bool,
}

impl MinionSession {
    /// Every message to one minion is made here, so none above its level can reach it. Callers
    /// check the level first where the operator must be told.
    pub(super) fn tell(&self, message: Down) -> Option<Effect> {
        if message.level() > self.level {
            tracing::error!(
                "{} has level {}, and is not sent a message of level {}; upgrade it",
                self.minion,
                self.level,
                message.level()
            );
            return None;
        }
        Some(Effect::Send(self.session.clone(), message))
    }
}

/// A minion has at most one session that is attached, and one that is about to be.
#[derive(Default)]
pub(super) struct Sessions {
    members: IndexMap<SessionId, MinionSession>,
    invited: HashMap<FleetPath, SessionId>,
    attached: HashMap<FleetPath, SessionId>,
    last_serial: u64,
}

impl Sessions {
    pub(super) fn invite(&mut self, peer: MinionSession) {
        let id = peer.session.id();
        if let Some(earlier) = self.invited.insert(peer.minion.clone(), id) {
            self.members.swap_remove(&earlier);
        }
        self.members.insert(id, peer);
    }

    /// Attaches an invited session, and returns the one that it replaces.
    pub(super) fn attach(&mut self, id: SessionId) -> Option<MinionSession> {
        let peer = self.members.get_mut(&id)?;
        self.last_serial += 1;
        peer.serial = Some(self.last_serial);
        self.invited.remove(&peer.minion);
        let replaced = self.attached.insert(peer.minion.clone(), id)?;
        self.members.swap_remove(&replaced)
    }

    pub(super) fn remove(&mut self, id: SessionId) -> Option<MinionSession> {
        let peer = self.members.swap_remove(&id)?;
        let index = if peer.serial.is_some() {
            &mut self.attached
        } else {
            &mut self.invited
        };
        index.remove(&peer.minion);
        Some(peer)
    }

    pub(super) fn get(&mut self, id: SessionId) -> Option<&mut MinionSession> {
        self.members.get_mut(&id)
    }

    /// The attached session of a minion.
    pub(super) fn of(&mut self, minion: &FleetPath) -> Option<&mut MinionSession> {
        self.members.get_mut(self.attached.get(minion)?)
    }

    pub(super) fn ids_of(&self, minion: &FleetPath) -> impl Iterator<Item = SessionId> + use<> {
        [&self.attached, &self.invited]
            .map(|index| index.get(minion).copied())
            .into_iter()
            .flatten()
    }

    pub(super) fn attached(&mut self) -> impl Iterator<Item = &mut MinionSession> {
        self.members
            .values_mut()
            .filter(|peer| peer.serial.is_some())
    }

    pub(super) fn count_attached(&self) -> usize {
        self.attached.len()
    }

    pub(super) fn last_serial(&self) -> u64 {
        self.last_serial
    }

    pub(super) fn silent(&self, now: Timestamp) -> Vec<SessionId> {
        let all = self.members.iter();
        let silent = all.filter(|(_, peer)| peer.silent_at < now);
        silent.map(|(id, _)| *id).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rest_grows_with_the_fleet_from_one_interval_to_four() {
        let seconds = |minions| rest(Duration::from_secs(5), minions).as_secs();
        assert_eq!([0, 2500, 5000, 1_000_000].map(seconds), [5, 5, 10, 20]);
    }
}
