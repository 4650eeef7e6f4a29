//! What minions say.

use std::sync::Arc;
use std::time::Duration;

use brine_jobs::Job;
use brine_jobs::Roster;
use brine_protocol::roster::{Grains, GrainsDigest, Listing};
use brine_protocol::session::{Dismissal, Down, MAX_OPEN_JOBS, Pulse, Up, patience};
use brine_protocol::{Chunk, Completion, Epoch, JobId, OpenError, SessionId, Timestamp, codec};

use super::delivery::Progress;
use super::sessions::MinionSession;
use super::{DispatchState, Effect, release, update_key, update_masters};

/// How many unknown jobs are looked for at once, and how many fruitless searches are remembered.
const MAX_SEARCHES: usize = 64;
const MAX_FORGOTTEN: usize = 65_536;

/// The master's roster, against which heartbeats' digests of grains are compared.
pub struct RosterView<'a> {
    pub roster: &'a Roster,
    /// Differs whenever the roster does.
    pub revision: u64,
}

/// Whether the roster holds the grains that the minion has. The comparison takes a search and a
/// hash, so it is repeated only after one of the two has changed.
fn has_grains(
    roster: &Roster,
    revision: u64,
    peer: &mut MinionSession,
    digest: GrainsDigest,
) -> bool {
    let agreed = Some((revision, digest));
    if peer.agreed_grains != agreed
        && let Some(Listing::Minion {
            grains: Some(grains),
            ..
        }) = roster.get(peer.minion.as_str(), peer.since)
        && grains.digest() == digest
    {
        peer.agreed_grains = agreed;
    }
    peer.agreed_grains == agreed
}

impl DispatchState {
    /// The session that opens a message is its sender. No field of it can name another.
    pub fn receive(
        &mut self,
        session: SessionId,
        sealed: &[u8],
        RosterView { roster, revision }: &RosterView<'_>,
        now: Timestamp,
    ) {
        let peer = match self.sessions.get(session) {
            Some(peer) => Some(peer),
            None => self
                .use_standby(session, sealed, now)
                .and_then(|()| self.sessions.get(session)),
        };
        let Some(peer) = peer else {
            return;
        };
        let message = match peer.session.open_up(sealed) {
            Ok(Up::Part(part)) if peer.serial.is_some() => {
                match self.assemble(session, part, now) {
                    Some(whole) => codec::decode(&whole).map_err(OpenError::Decode),
                    None => return,
                }
            }
            message => message,
        };
        let Some(peer) = self.sessions.get(session) else {
            return;
        };
        match message {
            Ok(Up::Heartbeat {
                sent,
                epoch,
                open,
                grains,
            }) => {
                // Asked for first, so that they are here before the minion's first return.
                if grains.is_some_and(|digest| !has_grains(roster, *revision, peer, digest)) {
                    self.effects.extend(peer.tell(Down::SendGrains));
                }
                self.heartbeat(session, sent, epoch, open, now)
            }
            Ok(_) if peer.serial.is_none() => {}
            Ok(Up::Grains(grains))
                if grains.size() > Grains::MAX_BYTES || self.pending.is_full() => {}
            Ok(Up::Grains(grains)) => self.pending.grains(peer.minion.clone(), peer.since, grains),
            Ok(Up::Chunk(job, chunk)) => self.chunk(session, job, chunk, now),
            Ok(Up::WantsCredit(bytes)) => self.wants_credit(session, bytes),
            Ok(Up::PartHeard(position)) => self.part_heard(session, position, now),
            // A part within a part.
            Ok(Up::Part(_)) => {}
            Ok(Up::Started(job)) => self.started(session, job, now),
            Ok(Up::Completed(job, completion)) => self.completed(session, job, completion, now),
            Err(OpenError::Decode(newer)) if newer.is_newer() => tracing::warn!(
                "this master cannot read a message from {}: {}",
                peer.minion,
                newer.to_string().escape_debug()
            ),
            Err(error) => tracing::debug!(
                "dropped a message from {}: {}",
                peer.minion,
                error.to_string().escape_debug()
            ),
        }
    }

    fn heartbeat(
        &mut self,
        session: SessionId,
        echo: Duration,
        epoch: Epoch,
        mut open: Vec<JobId>,
        now: Timestamp,
    ) {
        let is_first = self
            .sessions
            .get(session)
            .is_some_and(|peer| peer.serial.is_none());
        if is_first && let Some(replaced) = self.sessions.attach(session) {
            self.effects
                .extend(replaced.tell(Down::Dismissed(Dismissal::Superseded)));
        }
        let Some(peer) = self.sessions.get(session) else {
            return;
        };
        open.truncate(MAX_OPEN_JOBS);
        peer.heard = now;
        peer.epoch = epoch;
        peer.open = open.iter().copied().collect();
        let rest = if self.is_fit {
            self.rest
        } else {
            self.heartbeat
        };
        // One interval longer than the minion waits for this master, whichever pulse it last got.
        let silent_at = now.plus(patience(self.heartbeat, rest) + self.heartbeat);
        if is_first || peer.silent_at < silent_at {
            peer.silent_at = silent_at;
        }
        let pulse = Pulse {
            echo,
            clock: now,
            serial: peer.serial.unwrap_or(u64::MAX),
            is_fit: self.is_fit,
            rest,
            is_crowded: std::mem::take(&mut peer.is_asked_to_move),
        };
        self.effects.extend(peer.tell(Down::Pulse(pulse)));
        self.effects.extend(update_key(peer, &self.aes_key));
        self.effects.extend(update_masters(peer, &self.masters));

        let mut waiting = Vec::new();
        if is_first {
            let meant = self
                .deliveries
                .values()
                .filter(|one| one.may_start(now) && one.is_for(peer));
            waiting.extend(meant.map(|one| (one.job.jid, one.job.id)));
            waiting.sort_unstable();
        }
        let minion = peer.minion.clone();
        let called_for = std::mem::take(&mut peer.called_for);
        self.queue_large_orders(&minion, called_for);
        for job in open {
            self.touch(job, now);
        }
        for (_, job) in waiting {
            self.offer(job, vec![minion.clone()], now);
        }
    }

    fn started(&mut self, session: SessionId, job: JobId, now: Timestamp) {
        if let Some(peer) = self.sessions.get(session)
            && let Some(delivery) = self.deliveries.get_mut(&job)
            && let Some(progress @ Progress::Sent) = delivery.progress.get_mut(&peer.minion)
        {
            *progress = Progress::Started;
            peer.open.insert(job);
            delivery.answered(&peer.minion, &mut self.large_orders, now);
        }
    }

    /// Whether this minion's result is wanted now. One that is neither recorded nor released here
    /// is sent again by its minion.
    fn wants_result(&mut self, session: SessionId, job: JobId, now: Timestamp) -> bool {
        self.touch(job, now);
        let Some(peer) = self.sessions.get(session) else {
            return false;
        };
        let may_forget = match self.deliveries.get(&job) {
            None => self.forgotten.contains_key(&job),
            Some(delivery) if !delivery.is_for(peer) => true,
            Some(delivery) => match delivery.progress.get(&peer.minion) {
                Some(Progress::Stored) => true,
                // Nothing confirms a read-only job. A minion that repeats its return all the same
                // is of a release that takes the function for one with effects, and waits to be told.
                Some(Progress::Completing) => !delivery.has_effects(),
                _ => return !self.pending.is_full(),
            },
        };
        if may_forget {
            self.effects.extend(release(peer, job));
        }
        false
    }

    fn chunk(&mut self, session: SessionId, job: JobId, chunk: Chunk, now: Timestamp) {
        if chunk.is_within_limits()
            && self.wants_result(session, job, now)
            && let Some(peer) = self.sessions.get(session)
            && let Some(delivery) = self.deliveries.get_mut(&job)
        {
            let chunks = delivery.chunks.entry(peer.minion.clone()).or_default();
            match chunks.get(&chunk.index) {
                Some(true) => self
                    .effects
                    .extend(peer.tell(Down::ChunkStored(job, chunk.index))),
                Some(false) => {}
                None => {
                    chunks.insert(chunk.index, false);
                    self.pending.chunk(delivery, peer.minion.clone(), chunk);
                }
            }
        }
    }

    fn completed(
        &mut self,
        session: SessionId,
        job: JobId,
        completion: Completion,
        now: Timestamp,
    ) {
        if self.wants_result(session, job, now)
            && let Some(peer) = self.sessions.get(session)
            && let Some(delivery) = self.deliveries.get_mut(&job)
        {
            let before = delivery
                .progress
                .insert(peer.minion.clone(), Progress::Completing);
            if before == Some(Progress::Sent) {
                delivery.answered(&peer.minion, &mut self.large_orders, now);
            }
            self.pending
                .completed(delivery, peer.minion.clone(), completion.into());
        } else if let Some(peer) = self.sessions.get(session)
            && let Some(delivery) = self
                .deliveries
                .get_mut(&job)
                .filter(|held| !held.has_effects())
            && let Some(progress @ Progress::Started) = delivery.progress.get_mut(&peer.minion)
        {
            // The minion does not keep this one, so the job must go out again.
            *progress = Progress::Sent;
        }
    }

    /// Keeps a job in memory while minions speak of it, and fetches it if it is not there.
    fn touch(&mut self, job: JobId, now: Timestamp) {
        if let Some(delivery) = self.deliveries.get_mut(&job) {
            delivery.touched = now;
        } else if !self.forgotten.contains_key(&job)
            && self.searching.len() < MAX_SEARCHES
            && self.searching.insert(job)
        {
            self.effects.push_back(Effect::Search(job));
        }
    }

    pub fn searched(&mut self, job: JobId, finding: Finding, now: Timestamp) {
        self.searching.remove(&job);
        match finding {
            Finding::Job(job, published_at) => self.learn(job, published_at, now),
            Finding::Expired if self.forgotten.len() < MAX_FORGOTTEN => {
                self.forgotten.insert(job, now);
            }
            Finding::Expired | Finding::NoMajority => {}
        }
    }
}

pub enum Finding {
    Job(Arc<Job>, Timestamp),
    /// A majority does not have it.
    Expired,
    NoMajority,
}
