use std::time::Duration;

use brine_ledger::ca::{Action, Authority, CrlTerms};
use brine_protocol::Secret;
use brine_protocol::ca::{CaKey, CertState, Der, Serial, SigningTerms};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rcgen::{BasicConstraints, CertificateParams, CustomExtension, DnType, IsCa, KeyPair, SanType};

use super::*;

const NOW: Timestamp = Timestamp::from_micros(1_800_000_000_000_000);
const YEAR: Duration = Duration::from_hours(24 * 365);
const CLI_AUTH: &[u64] = &[1, 3, 6, 1, 4, 1, 34380, 1, 3, 39];
const ROLE: &[u64] = &[1, 3, 6, 1, 4, 1, 34380, 1, 1, 13];

fn found() -> (CaKey, Authority, Signer) {
    let (key, authority) = Signer::found("test", &Secret::random(), NOW).unwrap();
    let signer = Signer::new(&authority, &key).unwrap();
    (key, authority, signer)
}

fn request(change: impl FnOnce(&mut CertificateParams)) -> Vec<u8> {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, "web1");
    change(&mut params);
    let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap();
    params.serialize_request(&key).unwrap().der().to_vec()
}

fn check(der: Vec<u8>) -> Result<Csr> {
    Csr::from_der(&"web1".parse().unwrap(), Der::new(der))
}

fn extension(oid: &[u64]) -> CustomExtension {
    CustomExtension::from_oid_content(oid, b"\x0c\x04true".to_vec())
}

fn dns(name: &str) -> SanType {
    SanType::DnsName(name.try_into().unwrap())
}

#[test]
fn what_no_flag_could_grant_is_refused_at_once() {
    type Change = fn(&mut CertificateParams);
    #[rustfmt::skip]
    let cases: [(Change, &str); 8] = [
        (|p| p.is_ca = IsCa::Ca(BasicConstraints::Unconstrained), "to be a CA"),
        (|p| p.key_usages = vec![rcgen::KeyUsagePurpose::KeyCertSign], "to be a CA"),
        (|p| p.distinguished_name.push(DnType::CommonName, "db1"), "is for db1"),
        (|p| p.distinguished_name.push(DnType::CommonName, "../Web1"), "no certname"),
        (|p| p.subject_alt_names = vec![dns("*.example.com")], "wildcards"),
        (|p| p.subject_alt_names = vec![SanType::URI("a:b".try_into().unwrap())], "a DNS name or"),
        (|p| p.custom_extensions = vec![extension(&[1, 2, 3])], "not Puppet's"),
        (|p| p.custom_extensions = vec![extension(ROLE); 2], "twice"),
    ];
    for (change, cause) in cases {
        let refusal = check(request(change)).unwrap_err().to_string();
        assert!(refusal.contains(cause), "{cause}: {refusal}");
    }
}

#[test]
fn names_and_authorization_each_take_their_flag_and_facts_take_none() {
    let signer = found().2;
    let sign = |csr: &Csr, allow_alt_names, allow_authorization_extensions| {
        let terms = SigningTerms {
            allow_alt_names,
            allow_authorization_extensions,
            ..SigningTerms::default()
        };
        signer.sign(csr, &terms, 100 * YEAR, NOW)
    };
    let plain = check(request(|params| {
        (params.subject_alt_names, params.custom_extensions) =
            (vec![dns("WEB1")], vec![extension(ROLE)]);
    }));
    assert_eq!(
        sign(&plain.unwrap(), false, false)
            .unwrap()
            .issued
            .not_after,
        signer.expires()
    );
    let greedy = check(request(|params| {
        (params.subject_alt_names, params.custom_extensions) =
            (vec![dns("puppet")], vec![extension(CLI_AUTH)]);
    }));
    let greedy = greedy.unwrap();
    assert!(sign(&greedy, true, false).is_err() && sign(&greedy, false, true).is_err());
    let signed = sign(&greedy, true, true).unwrap();
    assert!(!parse_certificate(signed.der.bytes()).unwrap().is_ca());
    assert_eq!(signed.key, greedy.record().key);
    let shown = status(&"web1".parse().unwrap(), &signed.der, CertState::Signed);
    assert_eq!(shown.alt_names, ["DNS:web1", "DNS:puppet"]);
    assert_eq!(
        shown.authorization_extensions,
        [("pp_cli_auth".into(), "true".into())]
    );
}

#[test]
fn an_import_takes_only_a_ca_with_its_own_key_and_crl() {
    let files = |(key, authority, signer): (CaKey, Authority, Signer)| {
        let terms = CrlTerms {
            number: 7,
            issued: NOW,
            expires: NOW.plus(YEAR),
        };
        let crl = signer
            .crl(terms, &[(Serial::new(&[0, 0x80]), NOW)].into())
            .unwrap();
        (
            key,
            text::encode(text::CERTIFICATE, &authority.chain),
            text::encode(text::CRL, [&crl]),
        )
    };
    let ((key, bundle, crl), (other_key, _, other_crl)) = (files(found()), files(found()));
    let read = |key, crl: &str, now| import(key, &bundle, crl, &Secret::random(), now);
    let Ok(Action::Import {
        revoked,
        crl_number: 7,
        ..
    }) = read(&key, &crl, NOW)
    else {
        panic!("a sound CA is refused");
    };
    assert_eq!(revoked, [(Serial::new(&[0x80]), NOW)]);
    for (outcome, cause) in [
        (read(&other_key, &crl, NOW), "private key is not that"),
        (read(&key, &other_crl, NOW), "has no CRL"),
        (read(&key, &bundle, NOW), "BEGIN X509 CRL"),
        (read(&key, &crl, NOW.plus(20 * YEAR)), "has expired"),
    ] {
        assert!(outcome.unwrap_err().to_string().contains(cause), "{cause}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 400, rng_seed: RngSeed::Fixed(7), ..ProptestConfig::default() })]

    #[test]
    fn no_changed_request_passes_with_other_content(index: prop::sample::Index, flip in 1..=255u8) {
        let mut der = request(|params| params.subject_alt_names = vec![dns("a.example")]);
        let content = check(der.clone()).unwrap().record().content;
        *index.get_mut(&mut der) ^= flip;
        prop_assert!(check(der).ok().is_none_or(|csr| csr.record().content == content));
    }
}
