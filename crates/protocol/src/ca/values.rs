//! The names, numbers and bytes of a CA.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use sha2::Sha256;
use zeroize::Zeroizing;

use crate::seal::{self, Purpose};
use crate::{OpenError, Secret};

/// A certificate's name. It is safe as a file name, a program's argument and a part of a URL.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Certname(Arc<str>);

impl Certname {
    const MAX_BYTES: usize = 255;

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for Certname {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let is_allowed = |c| matches!(c, 'a'..='z' | '0'..='9' | '.' | '_' | '-' | '@');
        let cause = match name {
            "" => "it is empty",
            "ca" => "it stands for the CA itself",
            _ if name.len() > Self::MAX_BYTES => "it has over 255 bytes",
            _ if !name.chars().all(is_allowed) => "one has only a-z in lower case, 0-9 and . _ - @",
            _ if name.starts_with(['.', '-']) => "it starts with a dot or a dash",
            _ => return Ok(Self(name.into())),
        };
        let shown: String = name.chars().take(Self::MAX_BYTES).collect();
        Err(format!("{shown:?} is no certname: {cause}"))
    }
}

impl TryFrom<String> for Certname {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        name.parse()
    }
}

impl fmt::Display for Certname {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// A request, a certificate or a CRL.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Der(Arc<ByteBuf>);

impl Der {
    pub fn new(bytes: impl Into<Vec<u8>>) -> Self {
        Self(Arc::new(ByteBuf::from(bytes)))
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn fingerprint(&self) -> Digest {
        Digest::of(&self.0)
    }
}

/// SHA-256.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Digest(#[serde(with = "serde_bytes")] [u8; 32]);

impl Digest {
    pub fn of(bytes: &[u8]) -> Self {
        Self(<Sha256 as sha2::Digest>::digest(bytes).into())
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&super::colon_hex(&self.0))
    }
}

impl FromStr for Digest {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let bytes = hex::FromHex::from_hex(text.trim().replace(':', ""));
        bytes
            .map(Self)
            .map_err(|_| "expected the 32 pairs of hex digits of a SHA-256 fingerprint")
    }
}

/// A certificate's number, in big-endian bytes without leading zeros.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Serial(ByteBuf);

impl Serial {
    pub fn new(bytes: &[u8]) -> Self {
        let zeros = bytes.iter().take_while(|byte| **byte == 0).count();
        Self(ByteBuf::from(&bytes[zeros..]))
    }

    /// No master need ask another for the next one. The ledger refuses a repeat.
    pub fn random() -> Self {
        Self::new(&rand::random_range(1..=u64::MAX).to_be_bytes())
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn to_u64(&self) -> Option<u64> {
        let shift = |number: u64, byte: &u8| number << 8 | u64::from(*byte);
        (self.0.len() <= 8).then(|| self.0.iter().fold(0, shift))
    }
}

impl FromStr for Serial {
    type Err = &'static str;

    /// In hex, as the inventory or OpenSSL prints one.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const MAX_BYTES: usize = 20;
        let digits = text.strip_prefix("0x").unwrap_or(text).replace(':', "");
        let bytes = hex::decode("0".repeat(digits.len() % 2) + &digits).unwrap_or_default();
        Some(Self::new(&bytes))
            .filter(|serial| (1..=MAX_BYTES).contains(&serial.0.len()))
            .ok_or("a serial number is up to 40 hex digits, and not zero")
    }
}

impl fmt::Display for Serial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "0x{:0>4}", hex::encode_upper(self.bytes()))
    }
}

/// The CA's private key, in PEM.
#[derive(Clone, Serialize, Deserialize)]
pub struct CaKey(pub Zeroizing<String>);

/// That key, as the ledger holds it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SealedCaKey(ByteBuf);

impl CaKey {
    pub fn seal(&self, key: &Secret) -> SealedCaKey {
        SealedCaKey(seal::seal(key, Purpose::CaKey, self).into())
    }
}

impl SealedCaKey {
    pub fn open(&self, key: &Secret) -> Result<CaKey, OpenError> {
        seal::open(key, Purpose::CaKey, &self.0)
    }
}

impl fmt::Debug for CaKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("CaKey(..)")
    }
}

/// A time in Puppet's form: seconds, or a number and one of `s`, `m`, `h`, `d` and `y`.
pub fn parse_ttl(text: &str) -> Result<Duration, &'static str> {
    const YEAR: u64 = 365 * 86_400;
    let units = [('s', 1), ('m', 60), ('h', 3600), ('d', 86_400), ('y', YEAR)];
    let text = text.trim();
    let with_unit = |(unit, seconds)| Some((text.strip_suffix(unit)?, seconds));
    let (count, unit) = units.into_iter().find_map(with_unit).unwrap_or((text, 1));
    let seconds = count.parse().ok().and_then(|count| unit.checked_mul(count));
    let seconds = seconds.filter(|seconds| (1..=100 * YEAR).contains(seconds));
    (seconds.map(Duration::from_secs))
        .ok_or("expected a time from 1s to 100y, such as 3600, 90d or 5y")
}
