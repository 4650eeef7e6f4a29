//! The lifecycle of certificates.
//!
//! A master signs before it proposes, and shows a certificate only once the ledger holds it. So
//! nothing here needs the CA's key, or reads X.509.

mod decide;
mod state;

use std::sync::Arc;
use std::time::Duration;

use brine_protocol::ca::{Certname, Der, Digest, Issued, SealedCaKey, Serial};
use brine_protocol::{Level, Leveled, Timestamp};
use serde::{Deserialize, Serialize};

pub use self::decide::MAX_REQUESTS;
pub use self::state::{Ca, Holding};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Authority {
    /// Of its name and its public key, so a renewed certificate is the same CA.
    pub id: Digest,
    /// Its own certificate, and then those above it.
    pub chain: Vec<Der>,
    /// The CRLs of those above it.
    pub upper_crls: Vec<Der>,
    pub key: SealedCaKey,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Request {
    pub der: Der,
    /// Of its public key.
    pub key: Digest,
    /// Of all but its signature, which may differ each time that an agent asks.
    pub content: Digest,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Certificate {
    pub der: Der,
    pub key: Digest,
    /// The [`Authority::id`] that signed it.
    pub issuer: Digest,
    pub issued: Issued,
}

/// With the revocations, all that a CRL says. Each master signs it for itself.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct CrlTerms {
    pub number: u64,
    pub issued: Timestamp,
    pub expires: Timestamp,
}

/// A command, as it stands in the Raft log. Names are permanent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Order {
    pub action: Action,
    /// How long a CRL lasts, should the command issue one.
    pub crl_ttl: Duration,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub enum Action {
    /// Unless there is a CA.
    Found(Arc<Authority>),
    /// Also in the place of a CA that has signed nothing, or of the same one.
    Import {
        authority: Arc<Authority>,
        revoked: Vec<(Serial, Timestamp)>,
        crl_number: u64,
    },
    /// With a certificate if a policy signs it.
    Request {
        name: Certname,
        request: Request,
        signed: Option<Certificate>,
    },
    /// Only if the name still has the request with this fingerprint.
    Sign {
        name: Certname,
        request: Digest,
        certificate: Certificate,
    },
    /// A certificate without a request, under a name that is free.
    Issue {
        name: Certname,
        certificate: Certificate,
    },
    Revoke(Certname),
    /// Also of a certificate that the ledger does not know, as after a restore.
    RevokeSerial(Serial),
    Clean(Certname),
    /// Drops a request, but no certificate.
    Withdraw(Certname),
    /// Only if the CRL still has this number.
    RenewCrl(u64),
    /// In place of the name's certificate, if that still has this serial number and is not revoked.
    Renew {
        name: Certname,
        from: Serial,
        certificate: Certificate,
    },
}

/// Events, as they are kept for good. Names are permanent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Event {
    CaFounded(Arc<Authority>),
    CertificateRequested(Certname, Request),
    CertificateSigned(Certname, Certificate),
    /// One that came in an imported CRL, or that the ledger does not know, has no name.
    CertificateRevoked {
        name: Option<Certname>,
        serial: Serial,
        at: Timestamp,
    },
    CertificateCleaned(Certname),
    CrlIssued(CrlTerms),
    /// The certificate before it stays valid, and is revoked together with it.
    CertificateRenewed(Certname, Certificate),
}

impl Leveled for Action {
    fn level(&self) -> Level {
        match self {
            Self::Found(_)
            | Self::Import { .. }
            | Self::Request { .. }
            | Self::Sign { .. }
            | Self::Issue { .. }
            | Self::Revoke(_)
            | Self::RevokeSerial(_)
            | Self::Clean(_)
            | Self::Withdraw(_)
            | Self::RenewCrl(_) => Level::ONE,
            Self::Renew { .. } => Level::TWO,
        }
    }
}

impl Leveled for Event {
    fn level(&self) -> Level {
        match self {
            Self::CaFounded(_)
            | Self::CertificateRequested(..)
            | Self::CertificateSigned(..)
            | Self::CertificateRevoked { .. }
            | Self::CertificateCleaned(_)
            | Self::CrlIssued(_) => Level::ONE,
            Self::CertificateRenewed(..) => Level::TWO,
        }
    }
}

impl Event {
    pub fn name(&self) -> &'static str {
        match self {
            Self::CaFounded(_) => "CaFounded",
            Self::CertificateRequested(..) => "CertificateRequested",
            Self::CertificateSigned(..) => "CertificateSigned",
            Self::CertificateRevoked { .. } => "CertificateRevoked",
            Self::CertificateCleaned(_) => "CertificateCleaned",
            Self::CrlIssued(_) => "CrlIssued",
            Self::CertificateRenewed(..) => "CertificateRenewed",
        }
    }

    pub fn certname(&self) -> Option<&Certname> {
        match self {
            Self::CertificateRequested(name, _)
            | Self::CertificateSigned(name, _)
            | Self::CertificateRenewed(name, _)
            | Self::CertificateCleaned(name) => Some(name),
            Self::CertificateRevoked { name, .. } => name.as_ref(),
            Self::CaFounded(_) | Self::CrlIssued(_) => None,
        }
    }
}

#[cfg(test)]
mod tests;
