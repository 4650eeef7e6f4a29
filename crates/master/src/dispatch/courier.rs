//! Decides what to send to which minion, and what to record. No I/O and no clock.

mod batch;
mod bulk;
mod inbound;
mod orders;
mod rivals;

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use brine_jobs::Job;
use brine_ledger::Ledger;
use brine_protocol::login::Instance;
use brine_protocol::session::{AesKey, Announcement, Dismissal, Down, Session};
use brine_protocol::{Address, FleetPath, JobId, SessionId, Timestamp};

pub(super) use self::batch::{Batch, Followup};
use self::batch::{Pending, Step};
pub(super) use self::inbound::{Finding, Surroundings};
use super::delivery::{Delivery, Progress};
use super::sessions::{Member, Sessions};
use super::window::Window;
use crate::pace;

/// How long a job stays in memory after its deadline and the last word of it from a minion.
const LINGER: Duration = Duration::from_secs(30);

/// How long a minion has from its login to its first heartbeat.
const ATTACH_LIMIT: Duration = Duration::from_secs(60);

#[derive(Debug)]
pub(super) enum Effect {
    Send(Session, Down),
    Broadcast(Announcement, AesKey),
    /// Look for a job that a minion spoke of, and call [`Courier::searched`].
    Search(JobId),
}

pub(crate) struct Courier {
    /// These two are of one state of the ledger, in which every session's key is accepted.
    aes_key: AesKey,
    ledger_index: u64,
    /// Every minion that has logged in on this bus, with the index of its acceptance.
    granted: HashMap<FleetPath, u64>,
    masters: Arc<[Address]>,
    sessions: Sessions,
    heartbeat: Duration,
    /// What a fit master tells its minions; see [`pace::rest`].
    rest: Duration,
    is_fit: bool,
    deliveries: HashMap<JobId, Delivery>,
    startable_jobs: usize,
    searching: HashSet<JobId>,
    /// Jobs that a majority does not have, and when that was found.
    forgotten: HashMap<JobId, Timestamp>,
    large_orders: Window<(JobId, FleetPath)>,
    large_returns: Window<SessionId>,
    pending: Pending,
    effects: VecDeque<Effect>,
}

impl Courier {
    pub(super) fn new(aes_key: AesKey, heartbeat: Duration) -> Self {
        Self {
            aes_key,
            ledger_index: 0,
            granted: HashMap::new(),
            masters: Arc::default(),
            sessions: Sessions::default(),
            heartbeat,
            rest: heartbeat,
            is_fit: true,
            deliveries: HashMap::new(),
            startable_jobs: 0,
            searching: HashSet::new(),
            forgotten: HashMap::new(),
            large_orders: Window::new(),
            large_returns: Window::new(),
            pending: Pending::default(),
            effects: VecDeque::new(),
        }
    }

    /// Moves to a newer state of the ledger, and returns the minions that it revokes. They are
    /// dismissed before the new AES key is held, so no path can lead it to them.
    pub(super) fn follow_ledger(
        &mut self,
        ledger: &Ledger,
        aes_key: impl FnOnce() -> AesKey,
        now: Timestamp,
    ) -> Vec<FleetPath> {
        let mut revoked = Vec::new();
        // Every revocation rotates.
        if ledger.epoch() != self.aes_key.epoch {
            revoked.extend(
                self.granted
                    .extract_if(|id, since| !ledger.accepted_as_of(id.as_str(), *since))
                    .map(|(id, _)| id),
            );
            for session in revoked
                .iter()
                .flat_map(|minion| self.sessions.ids_of(minion))
                .collect::<Vec<_>>()
            {
                self.dismiss(session, Dismissal::Revoked);
            }
            self.aes_key = aes_key();
        }
        let newly_known = self.ledger_index + 1..=ledger.index();
        self.ledger_index = ledger.index();
        self.rest = pace::rest(self.heartbeat, ledger.count_accepted());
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
    pub(super) fn invite(
        &mut self,
        minion: FleetPath,
        since: u64,
        instance: Instance,
        session: Session,
        now: Timestamp,
    ) -> (AesKey, Vec<Address>) {
        self.granted.insert(minion.clone(), since);
        let epoch = self.aes_key.epoch;
        self.sessions.invite(Member {
            minion,
            since,
            instance,
            session,
            serial: None,
            heard: now,
            silent_at: now.plus(ATTACH_LIMIT),
            last_place: 0.into(),
            epoch,
            masters: self.masters.clone(),
            open: HashSet::new(),
            called_for: Vec::new(),
            agreed_grains: None,
        });
        (self.aes_key.clone(), self.masters.to_vec())
    }

    /// A minion that never heard of a new master could not fail over to it.
    pub(super) fn set_masters(&mut self, masters: Vec<Address>) {
        if *self.masters != masters {
            self.masters = masters.into();
            let updates = self
                .sessions
                .attached()
                .filter_map(|member| update_masters(member, &self.masters));
            self.effects.extend(updates);
        }
    }

    /// Minions are woken for the news that they should move.
    pub(super) fn set_fitness(&mut self, is_fit: bool) {
        if std::mem::replace(&mut self.is_fit, is_fit) && !is_fit {
            let wake = |member: &mut Member| Effect::Send(member.session.clone(), Down::Probe);
            self.effects.extend(self.sessions.attached().map(wake));
        }
    }

    pub(super) fn disconnected(&mut self, session: SessionId) {
        self.dismiss(session, Dismissal::Lost);
    }

    /// The bus has died, and all that it granted with it.
    pub(super) fn drop_sessions(&mut self) {
        self.sessions = Sessions::default();
        self.granted.clear();
        self.effects
            .retain(|effect| matches!(effect, Effect::Search(_)));
    }

    pub(super) fn learn(&mut self, job: Arc<Job>, published_at: Timestamp, now: Timestamp) {
        let id = job.id;
        if let Entry::Vacant(place) = self.deliveries.entry(id) {
            self.startable_jobs += usize::from(
                place
                    .insert(Delivery::new(job, published_at, now))
                    .may_start(now),
            );
            self.offer_to_all(id, now);
        }
    }

    /// These minions have completed the job, here or elsewhere.
    pub(super) fn heard(&mut self, job: JobId, minions: Vec<FleetPath>) {
        if let Some(delivery) = self.deliveries.get_mut(&job) {
            delivery.heard(minions);
        }
    }

    pub(super) fn tick(&mut self, now: Timestamp) {
        for session in self.sessions.silent(now) {
            self.dismiss(session, Dismissal::Lost);
        }
        self.large_orders.tick(now);
        self.large_returns.tick(now);
        self.forgotten.retain(|_, at| now < at.plus(LINGER * 2));
        self.deliveries
            .retain(|_, delivery| !delivery.is_idle(LINGER, now));
        self.startable_jobs = self
            .deliveries
            .values()
            .filter(|delivery| delivery.may_start(now))
            .count();
        let mut large = Vec::new();
        for delivery in self.deliveries.values_mut() {
            delivery.shed(now);
            for minion in delivery.unanswered(now) {
                if delivery.bulk.is_some() {
                    large.push((delivery.job.id, minion));
                } else if let Some(member) = self
                    .sessions
                    .of(&minion)
                    .filter(|member| delivery.is_for(member))
                {
                    self.effects.push_back(Effect::Send(
                        member.session.clone(),
                        Down::Job(delivery.order()),
                    ));
                }
            }
        }
        large.into_iter().for_each(|order| self.call_for(order));
    }

    pub(super) fn follow_up(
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

    pub(super) fn running(&mut self, job: JobId) -> Vec<FleetPath> {
        let at_work = self
            .sessions
            .attached()
            .filter(|member| member.open.contains(&job));
        at_work.map(|member| member.minion.clone()).collect()
    }

    /// Every job that a minion here is at work on.
    pub(super) fn open_jobs(&mut self) -> HashSet<JobId> {
        self.sessions
            .attached()
            .flat_map(|member| member.open.iter().copied())
            .collect()
    }

    pub(super) fn attached(&self) -> usize {
        self.sessions.count_attached()
    }

    pub(super) fn startable_jobs(&self) -> usize {
        self.startable_jobs
    }

    pub(super) fn has_batch(&self) -> bool {
        !self.pending.is_empty()
    }

    /// Nothing is saved by waiting for more.
    pub(super) fn has_large_batch(&self) -> bool {
        self.pending.is_large()
    }

    pub(super) fn take_batch(&mut self) -> Option<Batch> {
        std::mem::take(&mut self.pending).into_batch()
    }

    pub(super) fn next_effect(&mut self) -> Option<Effect> {
        self.effects.pop_front()
    }

    fn dismiss(&mut self, session: SessionId, why: Dismissal) {
        self.large_returns.cancel(&session);
        if let Some(member) = self.sessions.remove(session) {
            self.effects
                .push_back(Effect::Send(member.session, Down::Dismissed(why)));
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
        if let Some(member) = self.sessions.of(minion) {
            self.effects.push_back(Effect::Send(
                member.session.clone(),
                Down::ChunkStored(job, index),
            ));
        }
    }

    fn confirm(&mut self, job: JobId, minion: &FleetPath) {
        if let Some(delivery) = self.deliveries.get_mut(&job) {
            delivery.chunks.remove(minion);
            delivery.progress.insert(minion.clone(), Progress::Stored);
        }
        if let Some(member) = self.sessions.of(minion) {
            self.effects.push_back(release(member, job));
        }
    }
}

/// A new AES key travels only when it is needed or with a pulse, so a burst of rotations sends one.
fn update_key(member: &mut Member, key: &AesKey) -> Option<Effect> {
    let held = std::mem::replace(&mut member.epoch, key.epoch);
    (held < key.epoch).then(|| Effect::Send(member.session.clone(), Down::AesKey(key.clone())))
}

fn update_masters(member: &mut Member, masters: &Arc<[Address]>) -> Option<Effect> {
    let known = std::mem::replace(&mut member.masters, masters.clone());
    (known != *masters)
        .then(|| Effect::Send(member.session.clone(), Down::Masters(masters.to_vec())))
}

/// Lets the minion forget its completion.
fn release(member: &mut Member, job: JobId) -> Effect {
    member.open.remove(&job);
    Effect::Send(member.session.clone(), Down::Stored(job))
}

#[cfg(test)]
mod tests;
