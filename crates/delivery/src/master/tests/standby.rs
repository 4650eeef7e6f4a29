use brine_protocol::SigningKey;
use brine_protocol::login::{BusAccess, Grant};
use brine_protocol::standby::Wish;

use super::*;

impl Bench {
    /// Accepts a minion that is attached elsewhere, and keeps a standby for it here.
    fn stand_by_for(&mut self, name: &'static str) {
        self.accept(name);
        self.follow_ledger();
        let session = Session::new(SessionId::random(), Secret::random(), Level::HIGHEST);
        let wish = Wish {
            minion: id(name),
            key: key(),
            since: self.ledger.index(),
            instance: 0,
            level: Level::HIGHEST,
        };
        self.state.keep_standby(wish, session.clone());
        self.sessions.insert(session.id(), (name, session));
    }

    /// Plays one round in which every offer grants all that it is asked for.
    fn pass_standbys(&mut self, offers: &[Series], most: usize) -> (Vec<usize>, usize) {
        let Wants { wishes, holders } = self.state.want_standbys(offers, most, self.now);
        let (address, counts) = (
            Address::parse("other", 1).unwrap(),
            wishes.iter().map(Vec::len).collect(),
        );
        let grant = Grant {
            session: SessionId::random(),
            session_key: Secret::random(),
            aes_key: aes_key(&self.ledger),
            broadcast_signer: SigningKey::from_seed(&Secret::random()).public(),
            bus: BusAccess {
                address: address.clone(),
                certificate: String::new(),
                token: String::new(),
                client_certificate: String::new(),
            },
            masters: Vec::new(),
            heartbeat: Duration::ZERO,
            level: Level::HIGHEST,
            has_revision: false,
        };
        for (series, wishes) in offers.iter().zip(wishes) {
            let grants = wishes
                .iter()
                .map(|(session, _)| (*session, Some(grant.clone())))
                .collect();
            self.state
                .pass_standbys((address.clone(), *series), offers.len(), grants, self.now);
        }
        (counts, holders)
    }
}

#[test]
fn a_standby_gets_nothing_before_its_first_heartbeat_and_then_the_key_and_the_open_jobs() {
    let mut bench = Bench::with(&["gone"]);
    bench.stand_by_for("a");
    bench.delete("gone");
    bench.follow_ledger();
    bench.effects();
    bench.pass(3600);
    let job = bench.publish("a", "test.ping");
    bench.say("a", &Up::Completed(job, Completion::Interrupted));
    assert_eq!((bench.store(), bench.state.attached()), (Vec::new(), 0));
    assert_eq!(bench.effects(), NOTHING);

    bench.beat("a", Epoch::default());
    assert_eq!(bench.effects(), ["key 1 to a", "job to a"]);
    assert_eq!(bench.state.standbys_used(), 1);
}

#[test]
fn a_standby_is_good_for_one_use() {
    let mut bench = Bench::with(&[]);
    bench.stand_by_for("a");
    bench.beat("a", Epoch::default());
    assert_eq!(bench.state.attached(), 1);
    bench.pass(3600);
    assert_eq!(bench.effects(), ["Lost to a"]);
    bench.beat("a", Epoch::default());
    assert_eq!(bench.state.attached(), 0);
}

#[test]
fn a_standby_ends_with_its_key_also_if_that_is_accepted_again() {
    let mut bench = Bench::with(&[]);
    bench.stand_by_for("a");
    bench.delete("a");
    bench.accept("a");
    assert_eq!(bench.follow_ledger(), [id("a")], "its token is revoked");
    bench.beat("a", Epoch::default());
    assert_eq!((bench.state.attached(), bench.effects()), (0, Vec::new()));
}

#[test]
fn a_standby_is_refused_once_another_process_has_claimed_the_id() {
    for (instance, attached, effects) in [(0, 1, &[][..]), (7, 0, &["Lost to a"])] {
        let mut bench = Bench::with(&[]);
        bench.stand_by_for("a");
        bench.state.probe_rivals(&[(id("a"), instance)]);
        bench.beat("a", Epoch::default());
        assert_eq!(bench.state.attached(), attached);
        assert_eq!(bench.effects(), effects);
    }
}

#[test]
fn a_standby_is_refused_once_its_key_is_replaced() {
    let mut bench = Bench::with(&[]);
    bench.stand_by_for("a");
    let session = *bench.sessions.keys().next().unwrap();
    bench.state.check_standby(session, |_| false);
    bench.beat("a", Epoch::default());
    assert_eq!(bench.effects(), ["Lost to a"]);
}

#[test]
fn a_change_of_the_root_key_ends_the_standbys_and_the_sessions_that_began_as_one() {
    let mut bench = Bench::with(&["logged-in"]);
    bench.stand_by_for("used");
    bench.beat("used", Epoch::default());
    bench.stand_by_for("unused");
    bench.commit(Action::Rotate { from: None });
    let key = AesKey {
        identities: vec![SigningKey::from_seed(&Secret::random()).public()],
        ..aes_key(&bench.ledger)
    };
    bench.state.follow_ledger(&bench.ledger, || key, bench.now);
    for name in ["logged-in", "used", "unused"] {
        bench.beat(name, Epoch::default());
    }
    assert_eq!(
        bench.effects(),
        ["Lost to used", "key 1 to logged-in", "Lost to unused"]
    );
    assert_eq!(bench.state.standby_clearings(), 1);
}

#[test]
fn all_standbys_end_with_the_bus() {
    let mut bench = Bench::with(&[]);
    bench.stand_by_for("a");
    bench.state.drop_sessions();
    bench.beat("a", Epoch::default());
    assert_eq!(
        (bench.state.attached(), bench.state.standby_clearings()),
        (0, 1)
    );
}

#[test]
fn a_refused_wish_waits_and_keeps_no_other_from_its_turn() {
    let mut bench = Bench::with(&["a", "b"]);
    let (refused, _) = bench.state.want_standbys(&[1], 1, bench.now).wishes[0][0];
    let offer = (Address::parse("other", 1).unwrap(), 1);
    bench
        .state
        .pass_standbys(offer, 1, vec![(refused, None)], bench.now);
    bench.pass_standbys(&[1], 1);
    assert_eq!(bench.effects(), ["standby to b"]);
    assert_eq!(bench.pass_standbys(&[1], 1), (vec![0], 1));
    bench.now = bench.now.plus(Duration::from_secs(60));
    assert_eq!(bench.pass_standbys(&[1], 1), (vec![1], 1));
}

#[test]
fn minions_get_a_standby_once_for_each_series_unless_they_are_too_old() {
    let mut bench = Bench::with(&["a", "b", "c"]);
    bench.attach_at("c", Level::ONE);
    bench.effects();
    assert_eq!(bench.pass_standbys(&[], 9), (vec![], 0));
    assert_eq!(bench.pass_standbys(&[1], 1), (vec![1], 0));
    assert_eq!(bench.pass_standbys(&[1], 9), (vec![1], 1));
    assert_eq!(bench.pass_standbys(&[1], 9), (vec![0], 2));
    assert_eq!(bench.effects(), ["standby to a", "standby to b"]);
    assert_eq!(bench.pass_standbys(&[2], 9), (vec![2], 0));
}

#[test]
fn standbys_are_shared_among_the_offers_up_to_a_limit_at_each() {
    let mut bench = Bench::with(&[]);
    for number in 0..9000_u128 {
        let session = Session::new(
            SessionId(number.to_be_bytes()),
            Secret::random(),
            Level::HIGHEST,
        );
        let login = Login {
            minion: id(&format!("m{number}")),
            key: key(),
            instance: 0,
            level: Level::HIGHEST,
        };
        bench.state.invite(login, 1, session.clone(), bench.now);
        bench.state.sessions.attach(session.id());
    }
    assert_eq!(bench.pass_standbys(&[1, 2], 3000), (vec![3000, 3000], 0));
    assert_eq!(bench.pass_standbys(&[1, 2], 3000), (vec![1096, 1096], 6000));
    assert_eq!(bench.pass_standbys(&[1, 2], 3000), (vec![0, 0], 8192));
}
