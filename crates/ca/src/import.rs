//! Reads an existing CA, and finds out now whatever would fail later.

use std::time::Duration;

use brine_ledger::ca::{Action, Authority};
use brine_protocol::ca::{CaKey, Der, Serial};
use brine_protocol::{MinionKey, Secret, Timestamp};
use rcgen::{DistinguishedName, DnType, DnValue, KeyPair};
use x509_parser::asn1_rs::Tag;
use x509_parser::certificate::X509Certificate;
use x509_parser::num_bigint::BigUint;
use x509_parser::revocation_list::CertificateRevocationList;
use x509_parser::time::ASN1Time;
use x509_parser::x509::X509Name;

use crate::signer::identity;
use crate::{Result, Signer, parse, parse_certificate, require, text, timestamp, unfit};

const MAX_CHAIN: usize = 8;
const MAX_REVOKED: usize = 200_000;

/// `bundle` has the CA's certificate and then each one above it, and `crls` a CRL of each.
pub fn import(
    key: &CaKey,
    bundle: &str,
    crls: &str,
    sealer: &Secret,
    now: Timestamp,
) -> Result<Action> {
    let chain = text::decode(text::CERTIFICATE, bundle.as_bytes())?;
    require(
        chain.len() <= MAX_CHAIN,
        "the bundle has over 8 certificates",
    )?;
    let parsed = chain.iter().map(|der| parse_certificate(der.bytes()));
    let parsed = parsed.collect::<Result<Vec<_>>>()?;
    let crls = text::decode(text::CRL, crls.as_bytes())?;
    let mut found = Vec::new();
    for (index, ca) in parsed.iter().enumerate() {
        let fault = |cause: &str| {
            unfit(format_args!(
                "in the bundle, {:?} {cause}",
                ca.subject().to_string()
            ))
        };
        let usage = ca.key_usage().map_err(|_| fault("is malformed"))?;
        if !ca.is_ca()
            || usage.is_some_and(|one| !one.value.key_cert_sign() || !one.value.crl_sign())
        {
            return Err(fault("may not sign certificates and CRLs"));
        } else if timestamp(ca.validity().not_after) <= now {
            return Err(fault("has expired"));
        } else if !is_issued_by(ca, parsed.get(index + 1).unwrap_or(ca)) {
            return Err(fault(
                "is not followed by its issuer; start with the CA and end with its root",
            ));
        }
        let (der, crl) =
            newest_crl(ca, &crls)?.ok_or_else(|| fault("has no CRL in the CRL chain"))?;
        if index > 0 && crl.next_update().is_some_and(|end| timestamp(end) <= now) {
            return Err(fault("has a CRL that has expired"));
        }
        let is_revoked = |below: &X509Certificate| {
            (crl.iter_revoked_certificates()).any(|one| one.serial() == &below.serial)
        };
        if let Some(below) = parsed[..index].last().filter(|below| is_revoked(below)) {
            return Err(unfit(format_args!(
                "in the bundle, {:?} is revoked by its issuer",
                below.subject().to_string()
            )));
        }
        found.push((der, crl));
    }

    let authority = Authority {
        id: identity(&parsed[0]),
        upper_crls: found[1..].iter().map(|(der, _)| (*der).clone()).collect(),
        key: key.seal(sealer),
        chain: chain.clone(),
    };
    let (trial, _) = Signer::new(&authority, key)?.for_server(&[], Duration::from_secs(1), now)?;
    let trial = parse_certificate(trial.bytes())?;
    require(
        trial.issuer().as_raw() == parsed[0].subject().as_raw(),
        UNSUPPORTED_NAME,
    )?;
    require(
        is_issued_by(&trial, &parsed[0]),
        "the private key is not that of the bundle's first certificate",
    )?;

    let crl = &found[0].1;
    let revoked: Vec<_> = (crl.iter_revoked_certificates())
        .map(|one| {
            (
                Serial::new(one.raw_serial()),
                timestamp(one.revocation_date),
            )
        })
        .collect();
    require(
        revoked.len() <= MAX_REVOKED,
        "the CRL has over 200,000 entries",
    )?;
    let number = crl.crl_number().map_or(Ok(0), i64::try_from);
    Ok(Action::Import {
        authority: authority.into(),
        revoked,
        crl_number: number
            .map_err(|_| unfit("the CRL's number has over 63 bits"))?
            .unsigned_abs(),
    })
}

/// A CRL from above must not give way to an older one, which would undo its revocations.
pub fn check_renewal(held: &Authority, new: &Authority) -> Result<()> {
    let read = |der| parse::<CertificateRevocationList>(Der::bytes(der), "CRL");
    for held in &held.upper_crls {
        let held = read(held)?;
        for new in &new.upper_crls {
            let new = read(new)?;
            if new.issuer() == held.issuer() && age_order(&new) < age_order(&held) {
                return Err(unfit(format_args!(
                    "the CRL of {:?} is older than the one that this cluster has; `brine-ca crl` prints that",
                    new.issuer().to_string()
                )));
            }
        }
    }
    Ok(())
}

fn age_order(crl: &CertificateRevocationList) -> (Option<BigUint>, ASN1Time) {
    (crl.crl_number().cloned(), crl.last_update())
}

/// Which of the certificates and CRLs above the CA ends first, and when. Agents check them all,
/// and only an import renews one.
pub fn first_end_above(authority: &Authority) -> Option<(Timestamp, String)> {
    let certificates = authority.chain.iter().skip(1).filter_map(|der| {
        let parsed = parse_certificate(der.bytes()).ok()?;
        let what = format!("the certificate of {}", parsed.subject());
        Some((timestamp(parsed.validity().not_after), what))
    });
    let crls = authority.upper_crls.iter().filter_map(|der| {
        let parsed: CertificateRevocationList = parse(der.bytes(), "CRL").ok()?;
        let what = format!("the CRL of {}", parsed.issuer());
        Some((timestamp(parsed.next_update()?), what))
    });
    certificates.chain(crls).min()
}

fn newest_crl<'a>(
    ca: &X509Certificate,
    crls: &'a [Der],
) -> Result<Option<(&'a Der, CertificateRevocationList<'a>)>> {
    let mut own = Vec::new();
    for der in crls {
        let crl: CertificateRevocationList = parse(der.bytes(), "CRL")?;
        if crl.issuer().as_raw() == ca.subject().as_raw()
            && crl.verify_signature(ca.public_key()).is_ok()
        {
            own.push((der, crl));
        }
    }
    Ok(own.into_iter().max_by_key(|(_, crl)| age_order(crl)))
}

pub(crate) fn is_issued_by(certificate: &X509Certificate, ca: &X509Certificate) -> bool {
    certificate.issuer().to_string() == ca.subject().to_string()
        && certificate.verify_signature(Some(ca.public_key())).is_ok()
}

pub(crate) fn key_pair(CaKey(pem): &CaKey) -> Result<KeyPair> {
    // Puppet keeps an RSA key as PKCS#1.
    let converted = MinionKey::from_pem(&pem.replace('\r', "")).and_then(|key| key.to_pem());
    KeyPair::from_pem(converted.as_ref().unwrap_or(pem)).map_err(|_| {
        unfit("the private key must be RSA of 2048 to 4096 bits, P-256 or P-384, and not encrypted; `openssl pkcs8 -topk8 -nocrypt` converts one")
    })
}

const UNSUPPORTED_NAME: &str = "Brine cannot sign under this CA's subject: it repeats an attribute, such as DC or OU, or has an unusual encoding";

pub(crate) fn name_of(subject: &X509Name) -> Result<DistinguishedName> {
    let mut name = DistinguishedName::new();
    for attribute in subject.iter_attributes() {
        let part = || {
            let arcs: Vec<_> = attribute.attr_type().iter()?.collect();
            // The DER encoder panics on an OID that fails this check.
            matches!(arcs[..], [0 | 1, 0..40, ..] | [2, 0..1000, ..]).then_some(())?;
            let text = str::from_utf8(attribute.attr_value().data).ok()?;
            let value = match attribute.attr_value().tag() {
                Tag::Utf8String => DnValue::Utf8String(text.to_owned()),
                Tag::PrintableString => DnValue::PrintableString(text.try_into().ok()?),
                Tag::Ia5String => DnValue::Ia5String(text.try_into().ok()?),
                Tag::T61String => DnValue::TeletexString(text.try_into().ok()?),
                _ => return None,
            };
            Some((DnType::from_oid(&arcs), value))
        };
        let (kind, value) = part().ok_or_else(|| unfit(UNSUPPORTED_NAME))?;
        name.push(kind, value);
    }
    Ok(name)
}
