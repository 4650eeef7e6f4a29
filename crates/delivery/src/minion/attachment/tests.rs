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
            identities: Vec::new(),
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
                client_certificate: String::new(),
            },
            masters: Vec::new(),
            heartbeat: seconds(5),
            has_revision: false,
            level: brine_protocol::Level::HIGHEST,
        };
        let mut minion = Attachment::new(&grant, seconds(0));
        let pulse = Pulse {
            echo: seconds(0),
            clock: START,
            serial: 2,
            is_fit: true,
            rest: seconds(5),
            is_crowded: false,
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
            revisions: Vec::new(),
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
        is_crowded: false,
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
        let event = minion.handle_broadcast(master.broadcast(0, attached, deadline), seconds(now));
        assert_eq!(event.is_some(), runs, "{attached} {deadline} {now}");
    }
}
