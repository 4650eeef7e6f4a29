//! The hashes that PostgreSQL keeps of passwords. Only a hash is sent, so no log can hold the password.

use std::num::NonZeroU32;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use brine_protocol::Value;
use md5::{Digest, Md5};
use ring::{digest, hmac, pbkdf2};

use crate::arguments::Parameter;
use crate::reply::{Answer, lacking};

const SCRAM: &str = "SCRAM-SHA-256$";
const ROUNDS: NonZeroU32 = NonZeroU32::new(4096).unwrap();

/// A role can set its own hash, and so the work that it takes to check it.
const MAX_ROUNDS: u32 = 1_000_000;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Method {
    /// Accepts either hash, and makes the stronger.
    Any,
    Md5,
    Scram,
}

impl Parameter for Method {
    const EXPECTED: &'static str = "md5 or scram-sha-256";

    fn from_value(value: Value) -> Option<Self> {
        match value.as_str() {
            Some("md5") => Some(Self::Md5),
            Some("scram-sha-256") => Some(Self::Scram),
            _ => bool::from_value(value).map(|_| Self::Any),
        }
    }

    fn absent() -> Option<Self> {
        Some(Self::Any)
    }
}

impl Method {
    pub(super) fn hash(self, role: &str, password: &str) -> Answer<String> {
        let is_md5 = password
            .strip_prefix("md5")
            .is_some_and(|hex| hex.len() == 32 && hex::decode(hex).is_ok());
        if is_md5 || password.starts_with(SCRAM) {
            Ok(password.into())
        } else if self == Self::Md5 {
            Ok(md5(role, password))
        } else if password.is_ascii() {
            Ok(scram(password, &rand::random::<[u8; 16]>(), ROUNDS))
        } else {
            // Clients normalize such a password with SASLprep before they hash it.
            Err(lacking("SCRAM hashes of passwords that are not ASCII"))
        }
    }

    pub(super) fn matches(self, role: &str, password: &str, stored: &str) -> bool {
        let same_scram = || {
            let (rounds, rest) = stored.strip_prefix(SCRAM)?.split_once(':')?;
            let salt = STANDARD.decode(rest.split_once('$')?.0).ok()?;
            let rounds =
                NonZeroU32::new(rounds.parse().ok().filter(|rounds| *rounds <= MAX_ROUNDS)?)?;
            Some(scram(password, &salt, rounds) == stored)
        };
        password == stored
            || (self != Self::Scram && md5(role, password) == stored)
            || (self != Self::Md5 && same_scram() == Some(true))
    }
}

fn md5(role: &str, password: &str) -> String {
    format!("md5{}", hex::encode(Md5::digest([password, role].concat())))
}

/// As RFC 5802 and RFC 5803 define it.
fn scram(password: &str, salt: &[u8], rounds: NonZeroU32) -> String {
    let mut salted = [0; 32];
    pbkdf2::derive(
        pbkdf2::PBKDF2_HMAC_SHA256,
        rounds,
        salt,
        password.as_bytes(),
        &mut salted,
    );
    let key = hmac::Key::new(hmac::HMAC_SHA256, &salted);
    let stored = digest::digest(&digest::SHA256, hmac::sign(&key, b"Client Key").as_ref());
    let server = hmac::sign(&key, b"Server Key");
    let [salt, stored, server] =
        [salt, stored.as_ref(), server.as_ref()].map(|part| STANDARD.encode(part));
    format!("{SCRAM}{rounds}:{salt}${stored}:{server}")
}
