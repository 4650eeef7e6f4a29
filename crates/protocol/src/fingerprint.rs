use std::fmt;
use std::str::FromStr;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// A public key's fingerprint, as Salt's `key.finger` gives it: the SHA-256 of the base64 lines
/// of its PEM form, each with its line feed.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Fingerprint(#[serde(with = "serde_bytes")] [u8; 32]);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a fingerprint; one has 32 pairs of hex digits, as `brine-key -F` prints")]
pub struct FingerprintError(String);

impl Fingerprint {
    pub(crate) fn of(spki: &[u8]) -> Self {
        Self(Sha256::digest(base64_lines(spki)).into())
    }
}

pub(crate) fn public_key_pem(spki: &[u8]) -> String {
    let lines = base64_lines(spki);
    format!("-----BEGIN PUBLIC KEY-----\n{lines}-----END PUBLIC KEY-----\n")
}

fn base64_lines(der: &[u8]) -> String {
    const BYTES_PER_LINE: usize = 48;
    let mut lines = String::with_capacity(2 * der.len());
    for line in der.chunks(BYTES_PER_LINE) {
        STANDARD.encode_string(line, &mut lines);
        lines.push('\n');
    }
    lines
}

impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let pairs: Vec<_> = self.0.iter().map(|byte| format!("{byte:02x}")).collect();
        f.write_str(&pairs.join(":"))
    }
}

impl fmt::Debug for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for Fingerprint {
    type Err = FingerprintError;

    fn from_str(text: &str) -> Result<Self, FingerprintError> {
        hex::FromHex::from_hex(text.trim().replace(':', ""))
            .map(Self)
            .map_err(|_| FingerprintError(text.to_owned()))
    }
}
