//! Decides what a master sends to which minion, and what it records.
//!
//! A driver calls [`DispatchState`] with what happened. It then writes [`DispatchState::take_batch`]
//! to the job history, and carries out each [`DispatchState::next_effect`].

mod batch;
mod budget;
mod bulk;
mod delivery;
mod fanout;
mod inbound;
mod orders;
mod parts;
mod rivals;
mod sessions;
mod standby;
mod window;

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use brine_jobs::Job;
use brine_ledger::Ledger;
use brine_protocol::login::Instance;
use brine_protocol::session::{AesKey, Announcement, Dismissal, Down, Session};
use brine_protocol::{
    Address, Fingerprint, FleetPath, JobId, Level, LogIndex, SessionId, Timestamp,
};
use indexmap::IndexMap;
use indexmap::map::Entry;

pub use self::batch::{Batch, Followup};
use self::batch::{Pending, Step};
pub use self::budget::{Excess, MAX_STARTABLE_JOBS};
use self::delivery::{Delivery, Progress};
use self::fanout::Fanout;
pub use self::inbound::{Finding, RosterView};
pub use self::rivals::Claim;
pub use self::sessions::rest;
use self::sessions::{MinionSession, Sessions};
use self::standby::Holding;
pub use self::standby::{Series, Wants};
use self::window::Window;

/// How long a job stays in memory after its deadline and the last word of it from a minion.
const LINGER: Duration = Duration::from_secs(30);

/// How long a minion has from its login to its first heartbeat.
const ATTACH_LIMIT: Duration = Duration::from_secs(60);

/// A minion that stays although it was asked to move is not asked again for this long.
const ASK_TO_MOVE_EVERY: Duration = Duration::from_secs(600);

#[derive(Debug)]
pub enum Effect {
    Send(Session, Down),
    Broadcast(Announcement, AesKey),
    /// Send this number through the bus to this master itself, and then call [`DispatchState::marked`].
    Mark(u64),
    /// Look in the job history for a job that a minion named, and call [`DispatchState::searched`].
    Search(JobId),
}

/// What a minion said of itself when it logged in.
#[derive(Clone, Debug)]
pub struct Login {
    pub minion: FleetPath,
    pub key: Fingerprint,
    pub instance: Instance,
    pub level: Level,
}

pub struct DispatchState {
    /// The key and `ledger_index` come from one state of the ledger. In that state, the key of
    /// every session is accepted.
    aes_key: AesKey,
    ledger_index: LogIndex,
    /// Every minion that has a credential for this bus, with the index of its acceptance.
    granted: IndexMap<FleetPath, LogIndex>,
    masters: Arc<[Address]>,
    sessions: Sessions,
    standbys: standby::Kept,
    standbys_used: u64,
    heartbeat: Duration,
    /// How many keys the ledger has accepted.
    accepted: usize,
    /// What a fit master tells its minions; see [`rest`].
    rest: Duration,
    is_fit: bool,
    deliveries: IndexMap<JobId, Delivery>,
    startable_jobs: usize,
    searching: HashSet<JobId>,
    /// Jobs that a majority does not have, and when that was found.
    forgotten: HashMap<JobId, Timestamp>,
    fanout: Fanout,
    large_orders: Window<(JobId, FleetPath)>,
    large_returns: Window<SessionId>,
    /// The sessions that have sent or been sent parts.
    transfers: IndexMap<SessionId, parts::Transfers>,
    /// The bytes in all their unfinished messages.
    assembling: usize,
    pending: Pending,
    effects: VecDeque<Effect>,
}

impl DispatchState {
    pub fn new(aes_key: AesKey, heartbeat: Duration) -> Self {
        Self {
            aes_key,
            ledger_index: 0,
            granted: IndexMap::new(),
            masters: Arc::default(),
            sessions: Sessions::default(),
            standbys: Default::default(),
            standbys_used: 0,
            heartbeat,
            accepted: 0,
            rest: heartbeat,
            is_fit: true,
            deliveries: IndexMap::new(),
            startable_jobs: 0,
            searching: HashSet::new(),
            forgotten: HashMap::new(),
            fanout: Fanout::default(),
            large_orders: Window::new(),
            large_returns: Window::new(),
            transfers: IndexMap::new(),
            assembling: 0,
            pending: Pending::default(),
            effects: VecDeque::new(),
        }
    }

    /// Moves to a newer state of the ledger, and returns the minions that it revokes. They are
    /// dismissed before the new AES key is held, so no path can lead it to them.
    pub fn follow_ledger(
        &mut self,
        ledger: &Ledger,
        aes_key: impl FnOnce() -> AesKey,
        now: Timestamp,
    ) -> Vec<FleetPath> {
        let mut revoked = Vec::new();
        // Every revocation rotates the AES key, so within one epoch nobody is revoked.
        if ledger.epoch() != self.aes_key.epoch {
            self.granted.retain(|id, since| {
                let is_accepted = ledger.accepted_as_of(id.as_str(), *since);
                revoked.extend((!is_accepted).then(|| id.clone()));
                is_accepted
            });
            for session in revoked
                .iter()
                .flat_map(|minion| self.sessions.ids_of(minion))
                .collect::<Vec<_>>()
            {
                self.dismiss(session, Dismissal::Revoked);
            }
            for minion in &revoked {
                self.standbys.remove(minion);
            }
            let before = std::mem::replace(&mut self.aes_key, aes_key());
            if before.identities != self.aes_key.identities {
                self.distrust_standbys();
            }
        }
        let newly_known = self.ledger_index + 1..=ledger.index();
        self.ledger_index = ledger.index();
        self.accepted = ledger.count_accepted();
        self.rest = rest(self.heartbeat, self.accepted);
        if !newly_known.is_empty() {
            let held = self
                .deliveries
                .values()
                .filter(|held| newly_known.contains(&held.job.ledger_index));
            for job in held.map(|held| held.job.id).collect::<Vec<_>>() {
                self.offer_to_all(job, now);
            }
        }
        revoked
    }

    /// Expects a minion whose key is accepted in the state last followed.
    pub fn invite(
        &mut self,
        login: Login,
        since: LogIndex,
        session: Session,
        now: Timestamp,
    ) -> (AesKey, Vec<Address>) {
        let Login {
            minion,
            key,
            instance,
            level,
        } = login;
        self.granted.insert(minion.clone(), since);
        let epoch = self.aes_key.epoch;
        self.sessions.invite(MinionSession {
            minion,
            key,
            since,
            instance,
            level,
            session,
            serial: None,
            heard: now,
            silent_at: now.plus(ATTACH_LIMIT),
            last_index: 0.into(),
            epoch,
            masters: self.masters.clone(),
            open: Default::default(),
            called_for: Vec::new(),
            agreed_grains: None,
            is_asked_to_move: false,
            asked_to_move_at: None,
            standby: Holding::None,
            came_by_standby: false,
        });
        (self.aes_key.clone(), self.masters.to_vec())
    }

    /// Tells the minions of a change among the masters, so that they can fail over to a new one.
    pub fn set_masters(&mut self, masters: Vec<Address>) {
        if *self.masters != masters {
            self.masters = masters.into();
            let updates = self
                .sessions
                .attached()
                .filter_map(|peer| update_masters(peer, &self.masters));
            self.effects.extend(updates);
        }
    }

    /// When this master becomes unfit it probes its minions, so that resting ones move at once.
    pub fn set_fitness(&mut self, is_fit: bool) {
        if std::mem::replace(&mut self.is_fit, is_fit) && !is_fit {
            let probes = self
                .sessions
                .attached()
                .filter_map(|peer| peer.tell(Down::Probe));
            self.effects.extend(probes);
        }
    }

    /// Asks so many minions to try a master that has fewer.
    pub fn ask_to_move(&mut self, count: usize, now: Timestamp) {
        let is_due = |peer: &&mut MinionSession| {
            peer.level >= Level::TWO
                && peer
                    .asked_to_move_at
                    .is_none_or(|then| then.plus(ASK_TO_MOVE_EVERY) < now)
        };
        for peer in self.sessions.attached().filter(is_due).take(count) {
            (peer.is_asked_to_move, peer.asked_to_move_at) = (true, Some(now));
        }
    }

    pub fn disconnected(&mut self, session: SessionId) {
        self.dismiss(session, Dismissal::Lost);
    }

    /// The bus has died, which ends every session and every credential that it granted.
    pub fn drop_sessions(&mut self) {
        self.sessions = Sessions::default();
        self.fanout = Fanout::default();
        self.granted.clear();
        self.standbys.clear();
        self.effects
            .retain(|effect| matches!(effect, Effect::Search(_)));
    }

    pub fn learn(&mut self, job: Arc<Job>, published_at: Timestamp, now: Timestamp) {
        let id = job.id;
        let has_new_targets = match self.deliveries.entry(id) {
            Entry::Occupied(known) => known.into_mut().add_targets(&job),
            Entry::Vacant(entry) => {
                let delivery = entry.insert(Delivery::new(job, published_at, now));
                self.startable_jobs += usize::from(delivery.may_start(now));
                true
            }
        };
        if has_new_targets {
            self.offer_to_all(id, now);
        }
    }

    /// The job, and each step of it, is not sent from here on.
    pub fn cancel(&mut self, cancelled: JobId, now: Timestamp) {
        for delivery in self.deliveries.values_mut() {
            if delivery.job.own_and_outer_ids().any(|id| id == cancelled) {
                delivery.close(now);
            }
        }
    }

    /// As [`Self::cancel`], for one job if `is_cancelled` holds for it.
    pub fn cancel_if(
        &mut self,
        job: JobId,
        is_cancelled: impl FnOnce(&Job) -> bool,
        now: Timestamp,
    ) {
        if let Some(delivery) = self.deliveries.get_mut(&job)
            && is_cancelled(&delivery.job)
        {
            delivery.close(now);
        }
    }

    /// As [`Self::learn`], for a job that is not to be sent. Its returns are still taken.
    pub fn learn_cancelled(&mut self, job: Arc<Job>, published_at: Timestamp, now: Timestamp) {
        let known = self.deliveries.entry(job.id);
        known
            .or_insert_with(|| Delivery::new(job, published_at, now))
            .close(now);
    }

    /// Whether this master may yet send the job, and it has side effects.
    pub fn may_start(&self, job: JobId, now: Timestamp) -> bool {
        let delivery = self.deliveries.get(&job);
        delivery.is_some_and(|delivery| delivery.has_effects() && delivery.may_start(now))
    }

    /// These minions have completed the job, here or elsewhere.
    pub fn heard(&mut self, job: JobId, minions: Vec<FleetPath>) {
        if let Some(delivery) = self.deliveries.get_mut(&job) {
            delivery.heard(minions);
        }
    }

    pub fn tick(&mut self, now: Timestamp) {
        for session in self.sessions.silent(now) {
            self.dismiss(session, Dismissal::Lost);
        }
        self.large_orders.tick(now);
        self.large_returns.tick(now);
        self.tick_transfers(now);
        self.forgotten.retain(|_, at| now < at.plus(LINGER * 2));
        self.deliveries
            .retain(|_, delivery| !delivery.is_idle(LINGER, now));
        self.startable_jobs = self
            .deliveries
            .values()
            .filter(|delivery| delivery.may_start(now))
            .count();
        self.tick_fanout(now);
        self.send_again(now);
    }

    pub fn follow_up(
        &mut self,
        Followup {
            job, step, minions, ..
        }: Followup,
        now: Timestamp,
    ) {
        match step {
            Step::Send => self.send(job, minions, now),
            Step::ConfirmChunk(index) => minions
                .iter()
                .for_each(|minion| self.confirm_chunk(job, minion, index)),
            Step::Confirm => minions.iter().for_each(|minion| self.confirm(job, minion)),
        }
    }

    /// Each attached minion, and the number of its process.
    pub fn instances(&mut self) -> Vec<(FleetPath, Instance)> {
        self.sessions
            .attached()
            .map(|peer| (peer.minion.clone(), peer.instance))
            .collect()
    }

    /// Differs whenever [`Self::instances`] does.
    pub fn attachment_version(&self) -> (u64, usize) {
        (self.sessions.last_serial(), self.attached())
    }

    pub fn running(&mut self, job: JobId) -> Vec<FleetPath> {
        let at_work = self
            .sessions
            .attached()
            .filter(|peer| peer.open.contains(&job));
        at_work.map(|peer| peer.minion.clone()).collect()
    }

    /// Every job that a minion here is at work on.
    pub fn open_jobs(&mut self) -> HashSet<JobId> {
        self.sessions
            .attached()
            .flat_map(|peer| peer.open.iter().copied())
            .collect()
    }

    pub fn attached(&self) -> usize {
        self.sessions.count_attached()
    }

    pub fn accepted(&self) -> usize {
        self.accepted
    }

    pub fn startable_jobs(&self) -> usize {
        self.startable_jobs
    }

    pub fn has_batch(&self) -> bool {
        !self.pending.is_empty()
    }

    /// Whether the batch holds more than grains.
    pub fn has_facts(&self) -> bool {
        self.pending.has_facts()
    }

    /// Whether the batch is so large that waiting for more would save nothing.
    pub fn has_large_batch(&self) -> bool {
        self.pending.is_large()
    }

    pub fn take_batch(&mut self) -> Option<Batch> {
        std::mem::take(&mut self.pending).into_batch()
    }

    pub fn next_effect(&mut self) -> Option<Effect> {
        self.effects.pop_front()
    }

    fn dismiss(&mut self, session: SessionId, why: Dismissal) {
        self.large_returns.cancel(&session);
        if let Some(peer) = self.sessions.remove(session) {
            self.effects.extend(peer.tell(Down::Dismissed(why)));
        }
    }

    fn confirm_chunk(&mut self, job: JobId, minion: &FleetPath, index: u32) {
        if let Some(chunks) = self
            .deliveries
            .get_mut(&job)
            .and_then(|delivery| delivery.chunks.get_mut(minion))
        {
            chunks.insert(index, true);
        }
        if let Some(peer) = self.sessions.of(minion) {
            self.effects
                .extend(peer.tell(Down::ChunkStored(job, index)));
        }
    }

    fn confirm(&mut self, job: JobId, minion: &FleetPath) {
        if let Some(delivery) = self.deliveries.get_mut(&job) {
            delivery.chunks.remove(minion);
            delivery.progress.insert(minion.clone(), Progress::Stored);
        }
        if let Some(peer) = self.sessions.of(minion) {
            self.effects.extend(release(peer, job));
        }
    }
}

/// A new AES key travels only when it is needed or with a pulse, so a burst of rotations sends one.
fn update_key(peer: &mut MinionSession, key: &AesKey) -> Option<Effect> {
    let held = std::mem::replace(&mut peer.epoch, key.epoch);
    (held < key.epoch).then(|| peer.tell(Down::AesKey(key.clone())))?
}

fn update_masters(peer: &mut MinionSession, masters: &Arc<[Address]>) -> Option<Effect> {
    let known = std::mem::replace(&mut peer.masters, masters.clone());
    (known != *masters).then(|| peer.tell(Down::Masters(masters.to_vec())))?
}

/// Lets the minion forget its completion.
fn release(peer: &mut MinionSession, job: JobId) -> Option<Effect> {
    peer.open.remove(&job);
    peer.tell(Down::Stored(job))
}

#[cfg(test)]
mod tests;
