//! What `brine-ca` and a master say to each other about certificates.

mod values;

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use self::values::{CaKey, Certname, Der, Digest, SealedCaKey, Serial, parse_ttl};
use crate::{MinionPublicKey, Timestamp};

/// A change that is made is answered by nothing, unless another answer is named here. Any request
/// can be answered by [`CaResponse::Refused`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum CaRequest {
    /// Answered by [`CaResponse::Statuses`], in the order of their names.
    List {
        only: Option<CertState>,
    },
    /// Answered by [`CaResponse::Inventory`], oldest first.
    Inventory,
    /// Answered by [`CaResponse::Pem`]: the CA's certificate, and those above it.
    Bundle,
    /// Answered by [`CaResponse::Pem`]: the CRL of each of those.
    Crl,
    Sign {
        name: Certname,
        terms: SigningTerms,
    },
    /// Answered by [`CaResponse::Pem`].
    Generate {
        name: Certname,
        key: MinionPublicKey,
        alt_names: Vec<String>,
        ttl: Option<Duration>,
    },
    Revoke(Certname),
    /// Also of a certificate that the ledger does not know.
    RevokeSerial(Serial),
    /// Drops a request, but no certificate.
    Withdraw(Certname),
    /// Revokes the name's certificate, if it has one, and frees the name.
    Clean(Certname),
    /// In PEM.
    Import {
        key: CaKey,
        bundle: String,
        crls: String,
    },
    /// A certificate, in PEM, that the imported CA signed before.
    Adopt(String),
    /// Gives the CA a certificate that lasts longer, with the same name and key.
    Extend {
        ttl: Duration,
        /// Whether an intermediate CA may become a root.
        as_root: bool,
    },
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SigningTerms {
    /// The request that the operator saw. If another has taken its place, nothing is signed.
    pub fingerprint: Option<Digest>,
    pub ttl: Option<Duration>,
    pub allow_alt_names: bool,
    pub allow_authorization_extensions: bool,
    /// The operator did not name this request, so it gets no name that could run the CA.
    pub is_one_of_all: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum CaResponse {
    Statuses(Vec<CertStatus>),
    Inventory(Vec<InventoryLine>),
    Pem(String),
    Refused(CaRefusal),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum CertState {
    Requested,
    Signed,
    Revoked,
}

impl CertState {
    pub const ALL: [Self; 3] = [Self::Requested, Self::Signed, Self::Revoked];

    pub fn name(self) -> &'static str {
        match self {
            Self::Requested => "requested",
            Self::Signed => "signed",
            Self::Revoked => "revoked",
        }
    }
}

impl fmt::Display for CertState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CertStatus {
    pub name: Certname,
    pub state: CertState,
    /// Of the request, or of the certificate.
    pub fingerprint: Digest,
    pub sha1: String,
    pub sha512: String,
    /// Each as `DNS:name` or `IP:address`.
    pub alt_names: Vec<String>,
    pub authorization_extensions: Vec<(String, String)>,
    pub issued: Option<Issued>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Issued {
    pub serial: Serial,
    pub not_before: Timestamp,
    pub not_after: Timestamp,
}

/// A certificate that was ever signed, also if its name has been cleaned since.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct InventoryLine {
    pub name: Certname,
    pub issued: Issued,
    pub revoked: Option<Timestamp>,
}

/// Why nothing was changed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum CaRefusal {
    #[error("this cluster has no CA; set ca_port on its masters, or run `brine-ca import`")]
    NoCa,
    #[error("this cluster has another CA, which has signed certificates")]
    CaExists,
    #[error("the CA was replaced meanwhile; try again")]
    CaChanged,
    #[error("no request or certificate has this name")]
    Unknown,
    #[error("this name already has a {0} certificate; `brine-ca clean` frees it")]
    Taken(CertState),
    #[error("its request is not signed, so there is nothing to revoke; `brine-ca clean` drops it")]
    NotSigned,
    #[error("the request is another one, with the fingerprint {0}")]
    RequestChanged(Digest),
    #[error("another certificate has this serial number")]
    SerialTaken,
    #[error("too many requests are waiting to be signed")]
    Full,
    /// With the cause.
    #[error("{0}")]
    Unfit(String),
}

impl CertStatus {
    /// As Puppet's `certificate_status` route has it.
    pub fn to_json(&self) -> crate::Value {
        let sha256 = self.fingerprint.to_string();
        let dns_names = self
            .alt_names
            .iter()
            .filter(|name| name.starts_with("DNS:"));
        let extensions = self.authorization_extensions.iter().cloned();
        let mut status = serde_json::json!({
            "name": self.name,
            "state": self.state.name(),
            "fingerprint": sha256,
            "fingerprints": { "SHA1": self.sha1, "SHA256": sha256, "SHA512": self.sha512, "default": sha256 },
            "dns_alt_names": Vec::from_iter(dns_names),
            "subject_alt_names": self.alt_names,
            "authorization_extensions": crate::Value::from_iter(extensions),
        });
        if let Some(issued) = &self.issued {
            let serial = &issued.serial;
            status["serial_number"] = serial
                .to_u64()
                .map_or(serial.to_string().into(), Into::into);
            status["not_before"] = puppet_time(issued.not_before).into();
            status["not_after"] = puppet_time(issued.not_after).into();
        }
        status
    }
}

pub fn puppet_time(time: Timestamp) -> String {
    time.to_jiff().strftime("%Y-%m-%dT%H:%M:%SUTC").to_string()
}

/// A digest as OpenSSL and Puppet print one.
pub fn colon_hex(bytes: &[u8]) -> String {
    let pairs: Vec<_> = bytes.iter().map(|byte| format!("{byte:02X}")).collect();
    pairs.join(":")
}
