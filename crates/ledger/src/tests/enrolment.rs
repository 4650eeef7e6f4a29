//! Random histories of tokens, seeded keys and keys that replace themselves.

use std::collections::HashMap;
use std::time::Duration;

use brine_protocol::enrol::Terms;
use brine_protocol::revision::Digest;

use super::*;
use crate::enrolment::{Action as Enrol, Event as Enrolled};

/// What a token with this number allows. It is the same each time, as no secret is drawn twice.
fn terms(token: u8) -> Terms {
    Terms {
        uses: 1 + u32::from(token % 2),
        valid: Duration::from_secs(30),
        replaces: token >= 2,
        absence: (token == 1).then_some(Duration::from_secs(60)),
        ..Terms::of(vec!["*".into()])
    }
}

fn steps() -> impl Strategy<Value = Action> {
    let hash = |token: u8| Digest::of(&[token]);
    let enrol = prop_oneof![
        3 => (0..4u8).prop_map(move |token| Enrol::NewToken(hash(token), terms(token))),
        1 => (0..4u8).prop_map(move |token| Enrol::RevokeToken(hash(token))),
        6 => (0..2usize, 0..6u8, 0..4u8).prop_map(move |(m, n, token)| Enrol::Join { id: id(m), key: key(n), token: hash(token) }),
        1 => (0..2usize, 0..6u8, any::<bool>()).prop_map(|(m, n, replaces)| Enrol::Seed { id: id(m), key: key(n), replaces }),
        6 => (0..2usize, 0..6u8, 0..6u8).prop_map(|(m, from, n)| Enrol::Succeed { id: id(m), from: key(from).fingerprint(), key: key(n) }),
    ];
    prop_oneof![2 => enrol.prop_map(|action| Action::Enrol(action.into())), 1 => actions()]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn no_proof_does_more_than_it_allows(actions in prop::collection::vec(steps(), 1..90)) {
        let mut history = History::default();
        // Each token's terms, with the uses that are left, and the second at which it ends.
        let mut tokens = HashMap::<Digest, (Terms, u64)>::new();
        for (second, action) in (1..).zip(actions) {
            let (before, acceptances) = (history.ledger.clone(), history.acceptances());
            let mut command = history.command(action.clone());
            command.origin.at = Timestamp::from_micros(0).plus(Duration::from_secs(second));
            let Some(record) = history.submit(&command) else { continue };
            let revokes = !acceptances.is_subset(&history.acceptances());
            prop_assert!(!revokes || history.ledger.epoch() > before.epoch(), "a revocation rotates");
            let after = &history.ledger;
            prop_assert!(after.enrolment().ephemeral.keys().all(|id| after.accepted_since(id.as_str()).is_some()));
            prop_assert_eq!(after.count_accepted(), after.accepted().count());

            let Action::Enrol(action) = action else { continue };
            if let Enrol::Join { id, key, .. } | Enrol::Seed { id, key, .. } | Enrol::Succeed { id, key, .. } = &*action {
                prop_assert!(!before.was_deleted(id, key.fingerprint()), "a deleted key stays out");
                prop_assert_ne!(before.standing(id, key.fingerprint()), Standing::Rejected);
                let is_accepted = matches!(after.standing(id, key.fingerprint()), Standing::Accepted { .. });
                prop_assert!(is_accepted);
            }
            match *action {
                Enrol::NewToken(hash, terms) => _ = tokens.insert(hash, (terms, second + 30)),
                Enrol::RevokeToken(hash) => _ = tokens.remove(&hash),
                Enrol::Join { id, token, .. } => {
                    let (terms, end) = tokens.get_mut(&token).expect("the token is in force");
                    prop_assert!(terms.uses > 0 && second < *end && (terms.replaces || !revokes));
                    terms.uses -= 1;
                    prop_assert!(record.events.contains(&Event::Enrolment(Enrolled::TokenUsed(token, id).into())));
                }
                Enrol::Seed { replaces, .. } => prop_assert!(replaces || !revokes),
                Enrol::Succeed { id, from, .. } => {
                    let was_accepted = matches!(before.standing(&id, from), Standing::Accepted { .. });
                    prop_assert!(was_accepted && after.was_deleted(&id, from));
                    prop_assert_eq!(history.acceptances(), acceptances, "its jobs go on");
                }
                Enrol::MarkEphemeral { .. } => {}
            }
        }

        let mut replayed = Ledger::default();
        for (index, bytes) in (1..).zip(&history.stored) {
            replayed.apply(index, &codec::decode(bytes).unwrap());
        }
        prop_assert_eq!(replayed, history.ledger);
    }
}
