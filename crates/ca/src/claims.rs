//! All that a certificate may say of its holder. Nothing else is copied from a request.

use std::collections::HashSet;
use std::fmt;
use std::net::IpAddr;

use brine_protocol::ca::Certname;
use rcgen::{PublicKeyData, SignatureAlgorithm};
use x509_parser::extensions::{GeneralName, ParsedExtension, X509Extension};
use x509_parser::oid_registry::{OID_EC_P256, OID_NIST_EC_P384};
use x509_parser::public_key::PublicKey;
use x509_parser::x509::{SubjectPublicKeyInfo, X509Name};

use crate::{Result, require, unfit};

/// Under Puppet's OID, the arcs 1 and 2 hold facts about a node, and 3 what it is authorised to do.
const PUPPET: [u64; 8] = [1, 3, 6, 1, 4, 1, 34380, 1];
pub(crate) const AUTHORIZATION: u64 = 3;

const MAX_ALT_NAMES: usize = 256;

#[derive(Debug)]
pub(crate) struct Claims {
    pub(crate) name: Certname,
    pub(crate) key: Key,
    /// The alternative names, without the certificate's own name.
    pub(crate) alt_names: Vec<AltName>,
    /// Each one's OID and value.
    pub(crate) extensions: Vec<(Vec<u64>, Vec<u8>)>,
}

impl Claims {
    pub(crate) fn new(name: &Certname, key: &SubjectPublicKeyInfo) -> Result<Self> {
        Ok(Self {
            name: name.clone(),
            key: Key::new(key)?,
            alt_names: Vec::new(),
            extensions: Vec::new(),
        })
    }

    pub(crate) fn add_alt_name(&mut self, name: AltName) -> Result<()> {
        if name != AltName::Dns(self.name.to_string()) && !self.alt_names.contains(&name) {
            self.alt_names.push(name);
        }
        require(
            self.alt_names.len() <= MAX_ALT_NAMES,
            "it has over 256 alternative names",
        )
    }

    pub(crate) fn add_requested(&mut self, extensions: &[X509Extension]) -> Result<()> {
        let mut seen = HashSet::new();
        for extension in extensions {
            let arcs = arcs(extension);
            require(seen.insert(arcs.clone()), "it asks for one extension twice")?;
            match extension.parsed_extension() {
                ParsedExtension::SubjectAlternativeName(names) => {
                    for name in &names.general_names {
                        self.add_alt_name(AltName::checked(name)?)?;
                    }
                }
                ParsedExtension::BasicConstraints(constraints) => {
                    require(!constraints.ca, "it asks to be a CA")?;
                }
                ParsedExtension::KeyUsage(usage) => {
                    require(
                        !usage.key_cert_sign() && !usage.crl_sign(),
                        "it asks to be a CA",
                    )?;
                }
                // The CA sets these extensions itself, whatever a request asks for.
                ParsedExtension::ExtendedKeyUsage(_) | ParsedExtension::SubjectKeyIdentifier(_) => {
                }
                _ if puppet_branch(&arcs).is_some() => {
                    self.extensions.push((arcs, extension.value.to_vec()));
                }
                _ => {
                    let oid = extension.oid.to_id_string();
                    return Err(unfit(format_args!(
                        "it asks for the extension {oid}, which is not Puppet's"
                    )));
                }
            }
        }
        Ok(())
    }

    pub(crate) fn wants_authorization(&self) -> bool {
        (self.extensions.iter()).any(|(oid, _)| puppet_branch(oid) == Some(AUTHORIZATION))
    }
}

/// Empty if one is too large.
pub(crate) fn arcs(extension: &X509Extension) -> Vec<u64> {
    extension.oid.iter().into_iter().flatten().collect()
}

pub(crate) fn puppet_branch(oid: &[u64]) -> Option<u64> {
    match oid.strip_prefix(&PUPPET)? {
        [branch @ 1..=3, _, ..] => Some(*branch),
        _ => None,
    }
}

pub(crate) fn certname(subject: &X509Name) -> Result<Certname> {
    let names: Vec<_> = subject
        .iter_common_name()
        .map(|name| name.as_str())
        .collect();
    match names[..] {
        [Ok(name)] => name.parse().map_err(unfit),
        _ => Err(unfit("its subject must have exactly one common name")),
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum AltName {
    Dns(String),
    Ip(IpAddr),
}

impl AltName {
    /// With or without `DNS:` or `IP:` before it.
    pub(crate) fn parse(text: &str) -> Result<Self> {
        match (
            text.strip_prefix("IP:").unwrap_or(text).parse(),
            text.strip_prefix("DNS:"),
        ) {
            (Ok(address), _) => Ok(Self::Ip(address)),
            (Err(_), name) => Self::dns(name.unwrap_or(text)),
        }
    }

    fn dns(name: &str) -> Result<Self> {
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || matches!(c, '.' | '-' | '_' | '@');
        match (1..=255).contains(&name.len()) && name.chars().all(is_allowed) {
            true => Ok(Self::Dns(name.to_ascii_lowercase())),
            false => Err(unfit(format_args!(
                "the alternative name {name:?} is no host's name; wildcards are never signed"
            ))),
        }
    }

    /// Whatever a certificate has, if it is a name or an address.
    pub(crate) fn read(name: &GeneralName) -> Option<Self> {
        match *name {
            GeneralName::DNSName(name) => Some(Self::Dns(name.to_owned())),
            GeneralName::IPAddress(bytes) => (<[u8; 4]>::try_from(bytes).map(IpAddr::from))
                .or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from))
                .map(Self::Ip)
                .ok(),
            _ => None,
        }
    }

    fn checked(name: &GeneralName) -> Result<Self> {
        match Self::read(name) {
            Some(Self::Dns(name)) => Self::dns(&name),
            other => {
                other.ok_or_else(|| unfit("an alternative name is a DNS name or an IP address"))
            }
        }
    }
}

impl fmt::Display for AltName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Dns(name) => write!(f, "DNS:{name}"),
            Self::Ip(address) => write!(f, "IP:{address}"),
        }
    }
}

/// A public key that is strong enough.
#[derive(Debug)]
pub(crate) struct Key {
    kind: &'static SignatureAlgorithm,
    bytes: Vec<u8>,
}

impl Key {
    fn new(info: &SubjectPublicKeyInfo) -> Result<Self> {
        let curve = info
            .algorithm
            .parameters
            .as_ref()
            .and_then(|curve| curve.as_oid().ok());
        let bytes_of = |modulus: &[u8]| modulus.iter().skip_while(|byte| **byte == 0).count();
        let kind = match info.parsed() {
            Ok(PublicKey::RSA(key)) if (256..=1024).contains(&bytes_of(key.modulus)) => {
                &rcgen::PKCS_RSA_SHA256
            }
            Ok(PublicKey::EC(_)) if curve == Some(OID_EC_P256) => &rcgen::PKCS_ECDSA_P256_SHA256,
            Ok(PublicKey::EC(_)) if curve == Some(OID_NIST_EC_P384) => {
                &rcgen::PKCS_ECDSA_P384_SHA384
            }
            _ => {
                return Err(unfit(
                    "its key must be RSA of 2048 to 8192 bits, P-256 or P-384",
                ));
            }
        };
        let bytes = info.subject_public_key.data.to_vec();
        Ok(Self { kind, bytes })
    }
}

impl PublicKeyData for Key {
    fn der_bytes(&self) -> &[u8] {
        &self.bytes
    }

    fn algorithm(&self) -> &'static SignatureAlgorithm {
        self.kind
    }
}
