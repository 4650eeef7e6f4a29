mod enrolment;

use std::collections::{BTreeSet, HashSet};

use brine_protocol::keys::{ImportedKey, KeyAction, KeyRef, KeyState};
use brine_protocol::{
    Epoch, FleetPath, KdfSalt, Level, MinionPublicKey, RequestId, Timestamp, codec,
};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use KeyAction::{Accept, Delete, Reject};
use KeyState::{Accepted, Denied, Pending, Rejected};

fn id(n: usize) -> FleetPath {
    format!("m{n}").parse().unwrap()
}

fn key(n: u8) -> MinionPublicKey {
    MinionPublicKey::from_der(vec![n])
}

fn seen(minion: usize, state: KeyState, n: u8) -> KeyRef {
    KeyRef {
        id: id(minion),
        state,
        fingerprint: key(n).fingerprint(),
    }
}

fn request(minion: usize, n: u8, verdict: PolicyDecision) -> Action {
    Action::Request {
        id: id(minion),
        key: key(n),
        verdict,
    }
}

fn change(action: KeyAction, keys: impl IntoIterator<Item = KeyRef>) -> Action {
    Action::Change {
        action,
        keys: keys.into_iter().collect(),
    }
}

fn import(keys: impl IntoIterator<Item = (usize, KeyState, u8)>) -> Action {
    let keys = keys.into_iter().map(|(minion, state, n)| ImportedKey {
        id: id(minion),
        key: key(n),
        state,
    });
    Action::Import {
        keys: keys.collect(),
    }
}

#[test]
fn masters_are_recorded_from_level_2_on_and_the_level_never_falls() {
    let mut history = History::default();
    let masters =
        |nodes: &[u64]| Masters::from_iter(nodes.iter().map(|node| (*node, format!("m{node}"))));
    let raise = |to| Action::RaiseLevel {
        to,
        masters: masters(&[1, 2]),
    };
    let join = || Action::RecordJoin {
        node: 3,
        name: "m3".into(),
    };
    assert_eq!(history.ledger.membership_changes(&masters(&[1, 3])), []);
    assert_eq!(history.run(join()), Ok(Vec::new()));

    assert_eq!(history.run(raise(Level::TWO)), Ok(vec!["LevelRaised"]));
    assert_eq!(
        history.stored[0][0], 2,
        "0.1.0 must refuse it by its format"
    );
    let changes = history.ledger.membership_changes(&masters(&[1, 3]));
    assert_eq!(changes, [join(), Action::RecordRemoval { node: 2 }]);
    let mut run_all = || {
        Vec::from_iter(
            changes
                .iter()
                .flat_map(|change| history.run(change.clone()).unwrap()),
        )
    };
    assert_eq!(run_all(), ["MasterJoined", "MasterRemoved"]);
    assert!(run_all().is_empty());

    for to in [Level::ONE, Level::TWO] {
        assert_eq!(history.run(raise(to)), Ok(Vec::new()));
    }
    assert_eq!(
        (history.ledger.level(), history.ledger.masters()),
        (Level::TWO, &masters(&[1, 3]))
    );
}

/// A ledger, and the bytes that a master would have stored for it.
#[derive(Default)]
struct History {
    ledger: Ledger,
    stored: Vec<Vec<u8>>,
    commands: u128,
}

impl History {
    fn command(&mut self, action: Action) -> Command {
        self.commands += 1;
        let origin = Origin {
            request: RequestId(self.commands.to_be_bytes()),
            at: Timestamp::from_micros(1),
            who: "root".into(),
            master: "a:4520".into(),
        };
        Command {
            origin,
            salt: KdfSalt([self.commands as u8; 32]),
            action,
        }
    }

    fn submit(&mut self, command: &Command) -> Option<Record> {
        let record = self.ledger.decide(command)?;
        self.stored.push(codec::encode_leveled(&record));
        self.ledger.apply(self.stored.len() as u64, &record);
        Some(record)
    }

    /// The names of the events that `action` yields, or why it was refused.
    fn run(&mut self, action: Action) -> Result<Vec<&'static str>, Refusal> {
        let command = self.command(action);
        let Some(record) = self.submit(&command) else {
            return Ok(Vec::new());
        };
        match record.refused.into_iter().next() {
            Some((_, refusal)) => Err(refusal),
            None => Ok(record.events.iter().map(Event::name).collect()),
        }
    }

    fn keys(&self) -> Vec<KeyRef> {
        let keys = self.ledger.keys();
        keys.map(|(id, key)| KeyRef {
            id: id.clone(),
            state: key.state,
            fingerprint: key.fingerprint,
        })
        .collect()
    }

    fn acceptances(&self) -> BTreeSet<(FleetPath, u64)> {
        let accepted = self.ledger.keys().filter(|(_, key)| key.state == Accepted);
        accepted.map(|(id, key)| (id.clone(), key.since)).collect()
    }
}

#[test]
fn deleting_many_accepted_keys_is_one_rotation() {
    let mut history = History::default();
    for minion in 0..3 {
        history
            .run(request(minion, 1, PolicyDecision::Accept))
            .unwrap();
    }
    let events = history.run(change(Delete, history.keys())).unwrap();
    assert_eq!(
        events,
        ["KeyDeleted", "KeyDeleted", "KeyDeleted", "AesRotated"]
    );
}

#[test]
fn an_accept_fails_if_the_key_changed_since_it_was_seen() {
    let mut history = History::default();
    history.run(request(0, 1, PolicyDecision::Hold)).unwrap();
    assert_eq!(
        history.run(change(Delete, history.keys())).unwrap(),
        ["KeyDeleted"]
    );
    history.run(request(0, 2, PolicyDecision::Hold)).unwrap();
    let held = key(2).fingerprint();
    assert_eq!(
        history.run(change(Accept, [seen(0, Pending, 1)])),
        Err(Refusal::KeyChanged { held })
    );
}

#[test]
fn an_accept_does_not_undo_a_reject_that_it_did_not_see() {
    let mut history = History::default();
    history.run(request(0, 1, PolicyDecision::Reject)).unwrap();
    let refusal = Refusal::StateChanged { now: Rejected };
    assert_eq!(
        history.run(change(Accept, [seen(0, Pending, 1)])),
        Err(refusal)
    );
    assert_eq!(
        history.run(change(Accept, [seen(0, Rejected, 1)])).unwrap(),
        ["KeyAccepted"]
    );
}

#[test]
fn a_second_key_is_denied_even_by_auto_accept_until_an_operator_swaps_it_in() {
    let mut history = History::default();
    history.run(request(0, 1, PolicyDecision::Accept)).unwrap();
    assert_eq!(
        history.run(request(0, 2, PolicyDecision::Accept)).unwrap(),
        ["KeyDenied"]
    );
    assert_eq!(history.keys(), [seen(0, Accepted, 1), seen(0, Denied, 2)]);
    assert_eq!(
        history.run(change(Reject, [seen(0, Denied, 2)])),
        Err(Refusal::IdHeld)
    );

    let events = history.run(change(Accept, [seen(0, Denied, 2)])).unwrap();
    assert_eq!(events, ["KeyDeleted", "KeyAccepted", "AesRotated"]);
    assert_eq!(history.keys(), [seen(0, Accepted, 2)]);
}

#[test]
fn open_mode_replaces_a_key_but_not_a_rejection() {
    let mut history = History::default();
    history.run(request(0, 1, PolicyDecision::Replace)).unwrap();
    history.run(request(0, 2, PolicyDecision::Replace)).unwrap();
    history.run(request(1, 1, PolicyDecision::Reject)).unwrap();
    history.run(request(1, 2, PolicyDecision::Replace)).unwrap();
    assert_eq!(history.keys(), [seen(0, Accepted, 2), seen(1, Rejected, 1)]);
    assert_eq!(history.ledger.epoch(), Epoch(1));
}

#[test]
fn strangers_cannot_grow_the_ledger_without_bound() {
    let mut history = History::default();
    for n in 0..100 {
        history.run(request(0, n, PolicyDecision::Hold)).unwrap();
    }
    assert_eq!(history.stored.len(), 1 + MAX_DENIALS as usize);

    history.ledger.unaccepted = MAX_UNACCEPTED;
    assert!(
        !history
            .ledger
            .would_record(&id(1), &key(1), PolicyDecision::Hold)
    );
    assert!(
        !history
            .ledger
            .would_record(&id(1), &key(1), PolicyDecision::Reject)
    );
    assert!(
        history
            .ledger
            .would_record(&id(1), &key(1), PolicyDecision::Accept)
    );
}

#[test]
fn timers_on_two_masters_rotate_once() {
    let mut history = History::default();
    for _ in 0..2 {
        history
            .run(Action::Rotate {
                from: Some(Epoch(0)),
            })
            .unwrap();
    }
    assert_eq!(history.ledger.epoch(), Epoch(1));
}

fn actions() -> impl Strategy<Value = Action> {
    use proptest::sample::select;
    let verdicts = select(vec![
        PolicyDecision::Hold,
        PolicyDecision::Accept,
        PolicyDecision::Reject,
        PolicyDecision::Replace,
    ]);
    let keys = (
        0..2usize,
        select(vec![Accepted, Denied, Pending, Rejected]),
        0..3u8,
    );
    let imports = prop::collection::vec(keys.clone(), 1..5).prop_map(import);
    let keys = prop::collection::vec(keys.prop_map(|(m, state, n)| seen(m, state, n)), 1..5);
    prop_oneof![
        4 => (0..2usize, 0..3u8, verdicts).prop_map(|(m, n, verdict)| request(m, n, verdict)),
        6 => (select(vec![Accept, Reject, Delete]), keys).prop_map(|(act, keys)| change(act, keys)),
        2 => imports,
        1 => Just(Action::Rotate { from: None }),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn every_history_keeps_the_invariants(actions in prop::collection::vec(actions(), 1..60)) {
        let mut history = History::default();
        let (mut recorded, mut deleted) = (Vec::new(), HashSet::new());
        for action in actions {
            let (before, epoch) = (history.acceptances(), history.ledger.epoch());
            let is_import = matches!(action, Action::Import { .. });
            let asked = matches!(action, Action::Rotate { .. });
            let command = history.command(action.clone());
            let record = history.submit(&command);
            recorded.extend(record.is_some().then_some(command));
            for event in record.into_iter().flat_map(|record| record.events) {
                match event {
                    Event::KeyDeleted { id, fingerprint } => drop(deleted.insert((id, fingerprint))),
                    Event::KeyAccepted { id, fingerprint } => {
                        let was_deleted = deleted.remove(&(id, fingerprint));
                        prop_assert!(!(was_deleted && is_import), "no import brings a deleted key back");
                    }
                    _ => {}
                }
            }
            if is_import {
                prop_assert_eq!(history.ledger.epoch(), epoch, "an import revokes nothing");
                let again = history.command(action);
                prop_assert_eq!(history.ledger.decide(&again).unwrap().events, [], "nor does it act twice");
            }

            let revoked = !before.is_subset(&history.acceptances());
            let expected = if revoked || asked { epoch.next() } else { epoch };
            prop_assert_eq!(history.ledger.epoch(), expected, "exactly a revocation rotates");

            let keys = history.keys();
            let unaccepted = keys.iter().filter(|key| key.state != Accepted).count();
            prop_assert_eq!(history.ledger.unaccepted, unaccepted);
            let twice = |pair: &[KeyRef]| pair[0].id == pair[1].id && pair[0].fingerprint == pair[1].fingerprint;
            prop_assert!(!keys.windows(2).any(twice), "a key has one state");
            prop_assert!(recorded.iter().all(|old| history.ledger.decide(old).is_none()), "a retry is applied once");
        }

        let mut replayed = Ledger::default();
        for (index, bytes) in (1..).zip(&history.stored) {
            replayed.apply(index, &codec::decode(bytes).unwrap());
        }
        prop_assert_eq!(replayed, history.ledger, "replaying the events rebuilds the state");
    }
}

#[test]
fn no_policy_accepts_a_branch_and_a_minion_may_share_its_name() {
    let mut history = History::default();
    history.run(request(0, 1, PolicyDecision::Accept)).unwrap();
    for verdict in [
        PolicyDecision::Hold,
        PolicyDecision::Accept,
        PolicyDecision::Replace,
    ] {
        history
            .run(Action::Request {
                id: "m0/".parse().unwrap(),
                key: key(2),
                verdict,
            })
            .unwrap();
        let states: Vec<_> = history.keys().iter().map(|key| key.state).collect();
        assert_eq!(states, [Accepted, Pending]);
    }
}

#[test]
fn the_first_pin_holds_until_it_is_replaced() {
    let mut history = History::default();
    let [first, second] =
        [1, 2].map(|n| brine_protocol::SigningKey::from_seed(&[n; 32].into()).public());
    for (key, replace, pinned) in [
        (first, false, first),
        (second, false, first),
        (second, true, second),
    ] {
        history.run(Action::PinUplink { key, replace }).unwrap();
        assert_eq!(history.ledger.uplink_pin(), Some(pinned));
    }
}

#[test]
fn two_drains_cannot_count_on_each_other() {
    let mut history = History::default();
    let drain = |node, others: [u64; 2]| Action::Drain {
        node,
        name: String::new(),
        others: others.into(),
        needed: 2,
    };
    let before = history.ledger.digest();
    assert_eq!(history.run(drain(1, [2, 3])), Ok(vec!["MasterDrained"]));
    assert_ne!(history.ledger.digest(), before);
    assert_eq!(history.run(drain(2, [1, 3])), Ok(Vec::new()));
    assert_eq!(
        history.run(Action::Restore),
        Ok(vec!["ClusterRestored", "AesRotated"])
    );
    assert_eq!(history.run(drain(2, [1, 3])), Ok(vec!["MasterDrained"]));
}

#[test]
fn an_import_keeps_every_state_and_settles_a_key_that_waits() {
    let mut history = History::default();
    history.run(request(3, 1, PolicyDecision::Hold)).unwrap();
    let keys = [
        (0, Accepted, 1),
        (0, Denied, 2),
        (1, Pending, 1),
        (2, Rejected, 1),
        (3, Accepted, 1),
    ];
    history.run(import(keys)).unwrap();
    assert_eq!(history.keys(), keys.map(|(m, state, n)| seen(m, state, n)));
}

#[test]
fn an_import_overrules_nothing_that_was_decided_here() {
    let mut history = History::default();
    let again = |history: &mut History, state, n| history.run(import([(0, state, n)]));
    again(&mut history, Accepted, 1).unwrap();
    let held = key(1).fingerprint();
    assert_eq!(
        again(&mut history, Accepted, 2),
        Err(Refusal::OtherKey { held })
    );
    assert_eq!(
        again(&mut history, Rejected, 1),
        Err(Refusal::Decided { state: Accepted })
    );

    history.run(change(Delete, history.keys())).unwrap();
    assert_eq!(again(&mut history, Accepted, 1), Err(Refusal::Deleted));
    history.run(request(0, 1, PolicyDecision::Hold)).unwrap();
    assert_eq!(again(&mut history, Accepted, 1), Err(Refusal::Deleted));
    assert_eq!(history.keys(), [seen(0, Pending, 1)]);
}

#[test]
fn an_import_makes_no_branch_and_keeps_to_the_limit() {
    let mut history = History::default();
    for path in ["eu/", "eu/web1"] {
        let keys = vec![ImportedKey {
            id: path.parse().unwrap(),
            key: key(1),
            state: Accepted,
        }];
        assert_eq!(
            history.run(Action::Import { keys }),
            Err(Refusal::NotAMinion)
        );
    }
    history.ledger.unaccepted = MAX_UNACCEPTED - 1;
    let keys = [(0, Pending, 1), (1, Pending, 1), (2, Accepted, 1)];
    assert_eq!(history.run(import(keys)), Err(Refusal::Full));
    assert_eq!(history.keys(), [seen(0, Pending, 1), seen(2, Accepted, 1)]);
}
