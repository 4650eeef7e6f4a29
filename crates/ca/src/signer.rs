//! All that the CA's key signs.

use std::collections::BTreeMap;
use std::time::Duration;

use brine_ledger::ca::{Authority, Certificate, CrlTerms};
use brine_protocol::ca::{CaKey, Certname, Der, Digest, Issued, Serial, SigningTerms};
use brine_protocol::{Secret, Timestamp};
use rcgen::{
    BasicConstraints, CertificateParams, CertificateRevocationListParams, CustomExtension,
    DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyIdMethod, KeyPair,
    KeyUsagePurpose, PublicKeyData, RevokedCertParams, SanType,
};
use time::OffsetDateTime;
use x509_parser::certificate::X509Certificate;
use x509_parser::extensions::ParsedExtension;
use x509_parser::prelude::X509Extension;
use zeroize::Zeroizing;

use crate::claims::{AltName, Claims, certname};
use crate::claims::{arcs, puppet_branch};
use crate::{Csr, Result, import, parse, parse_certificate, require, text, timestamp, unfit};

/// A life that the CA's end has cut short is not handed on.
const SHORTEST_RENEWAL: Duration = Duration::from_hours(24 * 60);

/// Certificates and CRLs start this long ago, for hosts whose clocks are behind.
pub const BACKDATING: Duration = Duration::from_hours(24);

const CA_TTL: Duration = Duration::from_hours(24 * 365 * 15);

/// What X.509 allows a common name.
const MAX_CA_NAME_CHARS: usize = 64;

pub struct Signer {
    issuer: Issuer<'static, KeyPair>,
    own: Der,
    id: Digest,
    key_id: Option<Vec<u8>>,
    expires: Timestamp,
}

impl Signer {
    /// Makes a root CA, with its key sealed under `sealer`.
    pub fn found(name: &str, sealer: &Secret, now: Timestamp) -> Result<(CaKey, Authority)> {
        let pair = new_key()?;
        let name: String = name.chars().take(MAX_CA_NAME_CHARS).collect();
        let mut params = params(&name, &Serial::random(), now, now.plus(CA_TTL));
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        let own = Der::new(params.self_signed(&pair).map_err(unfit)?.der().to_vec());
        let key = CaKey(pair.serialize_pem().into());
        let authority = Authority {
            id: identity(&parse_certificate(own.bytes())?),
            chain: vec![own],
            upper_crls: Vec::new(),
            key: key.seal(sealer),
        };
        Ok((key, authority))
    }

    pub fn new(authority: &Authority, key: &CaKey) -> Result<Self> {
        let own = authority
            .chain
            .first()
            .ok_or(unfit("the CA has no certificate"))?;
        let parsed = parse_certificate(own.bytes())?;
        let key_id = parsed
            .extensions()
            .iter()
            .find_map(|one| match one.parsed_extension() {
                ParsedExtension::SubjectKeyIdentifier(id) => Some(id.0.to_vec()),
                _ => None,
            });
        let mut params = CertificateParams::default();
        params.distinguished_name = import::name_of(parsed.subject())?;
        params.key_identifier_method = key_id_method(&key_id);
        Ok(Self {
            issuer: Issuer::new(params, import::key_pair(key)?),
            own: own.clone(),
            id: authority.id,
            key_id,
            expires: timestamp(parsed.validity().not_after),
        })
    }

    pub fn expires(&self) -> Timestamp {
        self.expires
    }

    /// The certificate lasts for `ttl`, unless `terms` give another time.
    pub fn sign(
        &self,
        csr: &Csr,
        terms: &SigningTerms,
        ttl: Duration,
        now: Timestamp,
    ) -> Result<Certificate> {
        csr.check(terms)?;
        self.issue(&csr.claims, terms.ttl.unwrap_or(ttl), now)
    }

    /// A certificate for a public key, given as `SubjectPublicKeyInfo`, on an operator's word.
    pub fn generate(
        &self,
        name: &Certname,
        key: &[u8],
        alt_names: &[String],
        ttl: Duration,
        now: Timestamp,
    ) -> Result<Certificate> {
        let mut claims = Claims::new(name, &parse(key, "public key")?)?;
        for name in alt_names {
            claims.add_alt_name(AltName::parse(name)?)?;
        }
        self.issue(&claims, ttl, now)
    }

    /// A certificate like one that this CA has signed, for the same key and for as long, or for [`SHORTEST_RENEWAL`].
    pub fn renew(&self, old: &Der, now: Timestamp) -> Result<Certificate> {
        let (name, record) = self.record(old.clone())?;
        let parsed = parse_certificate(old.bytes())?;
        let mut claims = Claims::new(&name, parsed.public_key())?;
        let is_carried = |one: &&X509Extension| {
            matches!(
                one.parsed_extension(),
                ParsedExtension::SubjectAlternativeName(_)
            ) || puppet_branch(&arcs(one)).is_some()
        };
        claims.add_requested(&Vec::from_iter(
            parsed.extensions().iter().filter(is_carried).cloned(),
        ))?;
        let Issued {
            not_before,
            not_after,
            ..
        } = record.issued;
        require(now < not_after, "it has expired")?;
        let life = not_after.since(not_before).unwrap_or_default();
        self.issue(
            &claims,
            life.saturating_sub(BACKDATING).max(SHORTEST_RENEWAL),
            now,
        )
    }

    /// The same CA, with a certificate that it has signed itself. All that it has signed stays valid under that.
    pub fn extend(
        &self,
        authority: &Authority,
        ttl: Duration,
        now: Timestamp,
    ) -> Result<Authority> {
        require(
            now.plus(ttl) > self.expires,
            "the CA's certificate lasts longer than that already",
        )?;
        let mut params = params("", &Serial::random(), now, now.plus(ttl));
        let own = parse_certificate(self.own.bytes())?;
        (params.distinguished_name, params.key_identifier_method) =
            (import::name_of(own.subject())?, key_id_method(&self.key_id));
        params.not_before = date(timestamp(own.validity().not_before));
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        let own = Der::new(
            params
                .self_signed(self.issuer.key())
                .map_err(unfit)?
                .der()
                .to_vec(),
        );
        require(
            identity(&parse_certificate(own.bytes())?) == self.id,
            "its name cannot be written again as it is",
        )?;
        Ok(Authority {
            chain: vec![own],
            upper_crls: Vec::new(),
            ..authority.clone()
        })
    }

    fn issue(&self, claims: &Claims, ttl: Duration, now: Timestamp) -> Result<Certificate> {
        let own_name = [AltName::Dns(claims.name.to_string())].into_iter();
        let names = own_name.chain(claims.alt_names.iter().cloned());
        let mut params = self.leaf(claims.name.as_str(), names, ttl, now)?;
        params
            .extended_key_usages
            .push(ExtendedKeyUsagePurpose::ClientAuth);
        if claims.key.algorithm() == &rcgen::PKCS_RSA_SHA256 {
            params.key_usages.push(KeyUsagePurpose::KeyEncipherment);
        }
        params.custom_extensions = (claims.extensions.iter())
            .map(|(oid, value)| CustomExtension::from_oid_content(oid, value.clone()))
            .collect();
        let signed = params.signed_by(&claims.key, &self.issuer).map_err(unfit)?;
        Ok(self.record(Der::new(signed.der().to_vec()))?.1)
    }

    /// A new key, in PKCS#8, and a certificate with which a master can serve under `names`.
    pub fn for_server(
        &self,
        names: &[String],
        ttl: Duration,
        now: Timestamp,
    ) -> Result<(Der, Zeroizing<Vec<u8>>)> {
        let names = names.iter().filter_map(|name| AltName::parse(name).ok());
        // The subject holds a space, which no certname does, so it cannot pass for an agent's.
        let (params, pair) = (self.leaf("Brine master", names, ttl, now)?, new_key()?);
        let signed = params.signed_by(&pair, &self.issuer).map_err(unfit)?;
        Ok((Der::new(signed.der().to_vec()), pair.serialize_der().into()))
    }

    fn leaf(
        &self,
        name: &str,
        names: impl Iterator<Item = AltName>,
        ttl: Duration,
        now: Timestamp,
    ) -> Result<CertificateParams> {
        require(now < self.expires, "the CA's certificate has expired")?;
        let mut params = params(
            name,
            &Serial::random(),
            now,
            now.plus(ttl).min(self.expires),
        );
        for name in names {
            params.subject_alt_names.push(match name {
                AltName::Dns(name) => SanType::DnsName(name.try_into().map_err(unfit)?),
                AltName::Ip(address) => SanType::IpAddress(address),
            });
        }
        params.is_ca = IsCa::ExplicitNoCa;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.use_authority_key_identifier_extension = self.key_id.is_some();
        Ok(params)
    }

    pub fn crl(&self, terms: CrlTerms, revoked: &BTreeMap<Serial, Timestamp>) -> Result<Der> {
        let entry = |(serial, at): (&Serial, &Timestamp)| RevokedCertParams {
            serial_number: serial.bytes().to_vec().into(),
            revocation_time: date(*at),
            reason_code: None,
            invalidity_date: None,
        };
        let params = CertificateRevocationListParams {
            this_update: date(terms.issued.minus(BACKDATING)),
            next_update: date(terms.expires),
            crl_number: terms.number.into(),
            issuing_distribution_point: None,
            revoked_certs: revoked.iter().map(entry).collect(),
            key_identifier_method: key_id_method(&self.key_id),
        };
        let signed = params.signed_by(&self.issuer).map_err(unfit)?;
        Ok(Der::new(signed.der().to_vec()))
    }

    /// Reads a certificate that this CA signed before it was imported.
    pub fn adopt(&self, pem: &str) -> Result<(Certname, Certificate)> {
        self.record(text::decode_one(text::CERTIFICATE, pem.as_bytes())?)
    }

    /// The signature is checked on every certificate, so a faulty one never leaves the master.
    fn record(&self, der: Der) -> Result<(Certname, Certificate)> {
        let (parsed, own) = (
            parse_certificate(der.bytes())?,
            parse_certificate(self.own.bytes())?,
        );
        require(
            import::is_issued_by(&parsed, &own),
            "this CA did not sign it",
        )?;
        let certificate = Certificate {
            key: Digest::of(&parsed.public_key().subject_public_key.data),
            issuer: self.id,
            issued: issued(&parsed),
            der: der.clone(),
        };
        Ok((certname(parsed.subject())?, certificate))
    }
}

pub(crate) fn issued(certificate: &X509Certificate) -> Issued {
    Issued {
        serial: Serial::new(certificate.raw_serial()),
        not_before: timestamp(certificate.validity().not_before),
        not_after: timestamp(certificate.validity().not_after),
    }
}

pub(crate) fn identity(ca: &X509Certificate) -> Digest {
    Digest::of(&[ca.subject().as_raw(), ca.public_key().raw].concat())
}

fn new_key() -> Result<KeyPair> {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).map_err(unfit)
}

fn key_id_method(key_id: &Option<Vec<u8>>) -> KeyIdMethod {
    key_id
        .clone()
        .map_or(KeyIdMethod::Sha256, KeyIdMethod::PreSpecified)
}

fn params(name: &str, serial: &Serial, now: Timestamp, until: Timestamp) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    params.serial_number = Some(serial.bytes().to_vec().into());
    (params.not_before, params.not_after) = (date(now.minus(BACKDATING)), date(until));
    params
}

/// Clamps a time to the years that X.509 can write.
fn date(time: Timestamp) -> OffsetDateTime {
    const END_OF_9999: i64 = 253_402_300_799;
    OffsetDateTime::UNIX_EPOCH
        + time::Duration::seconds((time.micros() / 1_000_000).clamp(0, END_OF_9999))
}
