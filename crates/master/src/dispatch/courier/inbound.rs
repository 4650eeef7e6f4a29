//! What minions say.

use std::sync::Arc;
use std::time::Duration;

use brine_jobs::Job;
use brine_jobs::Roster;
use brine_protocol::roster::{Grains, GrainsDigest, Listing};
use brine_protocol::session::{Dismissal, Down, MAX_OPEN_JOBS, Pulse, Up, patience};
use brine_protocol::{Chunk, Completion, Epoch, JobId, SessionId, Timestamp};

use super::{Courier, Effect, release, update_key, update_masters};
use crate::dispatch::delivery::Progress;
use crate::dispatch::sessions::Member;

/// How many unknown jobs are looked for at once, and how many fruitless searches are remembered.
const MAX_SEARCHES: usize = 64;
const MAX_FORGOTTEN: usize = 65_536;

/// What the courier is told of the rest of the master.
pub(in crate::dispatch) struct Surroundings<'a> {
    pub(in crate::dispatch) roster: &'a Roster,
    /// Differs whenever the roster does.
    pub(in crate::dispatch) revision: u64,
}

/// It looks only after a change on either side, as that takes a search and a hash.
fn has_grains(roster: &Roster, revision: u64, member: &mut Member, digest: GrainsDigest) -> bool {
    let agreed = Some((revision, digest));
    if member.agreed_grains != agreed
        && let Some(Listing::Minion {
            grains: Some(grains),
            ..
        }) = roster.get(member.minion.as_str(), member.since)
        && grains.digest() == digest
    {
        member.agreed_grains = agreed;
    }
    member.agreed_grains == agreed
}

impl Courier {
    /// The session that opens a message is its sender. No field of it can name another.
    pub(in crate::dispatch) fn receive(
        &mut self,
        session: SessionId,
        sealed: &[u8],
        Surroundings { roster, revision }: &Surroundings<'_>,
        now: Timestamp,
    ) {
        let Some(member) = self.sessions.get(session) else {
            return;
        };
        match member.session.open_up(sealed) {
            Ok(Up::Heartbeat {
                sent,
                epoch,
                open,
                grains,
            }) => {
                // Asked for first, so that they are here before the minion's first return.
                if grains.is_some_and(|digest| !has_grains(roster, *revision, member, digest)) {
                    self.effects
                        .push_back(Effect::Send(member.session.clone(), Down::SendGrains));
                }
                self.heartbeat(session, sent, epoch, open, now)
            }
            Ok(_) if member.serial.is_none() => {}
            Ok(Up::Grains(grains))
                if grains.size() > Grains::MAX_BYTES || self.pending.is_full() => {}
            Ok(Up::Grains(grains)) => {
                self.pending
                    .grains(member.minion.clone(), member.since, grains)
            }
            Ok(Up::Chunk(job, chunk)) => self.chunk(session, job, chunk, now),
            Ok(Up::WantsCredit(bytes)) => self.wants_room(session, bytes),
            Ok(Up::Started(job)) => self.started(session, job, now),
            Ok(Up::Completed(job, completion)) => self.completed(session, job, completion, now),
            Err(error) => tracing::debug!(
                "dropped a message from {}: {}",
                member.minion,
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
            .is_some_and(|member| member.serial.is_none());
        if is_first && let Some(replaced) = self.sessions.attach(session) {
            self.effects.push_back(Effect::Send(
                replaced.session,
                Down::Dismissed(Dismissal::Superseded),
            ));
        }
        let Some(member) = self.sessions.get(session) else {
            return;
        };
        open.truncate(MAX_OPEN_JOBS);
        (member.heard, member.epoch, member.open) = (now, epoch, open.iter().copied().collect());
        let rest = if self.is_fit {
            self.rest
        } else {
            self.heartbeat
        };
        // One interval longer than the minion waits for this master, whichever pulse it last got.
        let silent_at = now.plus(patience(self.heartbeat, rest) + self.heartbeat);
        if is_first || member.silent_at < silent_at {
            member.silent_at = silent_at;
        }
        let pulse = Pulse {
            echo,
            clock: now,
            serial: member.serial.unwrap_or(u64::MAX),
            is_fit: self.is_fit,
            rest,
        };
        self.effects
            .push_back(Effect::Send(member.session.clone(), Down::Pulse(pulse)));
        self.effects.extend(update_key(member, &self.aes_key));
        self.effects.extend(update_masters(member, &self.masters));

        let (minion, called_for) = (
            member.minion.clone(),
            std::mem::take(&mut member.called_for),
        );
        self.queue_large_orders(&minion, called_for);
        for job in open {
            self.touch(job, now);
        }
        if is_first {
            let mut waiting: Vec<_> = self
                .deliveries
                .values()
                .filter(|delivery| delivery.may_start(now))
                .map(|d| (d.job.jid, d.job.id))
                .collect();
            waiting.sort_unstable();
            for (_, job) in waiting {
                self.offer(job, vec![minion.clone()], now);
            }
        }
    }

    fn started(&mut self, session: SessionId, job: JobId, now: Timestamp) {
        if let Some(member) = self.sessions.get(session)
            && let Some(delivery) = self.deliveries.get_mut(&job)
            && let Some(progress @ Progress::Sent) = delivery.progress.get_mut(&member.minion)
        {
            *progress = Progress::Started;
            member.open.insert(job);
            delivery.answered(&member.minion, &mut self.large_orders, now);
        }
    }

    /// Whether this minion's result is wanted now. One that is neither recorded nor released here
    /// is sent again by its minion.
    fn wants_result(&mut self, session: SessionId, job: JobId, now: Timestamp) -> bool {
        self.touch(job, now);
        let Some(member) = self.sessions.get(session) else {
            return false;
        };
        match self.deliveries.get(&job).map(|delivery| {
            (
                delivery.is_for(member),
                delivery.progress.get(&member.minion),
            )
        }) {
            None if !self.forgotten.contains_key(&job) => {}
            None | Some((false, _) | (_, Some(Progress::Stored))) => {
                self.effects.push_back(release(member, job))
            }
            Some((_, Some(Progress::Completing))) => {}
            Some(_) => return !self.pending.is_full(),
        }
        false
    }

    fn chunk(&mut self, session: SessionId, job: JobId, chunk: Chunk, now: Timestamp) {
        if chunk.is_within_limits()
            && self.wants_result(session, job, now)
            && let Some(member) = self.sessions.get(session)
            && let Some(delivery) = self.deliveries.get_mut(&job)
        {
            let chunks = delivery.chunks.entry(member.minion.clone()).or_default();
            match chunks.get(&chunk.index) {
                Some(true) => self.effects.push_back(Effect::Send(
                    member.session.clone(),
                    Down::ChunkStored(job, chunk.index),
                )),
                Some(false) => {}
                None => {
                    chunks.insert(chunk.index, false);
                    self.pending.chunk(delivery, member.minion.clone(), chunk);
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
            && let Some(member) = self.sessions.get(session)
            && let Some(delivery) = self.deliveries.get_mut(&job)
        {
            let before = delivery
                .progress
                .insert(member.minion.clone(), Progress::Completing);
            if before == Some(Progress::Sent) {
                delivery.answered(&member.minion, &mut self.large_orders, now);
            }
            self.pending
                .completed(delivery, member.minion.clone(), completion.into());
        } else if let Some(member) = self.sessions.get(session)
            && let Some(delivery) = self
                .deliveries
                .get_mut(&job)
                .filter(|held| !held.has_effects())
            && let Some(progress @ Progress::Started) = delivery.progress.get_mut(&member.minion)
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

    pub(in crate::dispatch) fn searched(&mut self, job: JobId, finding: Finding, now: Timestamp) {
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

pub(in crate::dispatch) enum Finding {
    Job(Arc<Job>, Timestamp),
    /// A majority does not have it.
    Expired,
    NoMajority,
}
