//! The keys and the clock of one session, by which a minion decides whether an order may run.

use std::collections::VecDeque;
use std::time::Duration;

use brine_protocol::login::Grant;
use brine_protocol::session::{
    AesKey, Broadcast, BroadcastError, Dismissal, Down, Order, Pulse, patience,
};
use brine_protocol::{Address, Epoch, OpenError, VerifyingKey};

use super::master_clock::MasterClock;
use super::{Assignment, Event};

/// Direct messages and broadcasts are read independently, so an AES key and a broadcast can overtake
/// each other. This many of each are kept. If a broadcast is dropped, the master sends its job again.
const OUT_OF_ORDER: usize = 8;

/// A master's minions send their heartbeats at this many instants of each interval.
const BEATS: u32 = 16;

pub(super) struct Attachment {
    keys: VecDeque<AesKey>,
    identities: Vec<VerifyingKey>,
    signer: VerifyingKey,
    /// A new list of the masters' addresses, until the driver takes it.
    masters: Option<Vec<Address>>,
    /// Broadcasts that came before their key, or before the first pulse.
    early: VecDeque<Broadcast>,
    pulse: Option<(Pulse, MasterClock)>,
    interval: Duration,
    silent_at: Duration,
}

impl Attachment {
    pub(super) fn new(grant: &Grant, now: Duration) -> Self {
        Self {
            keys: [grant.aes_key.clone()].into(),
            identities: grant.aes_key.identities.clone(),
            signer: grant.broadcast_signer,
            masters: None,
            early: VecDeque::new(),
            pulse: None,
            interval: grant.heartbeat,
            silent_at: now.saturating_add(patience(grant.heartbeat, grant.heartbeat)),
        }
    }

    pub(super) fn epoch(&self) -> Epoch {
        self.keys.back().map(|key| key.epoch).unwrap_or_default()
    }

    /// When to give the master up. The master waits longer, so a minion that it has forgotten,
    /// and would call offline, acts on no broadcast.
    pub(super) fn silent_at(&self) -> Duration {
        self.silent_at
    }

    pub(super) fn give_up_by(&mut self, time: Duration) {
        self.silent_at = self.silent_at.min(time);
    }

    /// When the next heartbeat is due, rounded down to a beat of the master's clock. Heartbeats that
    /// come together share the wake-ups of the master and its bus, which are most of their cost.
    pub(super) fn next_heartbeat(&self, last: Duration) -> Duration {
        let answer = self.pulse.filter(|(pulse, _)| pulse.echo == last);
        let pause = answer.map_or(self.interval, |(pulse, _)| pulse.rest);
        let (latest, beat) = (last.saturating_add(pause), (pause / BEATS).as_micros());
        let past_beat = self.pulse.and_then(|(_, clock)| {
            let then = clock.at_most(latest).micros().unsigned_abs();
            then.checked_rem(beat.try_into().ok()?)
        });
        latest.saturating_sub(Duration::from_micros(past_beat.unwrap_or(0)))
    }

    pub(super) fn take_masters(&mut self) -> Option<Vec<Address>> {
        self.masters.take()
    }

    pub(super) fn take_identities(&mut self) -> Option<Vec<VerifyingKey>> {
        Some(std::mem::take(&mut self.identities)).filter(|named| !named.is_empty())
    }

    pub(super) fn is_unfit(&self) -> bool {
        self.pulse.is_some_and(|(pulse, _)| !pulse.is_fit)
    }

    pub(super) fn handle(&mut self, message: Down, now: Duration) -> Result<Vec<Event>, Dismissal> {
        match message {
            Down::Dismissed(why) => return Err(why),
            Down::Stored(job) => return Ok(vec![Event::Stored(job)]),
            Down::Job(order) => return Ok(Vec::from_iter(self.assign(order, now))),
            Down::AesKey(key) if key.epoch > self.epoch() => {
                self.identities = key.identities.clone();
                push_bounded(&mut self.keys, key)
            }
            Down::AesKey(_)
            | Down::Probe
            | Down::SendGrains
            | Down::Credit
            | Down::Standby(_)
            | Down::Part(_)
            | Down::PartHeard(_)
            | Down::ChunkStored(..) => {}
            Down::Masters(masters) => self.masters = Some(masters),
            Down::Pulse(pulse) => {
                let known = self.pulse.map(|(_, clock)| clock);
                self.pulse = Some((
                    pulse,
                    MasterClock::observe(known, pulse.echo, pulse.clock, now),
                ));
                self.silent_at = pulse
                    .echo
                    .min(now)
                    .saturating_add(patience(self.interval, pulse.rest));
            }
        }
        let early = std::mem::take(&mut self.early);
        Ok(early
            .into_iter()
            .filter_map(|broadcast| self.handle_broadcast(broadcast, now))
            .collect())
    }

    pub(super) fn handle_broadcast(
        &mut self,
        broadcast: Broadcast,
        now: Duration,
    ) -> Option<Event> {
        let Some((pulse, _)) = self.pulse.filter(|_| broadcast.epoch() <= self.epoch()) else {
            push_bounded(&mut self.early, broadcast);
            return None;
        };
        let key = self
            .keys
            .iter()
            .find(|key| key.epoch == broadcast.epoch())?;
        let announcement = broadcast
            .open(&key.key, &self.signer)
            .inspect_err(|error| match error {
                BroadcastError::Open(OpenError::Decode(error)) if error.is_newer() => {
                    tracing::error!("upgrade this minion: it cannot read a broadcast, as {error}")
                }
                _ => tracing::warn!("dropped a broadcast: {error}"),
            })
            .ok()?;
        self.assign(announcement.order, now)
            .filter(|_| pulse.serial <= announcement.attached)
    }

    fn assign(&self, order: Order, now: Duration) -> Option<Event> {
        let (_, clock) = self.pulse.filter(|_| now < self.silent_at)?;
        let is_read_only = order.is_read_only();
        let Order {
            job,
            jid,
            call,
            deadline,
            revisions,
            ..
        } = order;
        let Some(start_by) = clock.local_deadline(deadline, now) else {
            tracing::info!("job {jid} came after its deadline, and does not run");
            return None;
        };
        Some(Event::Job(Assignment {
            job,
            jid,
            call,
            is_read_only,
            revisions,
            start_by,
        }))
    }
}

fn push_bounded<T>(queue: &mut VecDeque<T>, item: T) {
    if queue.len() == OUT_OF_ORDER {
        queue.pop_front();
    }
    queue.push_back(item);
}

#[cfg(test)]
mod tests;
