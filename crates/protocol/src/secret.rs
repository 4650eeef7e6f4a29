use std::fmt;

use hkdf::Hkdf;
use serde::{Deserialize, Serialize};
use sha2::Sha256;
use zeroize::Zeroize;

/// A 256-bit key. It wipes itself, and never prints.
#[derive(Clone, Serialize, Deserialize)]
pub struct Secret(#[serde(with = "serde_bytes")] [u8; 32]);

/// Public randomness that makes a derived key unique.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct KdfSalt(#[serde(with = "serde_bytes")] pub [u8; 32]);

impl KdfSalt {
    pub fn random() -> Self {
        Self(rand::random())
    }
}

impl Secret {
    pub fn random() -> Self {
        Self(rand::random())
    }

    /// Argon2id, which makes each guess at a password slow. Its parameters are part of every format
    /// that uses it.
    pub fn from_password(password: &[u8], salt: &KdfSalt) -> Self {
        let params =
            argon2::Params::new(19 * 1024, 2, 1, None).expect("these are within Argon2's ranges");
        let mut key = Self([0; 32]);
        argon2::Argon2::new(argon2::Algorithm::Argon2id, argon2::Version::V0x13, params)
            .hash_password_into(password, &salt.0, &mut key.0)
            .expect("no password here has 4 GiB");
        key
    }

    pub fn expose(&self) -> &[u8; 32] {
        &self.0
    }

    /// HKDF-SHA-256. Keys for different purposes or salts reveal nothing of each other.
    pub fn derive(&self, purpose: &str, salt: &[u8]) -> Self {
        let mut derived = Self([0; 32]);
        Hkdf::<Sha256>::new(Some(salt), &self.0)
            .expand(purpose.as_bytes(), &mut derived.0)
            .expect("32 bytes is within HKDF's limit");
        derived
    }
}

impl From<[u8; 32]> for Secret {
    fn from(bytes: [u8; 32]) -> Self {
        Self(bytes)
    }
}

impl Drop for Secret {
    fn drop(&mut self) {
        self.0.zeroize();
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret(..)")
    }
}
