use std::collections::BTreeSet;

use brine_protocol::ca::{CaKey, CaRefusal, CertState};
use brine_protocol::{Secret, codec};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

const NOW: Timestamp = Timestamp::from_micros(0);

fn authority(n: u8) -> Arc<Authority> {
    Arc::new(Authority {
        id: Digest::of(&[n]),
        chain: vec![Der::new([n])],
        upper_crls: Vec::new(),
        key: CaKey(String::new().into()).seal(&Secret::from([0; 32])),
    })
}

fn request(key: u8) -> Request {
    let (der, digest) = (Der::new([key]), Digest::of(&[key]));
    Request {
        der,
        key: digest,
        content: digest,
    }
}

fn certificate(key: u8, serial: u8) -> Certificate {
    Certificate {
        der: Der::new([key, serial]),
        key: Digest::of(&[key]),
        issuer: Digest::of(&[0]),
        issued: Issued {
            serial: Serial::new(&[serial]),
            not_before: NOW,
            not_after: NOW,
        },
    }
}

fn import(ca: u8, serial: u8) -> Action {
    let revoked = vec![(Serial::new(&[serial]), NOW); 2];
    Action::Import {
        authority: authority(ca),
        revoked,
        crl_number: 40,
    }
}

fn step(ca: &mut Ca, action: Action) -> Result<Vec<Event>, CaRefusal> {
    let crl_ttl = Duration::from_secs(60);
    let events = ca.decide(&Order { action, crl_ttl }, NOW)?;
    events.iter().for_each(|event| ca.apply(event));
    Ok(events)
}

fn any_action() -> impl Strategy<Value = Action> {
    (0..14, 0..3, 0..2u8, 1..30u8).prop_map(|(kind, name, key, serial)| {
        let name: Certname = format!("host{name}").parse().unwrap();
        let (request, certificate) = (request(key), certificate(key, serial));
        match kind {
            0 => Action::Found(authority(0)),
            1 => import(key, serial),
            2..5 => Action::Request {
                name,
                request,
                signed: (kind == 2).then_some(certificate),
            },
            5..8 => Action::Sign {
                name,
                request: request.der.fingerprint(),
                certificate,
            },
            8 => Action::Issue { name, certificate },
            9 => Action::Revoke(name),
            10 | 11 => Action::Clean(name),
            12 => Action::Withdraw(name),
            _ => Action::RenewCrl(serial.into()),
        }
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, rng_seed: RngSeed::Fixed(7), ..ProptestConfig::default() })]

    #[test]
    fn no_history_breaks_an_invariant(actions in prop::collection::vec(any_action(), 1..60)) {
        let (mut ca, mut replayed, mut serials) = (Ca::default(), Ca::default(), BTreeSet::new());
        step(&mut ca, Action::Found(authority(0))).unwrap().iter().for_each(|one| replayed.apply(one));
        for action in actions {
            let before = ca.clone();
            for event in step(&mut ca, action).unwrap_or_default() {
                match &event {
                    Event::CertificateSigned(name, signed) => {
                        prop_assert!(serials.insert(signed.issued.serial.clone()), "a serial repeats");
                        if let Some((held, _)) = before.get(name) {
                            prop_assert!(matches!(held, Holding::Request(held) if held.key == signed.key));
                        }
                    }
                    Event::CertificateRevoked { serial, .. } => {
                        prop_assert!(!replayed.revoked().contains_key(serial), "revoked twice");
                    }
                    _ => {}
                }
                replayed.apply(&codec::decode(&codec::encode(&event)).unwrap());
            }
            prop_assert_eq!(&replayed, &ca);
            let requested = ca.holdings().filter(|(.., state)| *state == CertState::Requested);
            prop_assert_eq!(ca.requests, requested.count());
            for line in ca.inventory() {
                let holds_name = matches!(ca.get(&line.name), Some((Holding::Certificate(held), _)) if held.issued == line.issued);
                prop_assert!(holds_name || line.revoked.is_some(), "a live certificate has lost its name");
            }
            if before.inventory().next().is_some() {
                prop_assert!(before.revoked().keys().all(|serial| ca.revoked().contains_key(serial)));
                prop_assert!(ca.is_run_by(before.authority().unwrap()));
            }
            let [then, now] = [&before, &ca].map(|ca| ca.crl().unwrap().number);
            prop_assert!(now > then || now == then && before.revoked() == ca.revoked());
        }
    }
}

#[test]
fn an_import_carries_the_crls_number_on_and_a_renewal_happens_once() {
    let mut ca = Ca::default();
    assert_eq!(step(&mut ca, Action::RenewCrl(0)), Err(CaRefusal::NoCa));
    step(&mut ca, import(0, 9)).unwrap();
    for _ in 0..2 {
        step(&mut ca, Action::RenewCrl(41)).unwrap();
    }
    assert_eq!((ca.crl().unwrap().number, ca.revoked().len()), (42, 1));
}

#[test]
fn a_full_ledger_takes_only_requests_that_are_signed_at_once() {
    let mut ca = Ca::default();
    step(&mut ca, Action::Found(authority(0))).unwrap();
    ca.requests = MAX_REQUESTS;
    let name = "late".parse().unwrap();
    assert_eq!(ca.request(&name, &request(1), None), Err(CaRefusal::Full));
    assert!(
        ca.request(&name, &request(1), Some(&certificate(1, 1)))
            .is_ok()
    );
}
