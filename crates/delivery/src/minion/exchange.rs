//! A minion's side of one session: what to send when, and what each message from the master means.

use std::time::Duration;

use brine_protocol::VerifyingKey;
use brine_protocol::login::Grant;
use brine_protocol::parts::{Assembly, Position};
use brine_protocol::session::{
    BULK_BYTES, Broadcast, Dismissal, Down, MAX_MESSAGE_BYTES, Session, Up,
};
use brine_protocol::standby::Standby;
use brine_protocol::{Address, Level, Leveled, OpenError, SessionId, codec};

use super::attachment::Attachment;
use super::send_credit::SendCredit;
use super::uplink::Uplink;
use super::{Event, Outbox};

/// The master has not answered a heartbeat for too long, and the session is over.
#[derive(Debug, PartialEq)]
pub struct Silent;

/// Its driver sends what [`Exchange::take_due`] gives. It then waits for a message, for
/// [`Outbox::filled`] or until [`Exchange::wake_at`], and begins again.
pub struct Exchange {
    session: Session,
    /// The highest level that the master understands.
    level: Level,
    attachment: Attachment,
    credit: SendCredit,
    uplink: Uplink,
    /// Of a large job, and how far its parts have come, until the master is told.
    assembly: Assembly,
    unacknowledged: Option<Position>,
    is_asked_to_move: bool,
    standby: Option<Box<Standby>>,
    /// `None` if a heartbeat is due at once.
    last_heartbeat: Option<Duration>,
    next_resend: Duration,
}

impl Exchange {
    pub fn new(grant: &Grant, outbox: &Outbox, now: Duration) -> Self {
        outbox.start_over();
        Self {
            session: grant.session(),
            level: grant.level,
            attachment: Attachment::new(grant, now),
            credit: SendCredit::default(),
            uplink: Uplink::default(),
            assembly: Assembly::default(),
            unacknowledged: None,
            is_asked_to_move: false,
            standby: None,
            last_heartbeat: None,
            next_resend: Duration::MAX,
        }
    }

    /// Gives the master up at this time, unless it has answered a heartbeat.
    pub fn expect_pulse_by(&mut self, time: Duration) {
        self.attachment.give_up_by(time);
    }

    pub fn session_id(&self) -> SessionId {
        self.session.id()
    }

    /// The messages to send now, in this order.
    pub fn take_due(&mut self, outbox: &Outbox, now: Duration) -> Result<Vec<Up>, Silent> {
        if now >= self.silent_at() {
            return Err(Silent);
        }
        let mut due = Vec::new();
        let beats = now >= self.next_heartbeat();
        if beats {
            self.last_heartbeat = Some(now);
            due.push(Up::Heartbeat {
                sent: now,
                epoch: self.attachment.epoch(),
                open: outbox.open_jobs(),
                grains: outbox.grains_digest(),
            });
        }
        due.extend(self.unacknowledged.take().map(Up::PartHeard));
        let was_busy = self.uplink.is_busy();
        let mut admits = |bytes| (!was_busy || bytes <= BULK_BYTES) && self.credit.admits(bytes);
        self.next_resend = outbox.take_due(now, &mut admits, &mut due);
        if self.level >= Level::TWO {
            self.uplink.pace(&mut due, now);
        }
        if was_busy && !self.uplink.is_busy() {
            self.next_resend = now;
        } else if !self.uplink.is_busy() {
            due.extend(self.credit.request(beats));
        }
        // A completion that is held back stays in the outbox, for a master that can read it.
        for message in due.extract_if(.., |message| message.level() > self.level) {
            tracing::warn!(
                "held back a message that needs level {}, as the master has level {}; upgrade the masters",
                message.level(),
                self.level
            );
        }
        Ok(due)
    }

    pub fn seal(&self, message: &Up) -> Vec<u8> {
        self.session.seal_up(message)
    }

    /// When to call [`Exchange::take_due`] again at the latest.
    pub fn wake_at(&self) -> Duration {
        self.next_heartbeat()
            .min(self.next_resend)
            .min(self.uplink.wake_at())
            .min(self.silent_at())
    }

    /// When to give the master up, unless it answers a heartbeat before.
    pub fn silent_at(&self) -> Duration {
        self.attachment.silent_at()
    }

    /// Whether the master has no quorum or is drained, so that the minion should look for another.
    pub fn is_unfit(&self) -> bool {
        self.attachment.is_unfit()
    }

    /// Whether the master has asked, since the last call, that this minion try a less crowded one.
    pub fn take_request_to_move(&mut self) -> bool {
        std::mem::take(&mut self.is_asked_to_move)
    }

    /// Ends the session. After a silence the standby does not count: a clone may have taken this minion's place by then.
    pub fn into_standby(self, now: Duration) -> Option<Box<Standby>> {
        let is_live = now < self.silent_at();
        self.standby.filter(|_| is_live)
    }

    /// The addresses of all masters, if they have changed since the last call.
    pub fn take_masters(&mut self) -> Option<Vec<Address>> {
        self.attachment.take_masters()
    }

    /// The cluster's identities, if they have been named since the last call.
    pub fn take_identities(&mut self) -> Option<Vec<VerifyingKey>> {
        self.attachment.take_identities()
    }

    /// Reads a message that was sent to this minion alone.
    pub fn read_direct(
        &mut self,
        sealed: &[u8],
        outbox: &Outbox,
        now: Duration,
    ) -> Result<Vec<Event>, Dismissal> {
        let mut message = self.session.open_down(sealed);
        if let Ok(Down::Part(part)) = message {
            self.unacknowledged = self.unacknowledged.max(Some(part.position()));
            let Some(whole) = self.assembly.add(part, MAX_MESSAGE_BYTES) else {
                return Ok(Vec::new());
            };
            message = codec::decode(&whole).map_err(OpenError::Decode);
        }
        if let Ok(Down::Pulse(pulse)) = &message {
            self.uplink.pulse_came();
            self.is_asked_to_move |= pulse.is_crowded;
        }
        match message {
            Ok(Down::PartHeard(position)) => {
                for subject in self.uplink.heard(position, now) {
                    outbox.arrived(subject, now);
                }
            }
            Ok(Down::Probe) => self.last_heartbeat = None,
            Ok(Down::Credit) => self.credit.grant(),
            Ok(Down::Standby(standby)) => self.standby = Some(standby),
            Ok(Down::SendGrains) => outbox.send_grains(),
            Ok(Down::ChunkStored(job, index)) => outbox.confirm_chunk(job, index),
            Ok(Down::Stored(job)) if !outbox.confirm(job) => {}
            Ok(message) => return self.attachment.handle(message, now),
            Err(OpenError::Decode(error)) if error.is_newer() => {
                tracing::error!(
                    "upgrade this minion: it cannot read a message from the master, as {error}"
                )
            }
            Err(error) => tracing::warn!("dropped a message from the master: {error}"),
        }
        Ok(Vec::new())
    }

    /// Reads a message that was sent to all minions of the master.
    pub fn read_broadcast(&mut self, bytes: &[u8], now: Duration) -> Option<Event> {
        let broadcast = Broadcast::decode(bytes)
            .inspect_err(|error| tracing::warn!("dropped a broadcast: {error}"));
        self.attachment.handle_broadcast(broadcast.ok()?, now)
    }

    fn next_heartbeat(&self) -> Duration {
        self.last_heartbeat
            .map_or(Duration::ZERO, |last| self.attachment.next_heartbeat(last))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use brine_protocol::login::BusAccess;
    use brine_protocol::session::{AesKey, Order, Pulse};
    use brine_protocol::{Call, Completion, Epoch, Jid, JobId, Secret, SigningKey, Timestamp};

    use super::*;

    const NOW: Duration = Duration::ZERO;
    const HEARTBEAT: Duration = Duration::from_secs(5);
    const JOB: JobId = JobId([1; 16]);

    fn grant(level: Level) -> Grant {
        Grant {
            session: SessionId([2; 16]),
            session_key: Secret::from([3; 32]),
            aes_key: AesKey {
                identities: Vec::new(),
                epoch: Epoch(1),
                key: Secret::from([4; 32]),
            },
            broadcast_signer: SigningKey::from_seed(&Secret::from([5; 32])).public(),
            bus: BusAccess {
                address: Address::parse("bus", 1).unwrap(),
                certificate: String::new(),
                token: String::new(),
                client_certificate: String::new(),
            },
            masters: Vec::new(),
            heartbeat: HEARTBEAT,
            has_revision: false,
            level,
        }
    }

    #[test]
    fn a_completion_above_the_masters_level_is_kept_for_another_master() {
        let outbox = Outbox::default();
        outbox.complete(JOB, Completion::Interrupted, None);
        let sent_at = |level| {
            let mut exchange = Exchange::new(&grant(level), &outbox, NOW);
            exchange.take_due(&outbox, NOW).unwrap()
        };
        // No completion is above level 1 yet, so the master that is too old has level 0.
        assert_eq!(sent_at(Level(0)), []);
        assert!(sent_at(Level::ONE).contains(&Up::Completed(JOB, Completion::Interrupted)));
    }

    #[test]
    fn a_standby_counts_only_until_the_master_has_been_silent() {
        let (grant, outbox) = (grant(Level::HIGHEST), Outbox::default());
        let standby = Standby {
            master: grant.bus.address.clone(),
            grant: grant.clone(),
            within: NOW,
        };
        let sealed = grant.session().seal_down(&Down::Standby(standby.into()));
        let counts_at = |now| {
            let mut exchange = Exchange::new(&grant, &outbox, NOW);
            exchange.read_direct(&sealed, &outbox, NOW).unwrap();
            exchange.into_standby(now).is_some()
        };
        assert_eq!([2 * HEARTBEAT, 3 * HEARTBEAT].map(counts_at), [true, false]);
    }

    #[test]
    fn a_job_is_read_only_if_its_master_marks_it_so() {
        let (grant, outbox) = (grant(Level::HIGHEST), Outbox::default());
        let mut exchange = Exchange::new(&grant, &outbox, NOW);
        let mut read = |message| {
            let sealed = grant.session().seal_down(&message);
            exchange.read_direct(&sealed, &outbox, NOW).unwrap()
        };
        let clock = Timestamp::from_micros(0);
        read(Down::Pulse(Pulse {
            echo: NOW,
            clock,
            serial: 1,
            is_fit: true,
            rest: HEARTBEAT,
            is_crowded: false,
        }));
        for marked_read_only in [false, true] {
            let events = read(Down::Job(Order {
                job: JOB,
                jid: Jid::next(clock, 0, None),
                call: Arc::new(Call::from_list("later.function", &[])),
                deadline: clock.plus(HEARTBEAT),
                marked_read_only,
                needs: Level::ONE,
                revisions: Vec::new(),
            }));
            assert!(
                matches!(&events[..], [Event::Job(job)] if job.is_read_only == marked_read_only)
            );
        }
    }
}
