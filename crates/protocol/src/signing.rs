//! Ed25519, for the cluster's identity in TLS and for signed broadcasts.

use std::fmt;

use ed25519_dalek::pkcs8::{DecodePublicKey, EncodePrivateKey, EncodePublicKey};
use ed25519_dalek::{Signature, Signer, Verifier};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteArray;
use zeroize::Zeroizing;

use crate::fingerprint::public_key_pem;
use crate::{Fingerprint, KeyError, Secret};

#[derive(Clone)]
pub struct SigningKey(ed25519_dalek::SigningKey);

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "ByteArray<32>", into = "ByteArray<32>")]
pub struct VerifyingKey(ed25519_dalek::VerifyingKey);

#[derive(Debug, thiserror::Error)]
#[error("its signature is not the master's")]
pub struct BadSignature;

impl SigningKey {
    pub fn from_seed(seed: &Secret) -> Self {
        Self(ed25519_dalek::SigningKey::from_bytes(seed.expose()))
    }

    pub fn public(&self) -> VerifyingKey {
        VerifyingKey(self.0.verifying_key())
    }

    pub fn to_pkcs8(&self) -> Zeroizing<Vec<u8>> {
        let der = self.0.to_pkcs8_der().expect("every Ed25519 key encodes");
        der.to_bytes()
    }

    /// X25519. A key that is used for this signs nothing.
    pub(crate) fn agree(&self, other: &VerifyingKey) -> Secret {
        other
            .0
            .to_montgomery()
            .mul_clamped(self.0.to_scalar_bytes())
            .to_bytes()
            .into()
    }

    pub(crate) fn sign(&self, message: &[u8]) -> [u8; 64] {
        self.0.sign(message).to_bytes()
    }
}

impl VerifyingKey {
    pub fn from_spki(der: &[u8]) -> Result<Self, KeyError> {
        let key = ed25519_dalek::VerifyingKey::from_public_key_der(der);
        key.map(Self).map_err(|_| KeyError::Malformed)
    }

    pub fn from_pem(pem: &str) -> Result<Self, KeyError> {
        if pem.trim().is_empty() {
            return Err(KeyError::Empty);
        }
        let key = ed25519_dalek::VerifyingKey::from_public_key_pem(pem.trim());
        key.map(Self).map_err(|_| KeyError::Malformed)
    }

    pub fn to_pem(&self) -> String {
        public_key_pem(&self.spki())
    }

    pub fn fingerprint(&self) -> Fingerprint {
        Fingerprint::of(&self.spki())
    }

    fn spki(&self) -> Vec<u8> {
        let der = self.0.to_public_key_der();
        der.expect("every Ed25519 key encodes").into_vec()
    }

    pub(crate) fn verify(&self, message: &[u8], signature: &[u8; 64]) -> Result<(), BadSignature> {
        let signature = Signature::from_bytes(signature);
        // The strict check guards against a weak key of the signer's, and every minion would pay for it.
        self.0.verify(message, &signature).map_err(|_| BadSignature)
    }
}

impl TryFrom<ByteArray<32>> for VerifyingKey {
    type Error = KeyError;

    fn try_from(bytes: ByteArray<32>) -> Result<Self, KeyError> {
        let key = ed25519_dalek::VerifyingKey::from_bytes(&bytes);
        key.map(Self).map_err(|_| KeyError::Malformed)
    }
}

impl From<VerifyingKey> for ByteArray<32> {
    fn from(key: VerifyingKey) -> Self {
        Self::new(key.0.to_bytes())
    }
}

impl fmt::Debug for SigningKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("SigningKey(..)")
    }
}

impl fmt::Debug for VerifyingKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "VerifyingKey({})", self.fingerprint())
    }
}
