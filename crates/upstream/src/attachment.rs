//! What a minion knows in one session, and what each message from its master means. No I/O.

use std::collections::VecDeque;
use std::time::Duration;

use brine_protocol::login::Grant;
use brine_protocol::session::{AesKey, Broadcast, Dismissal, Down, Order, Pulse, patience};
use brine_protocol::{Address, Epoch, VerifyingKey};

use crate::master_clock::MasterClock;
use crate::{Assignment, Event};

/// The two subjects are read independently, so a key and a broadcast can overtake each other.
/// This many of each are kept for that; past it, the master sends the job again.
const OUT_OF_ORDER: usize = 8;

/// A master's minions send their heartbeats at this many instants of each interval.
const BEATS: u32 = 16;

pub(crate) struct Attachment {
    keys: VecDeque<AesKey>,
    signer: VerifyingKey,
    /// News of the masters that has not been taken yet.
    masters: Option<Vec<Address>>,
    /// Broadcasts that came before their key, or before the first pulse.
    early: VecDeque<Broadcast>,
    pulse: Option<(Pulse, MasterClock)>,
    interval: Duration,
    silent_at: Duration,
}

impl Attachment {
    pub(crate) fn new(grant: &Grant, now: Duration) -> Self {
        Self {
            keys: [grant.aes_key.clone()].into(),
            signer: grant.broadcast_signer,
            masters: None,
            early: VecDeque::new(),
            pulse: None,
            interval: grant.heartbeat,
            silent_at: now.saturating_add(patience(grant.heartbeat, grant.heartbeat)),
        }
    }

    pub(crate) fn epoch(&self) -> Epoch {
        self.keys.back().map(|key| key.epoch).unwrap_or_default()
    }

    /// When to give the master up. The master waits longer, so a minion that it has forgotten,
    /// and would call offline, acts on no broadcast.
    pub(crate) fn silent_at(&self) -> Duration {
        self.silent_at
    }

    /// On a beat of the master's clock. Heartbeats that come together share the wake-ups of the
    /// master and its bus, which are most of their cost.
    pub(crate) fn next_heartbeat(&self, last: Duration) -> Duration {
        let answer = self.pulse.filter(|(pulse, _)| pulse.echo == last);
        let pause = answer.map_or(self.interval, |(pulse, _)| pulse.rest);
        let (latest, beat) = (last.saturating_add(pause), (pause / BEATS).as_micros());
        let past_beat = self.pulse.and_then(|(_, clock)| {
            let then = clock.at_most(latest).micros().unsigned_abs();
            then.checked_rem(beat.try_into().ok()?)
        });
        latest.saturating_sub(Duration::from_micros(past_beat.unwrap_or(0)))
    }

    pub(crate) fn take_masters(&mut self) -> Option<Vec<Address>> {
        self.masters.take()
    }

    pub(crate) fn is_unfit(&self) -> bool {
        self.pulse.is_some_and(|(pulse, _)| !pulse.is_fit)
    }

    pub(crate) fn handle(&mut self, message: Down, now: Duration) -> Result<Vec<Event>, Dismissal> {
        match message {
            Down::Dismissed(why) => return Err(why),
            Down::Stored(job) => return Ok(vec![Event::Stored(job)]),
            Down::Job(order) => return Ok(Vec::from_iter(self.assign(order, now))),
            Down::AesKey(key) if key.epoch > self.epoch() => push_bounded(&mut self.keys, key),
            Down::AesKey(_)
            | Down::Probe
            | Down::SendGrains
            | Down::Credit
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

    pub(crate) fn handle_broadcast(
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
            .inspect_err(|error| tracing::warn!("dropped a broadcast: {error}"))
            .ok()?;
        self.assign(announcement.order, now)
            .filter(|_| pulse.serial <= announcement.attached)
    }

    fn assign(&self, order: Order, now: Duration) -> Option<Event> {
        let (_, clock) = self.pulse.filter(|_| now < self.silent_at)?;
        let Order {
            job,
            jid,
            call,
            deadline,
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
mod tests {
    use std::sync::Arc;

    use brine_protocol::login::BusAccess;
    use brine_protocol::session::Announcement;
    use brine_protocol::{Jid, JobId, Secret, SessionId, SigningKey, Timestamp};

    use super::*;

    const START: Timestamp = Timestamp::from_micros(0);

    struct Master {
        signer: SigningKey,
        keys: [AesKey; 2],
    }

    impl Master {
        /// With a minion that attached second, and holds the first key.
        fn with_minion() -> (Self, Attachment) {
            let keys = [1, 2].map(|epoch| AesKey {
                epoch: Epoch(epoch),
                key: Secret::random(),
            });
            let signer = SigningKey::from_seed(&Secret::random());
            let address = Address::parse("bus", 1).unwrap();
            let grant = Grant {
                session: SessionId::random(),
                session_key: Secret::random(),
                aes_key: keys[0].clone(),
                broadcast_signer: signer.public(),
                bus: BusAccess {
                    address,
                    certificate: String::new(),
                    token: String::new(),
                },
                masters: Vec::new(),
                heartbeat: seconds(5),
                level: brine_protocol::Level::HIGHEST,
            };
            let mut minion = Attachment::new(&grant, seconds(0));
            let pulse = Pulse {
                echo: seconds(0),
                clock: START,
                serial: 2,
                is_fit: true,
                rest: seconds(5),
            };
            assert_eq!(
                minion.handle(Down::Pulse(pulse), seconds(0)),
                Ok(Vec::new())
            );
            (Self { signer, keys }, minion)
        }

        fn broadcast(&self, key: usize, attached: u64, deadline: u64) -> Broadcast {
            let order = Order {
                job: JobId::random(),
                jid: Jid::next(START, 0, None),
                call: Arc::default(),
                deadline: START.plus(seconds(deadline)),
                marked_read_only: false,
                needs: brine_protocol::Level::ONE,
            };
            Broadcast::new(
                &Announcement { order, attached },
                &self.keys[key],
                &self.signer,
            )
        }
    }

    fn seconds(seconds: u64) -> Duration {
        Duration::from_secs(seconds)
    }

    #[test]
    fn heartbeats_gather_on_beats_and_never_come_later_for_it() {
        let (_, mut minion) = Master::with_minion();
        minion.interval = seconds(16);
        let next = |millis| minion.next_heartbeat(Duration::from_millis(millis));
        assert_eq!(
            [1000, 1500, 1990, 2010].map(|at| next(at).as_secs_f32().round()),
            [17.0, 17.0, 17.0, 18.0]
        );
        assert!(next(1000) <= seconds(17));
    }

    #[test]
    fn only_an_answered_heartbeat_is_followed_by_the_rest() {
        let (_, mut minion) = Master::with_minion();
        let pulse = Pulse {
            echo: seconds(5),
            clock: START.plus(seconds(5)),
            serial: 2,
            is_fit: true,
            rest: seconds(20),
        };
        minion.handle(Down::Pulse(pulse), seconds(5)).unwrap();
        let next = |last| minion.next_heartbeat(seconds(last)).as_secs_f32().round();
        assert_eq!([5, 25].map(next), [25.0, 30.0]);
        assert_eq!(minion.silent_at(), seconds(35));
    }

    #[test]
    fn a_key_and_a_broadcast_may_come_in_either_order() {
        let (master, mut minion) = Master::with_minion();
        assert_eq!(
            minion.handle_broadcast(master.broadcast(1, 2, 5), seconds(1)),
            None
        );
        let events = minion
            .handle(Down::AesKey(master.keys[1].clone()), seconds(1))
            .unwrap();
        assert!(matches!(events[..], [Event::Job(_)]));
        assert!(
            minion
                .handle_broadcast(master.broadcast(0, 2, 5), seconds(1))
                .is_some()
        );
    }

    #[test]
    fn a_broadcast_is_ignored_if_late_or_for_earlier_minions_or_from_a_silent_master() {
        let (master, mut minion) = Master::with_minion();
        for (attached, deadline, now, runs) in [
            (2, 5, 4, true),
            (2, 5, 6, false),
            (1, 5, 4, false),
            (2, 60, 14, true),
            (2, 60, 15, false),
        ] {
            let event =
                minion.handle_broadcast(master.broadcast(0, attached, deadline), seconds(now));
            assert_eq!(event.is_some(), runs, "{attached} {deadline} {now}");
        }
    }
}
