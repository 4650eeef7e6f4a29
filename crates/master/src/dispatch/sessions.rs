//! The minions that have logged in at this master.

use std::cell::Cell;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use brine_protocol::login::Instance;
use brine_protocol::roster::GrainsDigest;
use brine_protocol::session::Session;
use brine_protocol::{Address, Epoch, FleetPath, JobId, SessionId, Timestamp};

pub(super) struct Member {
    pub(super) minion: FleetPath,
    /// The ledger index at which its key was accepted.
    pub(super) since: u64,
    pub(super) instance: Instance,
    pub(super) session: Session,
    /// Its place in the order of attachment, once it has attached.
    pub(super) serial: Option<u64>,
    pub(super) heard: Timestamp,
    /// It is dropped if nothing is heard until then.
    pub(super) silent_at: Timestamp,
    /// Its place among the targets of the last job, which is likely its place in the next.
    pub(super) last_place: Cell<usize>,
    /// Of the newest AES key that it has, or that is on its way to it.
    pub(super) epoch: Epoch,
    pub(super) masters: Arc<[Address]>,
    pub(super) open: HashSet<JobId>,
    /// Large jobs that wait for its next heartbeat.
    pub(super) called_for: Vec<JobId>,
    /// A revision of the roster that held its grains, and their digest.
    pub(super) agreed_grains: Option<(u64, GrainsDigest)>,
}

/// A minion has at most one session that is attached, and one that is about to be.
#[derive(Default)]
pub(super) struct Sessions {
    members: HashMap<SessionId, Member>,
    invited: HashMap<FleetPath, SessionId>,
    attached: HashMap<FleetPath, SessionId>,
    last_serial: u64,
}

impl Sessions {
    pub(super) fn invite(&mut self, member: Member) {
        let id = member.session.id();
        if let Some(earlier) = self.invited.insert(member.minion.clone(), id) {
            self.members.remove(&earlier);
        }
        self.members.insert(id, member);
    }

    /// Attaches an invited session, and returns the one that it replaces.
    pub(super) fn attach(&mut self, id: SessionId) -> Option<Member> {
        let member = self.members.get_mut(&id)?;
        self.last_serial += 1;
        member.serial = Some(self.last_serial);
        self.invited.remove(&member.minion);
        let replaced = self.attached.insert(member.minion.clone(), id)?;
        self.members.remove(&replaced)
    }

    pub(super) fn remove(&mut self, id: SessionId) -> Option<Member> {
        let member = self.members.remove(&id)?;
        let index = if member.serial.is_some() {
            &mut self.attached
        } else {
            &mut self.invited
        };
        index.remove(&member.minion);
        Some(member)
    }

    pub(super) fn get(&mut self, id: SessionId) -> Option<&mut Member> {
        self.members.get_mut(&id)
    }

    /// The attached session of a minion.
    pub(super) fn of(&mut self, minion: &FleetPath) -> Option<&mut Member> {
        self.members.get_mut(self.attached.get(minion)?)
    }

    pub(super) fn ids_of(&self, minion: &FleetPath) -> impl Iterator<Item = SessionId> + use<> {
        [&self.attached, &self.invited]
            .map(|index| index.get(minion).copied())
            .into_iter()
            .flatten()
    }

    pub(super) fn attached(&mut self) -> impl Iterator<Item = &mut Member> {
        self.members
            .values_mut()
            .filter(|member| member.serial.is_some())
    }

    pub(super) fn count_attached(&self) -> usize {
        self.attached.len()
    }

    pub(super) fn last_serial(&self) -> u64 {
        self.last_serial
    }

    pub(super) fn silent(&self, now: Timestamp) -> Vec<SessionId> {
        let all = self.members.iter();
        let silent = all.filter(|(_, member)| member.silent_at < now);
        silent.map(|(id, _)| *id).collect()
    }
}
