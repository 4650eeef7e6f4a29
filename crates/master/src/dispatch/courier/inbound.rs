//! What minions say.

use std::sync::Arc;
use std::time::Duration;

use brine_history::Job;
use brine_protocol::session::{Dismissal, Down, MAX_OPEN_JOBS, Pulse, Up};
use brine_protocol::{Completion, Epoch, JobId, SessionId, Timestamp};

use super::{Courier, Effect, release, update_key, update_masters};
use crate::dispatch::delivery::Progress;

/// How many unknown jobs are looked for at once, and how many fruitless searches are remembered.
const MAX_SEARCHES: usize = 64;
const MAX_FORGOTTEN: usize = 65_536;

impl Courier {
    /// The session that opens a message is its sender. No field of it can name another.
    pub(in crate::dispatch) fn receive(
        &mut self,
        session: SessionId,
        sealed: &[u8],
        has_quorum: bool,
        now: Timestamp,
    ) {
        let Some(member) = self.sessions.get(session) else {
            return;
        };
        match member.session.open_up(sealed) {
            Ok(Up::Heartbeat { sent, epoch, open }) => {
                self.heartbeat(session, sent, epoch, open, has_quorum, now)
            }
            Ok(_) if member.serial.is_none() => {}
            Ok(Up::Started(job)) => self.started(session, job),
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
        has_quorum: bool,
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
        let pulse = Pulse {
            echo,
            clock: now,
            serial: member.serial.unwrap_or(u64::MAX),
            has_quorum,
        };
        self.effects
            .push_back(Effect::Send(member.session.clone(), Down::Pulse(pulse)));
        self.effects.extend(update_key(member, &self.aes_key));
        self.effects.extend(update_masters(member, &self.masters));

        let minion = member.minion.clone();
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

    fn started(&mut self, session: SessionId, job: JobId) {
        if let Some(member) = self.sessions.get(session)
            && let Some(delivery) = self.deliveries.get_mut(&job)
            && let Some(progress @ Progress::Sent) = delivery.progress.get_mut(&member.minion)
        {
            *progress = Progress::Started;
            member.open.insert(job);
        }
    }

    /// A completion that is neither recorded nor released here is sent again by its minion.
    fn completed(
        &mut self,
        session: SessionId,
        job: JobId,
        completion: Completion,
        now: Timestamp,
    ) {
        self.touch(job, now);
        let Some(member) = self.sessions.get(session) else {
            return;
        };
        let Some(delivery) = self.deliveries.get_mut(&job) else {
            if self.forgotten.contains_key(&job) {
                self.effects.push_back(release(member, job));
            }
            return;
        };
        match delivery.progress.get(&member.minion) {
            _ if !delivery.is_for(member) => self.effects.push_back(release(member, job)),
            Some(Progress::Stored) => self.effects.push_back(release(member, job)),
            Some(Progress::Completing) => {}
            _ if self.pending.is_full() => {}
            _ => {
                delivery
                    .progress
                    .insert(member.minion.clone(), Progress::Completing);
                self.pending
                    .completed(delivery, member.minion.clone(), completion);
            }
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
            Finding::Job(job, born) => self.learn(job, born, now),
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
