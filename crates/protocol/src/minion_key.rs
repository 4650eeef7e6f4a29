//! A minion's RSA key. It signs with PSS, and does nothing else.

use std::fmt;
use std::ops::RangeInclusive;
use std::sync::Arc;

use ring::rand::SystemRandom;
use ring::signature::{RSA_PSS_2048_8192_SHA256, RSA_PSS_SHA256, RsaKeyPair, UnparsedPublicKey};
use rsa::pkcs1::DecodeRsaPrivateKey;
use rsa::pkcs8::{
    DecodePrivateKey, DecodePublicKey, EncodePrivateKey, EncodePublicKey, LineEnding,
    SubjectPublicKeyInfoRef,
};
use rsa::sha2::Sha256;
use rsa::traits::PublicKeyParts;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use zeroize::Zeroizing;

use crate::Fingerprint;
use crate::fingerprint::public_key_pem;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum KeyError {
    #[error("it is empty")]
    Empty,
    #[error("it is not a whole, valid key")]
    Malformed,
    #[error("an RSA key must have 2048 to 8192 bits, not {0}")]
    Size(usize),
    #[error("the signature was not made with this key")]
    Signature,
    #[error("the RSA operation failed")]
    Operation,
}

/// The private half, kept in `minion.pem`.
pub struct MinionKey {
    private: rsa::PrivateKey,
    /// The same key in ring, which signs several times as fast and takes only the usual sizes.
    quick: Option<RsaKeyPair>,
    public: MinionPublicKey,
}

impl MinionKey {
    pub const BITS: RangeInclusive<usize> = 2048..=8192;

    pub fn generate(bits: usize) -> Result<Self, KeyError> {
        check_size(bits)?;
        Self::new(rsa::PrivateKey::new(&mut rand::rng(), bits).map_err(|_| KeyError::Operation)?)
    }

    /// Reads PKCS#8, or the PKCS#1 that Salt writes.
    pub fn from_pem(pem: &str) -> Result<Self, KeyError> {
        let pem = pem.trim();
        if pem.is_empty() {
            return Err(KeyError::Empty);
        }
        let private = rsa::PrivateKey::from_pkcs8_pem(pem)
            .or_else(|_| rsa::PrivateKey::from_pkcs1_pem(pem))
            .map_err(|_| KeyError::Malformed)?;
        Self::new(private)
    }

    fn new(private: rsa::PrivateKey) -> Result<Self, KeyError> {
        let public = MinionPublicKey::new(&private.to_public_key())?;
        let der = private.to_pkcs8_der().map_err(|_| KeyError::Malformed)?;
        Ok(Self {
            quick: RsaKeyPair::from_pkcs8(der.as_bytes()).ok(),
            private,
            public,
        })
    }

    pub fn to_pem(&self) -> Result<Zeroizing<String>, KeyError> {
        let pem = self.private.to_pkcs8_pem(LineEnding::LF);
        pem.map_err(|_| KeyError::Malformed)
    }

    pub fn public(&self) -> &MinionPublicKey {
        &self.public
    }

    pub(crate) fn sign(&self, message: &[u8]) -> Result<Vec<u8>, KeyError> {
        let Some(quick) = &self.quick else {
            let signature = self.private.pss_sign::<Sha256>(message);
            return signature.map_err(|_| KeyError::Operation);
        };
        let mut signature = vec![0; quick.public().modulus_len()];
        quick
            .sign(
                &RSA_PSS_SHA256,
                &SystemRandom::new(),
                message,
                &mut signature,
            )
            .map_err(|_| KeyError::Operation)?;
        Ok(signature)
    }
}

impl fmt::Debug for MinionKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("MinionKey(..)")
    }
}

/// The public half, as DER `SubjectPublicKeyInfo`.
///
/// Decoding one does not check it, so that replaying a large ledger stays cheap. A login does.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct MinionPublicKey(Arc<ByteBuf>);

impl MinionPublicKey {
    pub fn from_der(der: Vec<u8>) -> Self {
        Self(Arc::new(ByteBuf::from(der)))
    }

    pub fn from_pem(pem: &str) -> Result<Self, KeyError> {
        let key = rsa::PublicKey::from_public_key_pem(pem.trim());
        Self::new(&key.map_err(|_| KeyError::Malformed)?)
    }

    fn new(key: &rsa::PublicKey) -> Result<Self, KeyError> {
        check_size(key.n().bit_width() as usize)?;
        let der = key.to_public_key_der().map_err(|_| KeyError::Malformed)?;
        Ok(Self::from_der(der.into_vec()))
    }

    pub fn der(&self) -> &[u8] {
        &self.0
    }

    pub fn to_pem(&self) -> String {
        public_key_pem(&self.0)
    }

    pub fn fingerprint(&self) -> Fingerprint {
        Fingerprint::of(&self.0)
    }

    /// Whether a minion could log in with it. Only the canonical encoding passes, so one key has one fingerprint.
    pub fn check(&self) -> Result<(), KeyError> {
        let key = rsa::PublicKey::from_public_key_der(&self.0).map_err(|_| KeyError::Malformed)?;
        (Self::new(&key)? == *self)
            .then_some(())
            .ok_or(KeyError::Malformed)
    }

    /// It refuses all that [`Self::check`] does, as both parsers take only strict DER. ring is several times as fast.
    pub(crate) fn verify(&self, message: &[u8], signature: &[u8]) -> Result<(), KeyError> {
        let wrapped = SubjectPublicKeyInfoRef::try_from(self.der())
            .ok()
            .filter(|key| key.algorithm == rsa::pkcs1::ALGORITHM_ID);
        let der = wrapped
            .and_then(|key| key.subject_public_key.as_bytes())
            .ok_or(KeyError::Malformed)?;
        let key = rsa::pkcs1::RsaPublicKeyRef::try_from(der).map_err(|_| KeyError::Malformed)?;
        let modulus = key.modulus.as_bytes();
        check_size(
            modulus.len() * 8
                - modulus
                    .first()
                    .map_or(0, |top| top.leading_zeros() as usize),
        )?;
        let verdict =
            UnparsedPublicKey::new(&RSA_PSS_2048_8192_SHA256, der).verify(message, signature);
        verdict.map_err(|_| KeyError::Signature)
    }
}

impl fmt::Debug for MinionPublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "MinionPublicKey({})", self.fingerprint())
    }
}

fn check_size(bits: usize) -> Result<(), KeyError> {
    MinionKey::BITS
        .contains(&bits)
        .then_some(())
        .ok_or(KeyError::Size(bits))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A key that Salt 3008.4 made, and what its `key.finger` printed.
    const SALT_KEY: &str = "\
-----BEGIN PUBLIC KEY-----
MIIBIjANBgkqhkiG9w0BAQEFAAOCAQ8AMIIBCgKCAQEAq+6Y7b5OS8mS5LDdN4ot
5bm3Di+bX+PhFcS15RQAP3Jw1dJlsuWwl0+vWh9L2e33x3jgBHpkGRBpmCJpDlB6
ZLg+kMLwwCidv1qWjDapGJFBHzhuTDWFR6uXn2CCk7nVNdvjsAKH+7kJ3QUMjX9a
lDdH45jDx7kITuvcaeYaIPxmf6dCMn/mfqBUFp+tNZF9vW0+xB3vEmKQh5asCWqO
ln6DqCmNiO9CQ23Wd/HK435UxNIC8eNXCk/TQ0k+nb5DHk/tiuARs0LMxQPV4Ujd
PbnKN5MbqBJonFjw1uCgpnCTe0uffi7PYXuT3NTvq1Bv7dV0CAAYIS3TRmEmziqz
AQIDAQAB
-----END PUBLIC KEY-----
";
    const SALT_FINGER: &str = "90:f3:fb:de:d8:e7:d4:47:22:95:21:39:f1:21:09:e0:b8:2a:c9:2b:e4:f5:0f:df:15:d2:8c:a3:55:49:a5:88";

    #[test]
    fn the_fingerprint_is_salts() {
        let key = MinionPublicKey::from_pem(SALT_KEY).unwrap();
        assert_eq!(key.fingerprint().to_string(), SALT_FINGER);
        assert_eq!(SALT_FINGER.to_uppercase().parse(), Ok(key.fingerprint()));
        assert_eq!(key.to_pem(), SALT_KEY);
    }

    #[test]
    fn a_key_file_reads_back_whole_or_not_at_all() {
        let key = MinionKey::generate(2048).unwrap();
        let pem = key.to_pem().unwrap();
        assert_eq!(MinionKey::from_pem(&pem).unwrap().public(), key.public());
        assert_eq!(MinionKey::from_pem("\n").unwrap_err(), KeyError::Empty);
        assert_eq!(
            MinionKey::from_pem(&pem[..900]).unwrap_err(),
            KeyError::Malformed
        );
    }

    #[test]
    fn a_key_of_any_allowed_size_signs() {
        for (bits, is_quick) in [(2048, true), (2049, false), (2176, false)] {
            let key = MinionKey::generate(bits).unwrap();
            assert_eq!(key.quick.is_some(), is_quick);
            let signature = key.sign(b"text").unwrap();
            assert_eq!(key.public().verify(b"text", &signature), Ok(()));
            assert!(key.public().verify(b"other", &signature).is_err());
        }
    }

    #[test]
    fn no_other_encoding_of_a_key_verifies() {
        let key = MinionKey::generate(2048).unwrap();
        let (der, signature) = (key.public().der(), key.sign(b"text").unwrap());
        // The algorithm's parameters are left out; a byte follows; a length takes more bytes than it needs.
        let mut others = vec![
            [
                &[0x30, 0x82, 0x01, 0x20, 0x30, 0x0b],
                &der[6..17],
                &der[19..],
            ]
            .concat(),
            [der, &[0]].concat(),
            [&[0x30, 0x83, 0x00], &der[2..]].concat(),
        ];
        others.extend((0..34).chain(der.len() - 6..der.len()).flat_map(|at| {
            [1, 0x80].map(|bit| [&der[..at], &[der[at] ^ bit], &der[at + 1..]].concat())
        }));
        for other in others.into_iter().map(MinionPublicKey::from_der) {
            assert!(
                other.verify(b"text", &signature).is_err(),
                "{:?}",
                other.der()
            );
        }
    }

    #[test]
    fn a_weak_key_is_refused() {
        assert_eq!(MinionKey::generate(1024).unwrap_err(), KeyError::Size(1024));
    }
}
