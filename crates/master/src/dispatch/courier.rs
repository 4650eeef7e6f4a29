//! Decides what to send to which minion, and what to record. No I/O and no clock.

mod batch;
mod bulk;
mod inbound;
mod rivals;

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use brine_history::Job;
use brine_ledger::Ledger;
use brine_protocol::login::Instance;
use brine_protocol::session::{AesKey, Announcement, Dismissal, Down, MISSED_HEARTBEATS, Session};
use brine_protocol::{Address, FleetPath, JobId, SessionId, Timestamp};

pub(super) use self::batch::{Batch, Followup};
use self::batch::{Pending, Step};
pub(super) use self::inbound::{Finding, Surroundings};
use super::delivery::{Delivery, Progress};
use super::sessions::{Member, Sessions};
use super::window::Window;

/// How long a job stays in memory after its deadline and the last word of it from a minion.
const LINGER: Duration = Duration::from_secs(30);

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
    silence_limit: Duration,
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
            // One interval longer than a minion waits for this master.
            silence_limit: heartbeat * (MISSED_HEARTBEATS + 1),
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
            epoch,
            masters: self.masters.clone(),
            open: HashSet::new(),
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

    pub(super) fn learn(&mut self, job: Arc<Job>, born: Timestamp, now: Timestamp) {
        let id = job.id;
        if let Entry::Vacant(place) = self.deliveries.entry(id) {
            self.startable_jobs +=
                usize::from(place.insert(Delivery::new(job, born, now)).may_start(now));
            self.offer_to_all(id, now);
        }
    }

    /// These minions have completed the job, here or elsewhere.
    pub(super) fn heard(&mut self, job: JobId, minions: &[FleetPath]) {
        if let Some(delivery) = self.deliveries.get_mut(&job) {
            delivery.heard(minions);
        }
    }

    pub(super) fn tick(&mut self, now: Timestamp) {
        for session in self.sessions.silent(self.silence_limit, now) {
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
        for delivery in self.deliveries.values_mut() {
            delivery.shed(now);
            for minion in delivery.unanswered(now) {
                if let Some(bytes) = delivery.bulk {
                    self.large_orders.ask((delivery.job.id, minion), bytes);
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
        self.large_returns.finish(&session);
        if let Some(member) = self.sessions.remove(session) {
            self.effects
                .push_back(Effect::Send(member.session, Down::Dismissed(why)));
        }
    }

    fn offer_to_all(&mut self, job: JobId, now: Timestamp) {
        let Some(delivery) = self
            .deliveries
            .get(&job)
            .filter(|delivery| delivery.may_start(now))
        else {
            return;
        };
        let targets = &delivery.job.matched.targets;
        let minions = if targets.len() < self.sessions.count_attached() {
            targets.iter().map(|(minion, _)| minion.clone()).collect()
        } else {
            self.sessions
                .attached()
                .map(|member| member.minion.clone())
                .collect()
        };
        self.offer(job, minions, now);
    }

    /// A job with side effects goes out only once a majority knows to whom. Any majority can then
    /// tell a minion that never got it from one that may have, though this master be dead.
    fn offer(&mut self, job: JobId, mut minions: Vec<FleetPath>, now: Timestamp) {
        let is_ready = |delivery: &&mut Delivery| {
            delivery.may_start(now) && delivery.job.ledger_index <= self.ledger_index
        };
        let Some(delivery) = self.deliveries.get_mut(&job).filter(is_ready) else {
            return;
        };
        minions.retain(|minion| {
            if !self
                .sessions
                .of(minion)
                .is_some_and(|member| delivery.is_awaited_from(member))
            {
                return false;
            }
            match delivery.progress.get(minion) {
                None => {
                    delivery
                        .progress
                        .insert(minion.clone(), Progress::Recording);
                    self.pending.sent(delivery, minion.clone());
                    !delivery.has_effects()
                }
                // It is back in a new session, and may have crashed before it noted the job.
                Some(Progress::Sent | Progress::Started) => true,
                Some(Progress::Recording | Progress::Completing | Progress::Stored) => false,
            }
        });
        self.send(job, minions, now);
    }

    fn send(&mut self, job: JobId, mut minions: Vec<FleetPath>, now: Timestamp) {
        let Some(delivery) = self
            .deliveries
            .get_mut(&job)
            .filter(|delivery| delivery.may_start(now))
        else {
            return;
        };
        minions.retain(|minion| {
            let Some(progress @ (Progress::Recording | Progress::Sent | Progress::Started)) =
                delivery.progress.get_mut(minion)
            else {
                return false;
            };
            *progress = Progress::Sent;
            self.sessions
                .of(minion)
                .is_some_and(|member| delivery.is_for(member))
        });
        if minions.is_empty() {
            return;
        }
        delivery.sent(minions.len(), now);
        if let Some(bytes) = delivery.bulk {
            for key in minions.into_iter().map(|minion| (job, minion)) {
                // It may have been on its way to an earlier session.
                self.large_orders.finish(&key);
                self.large_orders.ask(key, bytes);
            }
            return;
        }
        let (order, as_one) = (
            delivery.order(),
            delivery.is_for_everyone() && minions.len() == self.sessions.count_attached(),
        );
        for minion in &minions {
            let Some(member) = self.sessions.of(minion) else {
                continue;
            };
            if as_one {
                self.effects.extend(update_key(member, &self.aes_key));
            } else {
                self.effects.push_back(Effect::Send(
                    member.session.clone(),
                    Down::Job(order.clone()),
                ));
            }
        }
        if as_one {
            let announcement = Announcement {
                order,
                attached: self.sessions.last_serial(),
            };
            self.effects
                .push_back(Effect::Broadcast(announcement, self.aes_key.clone()));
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
