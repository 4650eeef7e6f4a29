//! AES-256-GCM, under a key made for each message or for each session.
//!
//! A sealed message is a version byte, a random salt, and the ciphertext. The salt and the
//! long-lived key give the message's own key, so the nonce can be constant: no counter exists
//! that a restart or a cloned machine could repeat.
//!
//! A session's key is short-lived. From level 2 on its messages have a random nonce in the salt's
//! place, and need no derivation.

use aes_gcm::aead::{Aead, AeadInOut, Payload};
use aes_gcm::{Aes256Gcm, KeyInit};
use serde::Serialize;
use serde::de::DeserializeOwned;
use sha2::{Digest, Sha256};
use zeroize::Zeroizing;

use crate::codec::{self, DecodeError};
use crate::{Epoch, Level, Leveled, Secret, SessionId};

/// The first byte of a sealed message. It names the cipher and the layout. What is sealed has a
/// format byte of its own.
const SALTED: u8 = 1;
const DIRECT: u8 = 2;

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("it was not sealed with this key for this purpose, or was changed on the way")]
    Forged,
    #[error(transparent)]
    Decode(#[from] DecodeError),
}

/// The associated data: what a message is, and between whom.
#[derive(Clone, Copy, Serialize)]
pub enum Purpose {
    Ticket,
    /// A part of a backup, by its index.
    Backup(u64),
    UplinkKey,
    Token,
    CaKey,
    Up(SessionId),
    Down(SessionId),
    Broadcast(Epoch),
    /// The files of a revision's pillar.
    Pillar,
    /// A minion's pillar, as a branch keeps it.
    KeptPillar,
    /// A generation of the root key, on its way to one master.
    RootKey,
    /// A value in the job history.
    History,
    /// A segment of the audit log.
    Audit,
}

fn cipher(key: &Secret) -> Aes256Gcm {
    Aes256Gcm::new(key.expose().into())
}

pub fn seal<T: Serialize>(key: &Secret, purpose: Purpose, message: &T) -> Vec<u8> {
    seal_salted(key, purpose, Level::ONE, message, rand::random())
}

/// As [`seal`], in the format that `message` needs.
pub fn seal_leveled<T: Serialize + Leveled>(
    key: &Secret,
    purpose: Purpose,
    message: &T,
) -> Vec<u8> {
    seal_salted(key, purpose, message.level(), message, rand::random())
}

/// As [`seal_leveled`], but equal messages give equal bytes. The salt is a keyed hash of the message,
/// so different messages still share no key, and only the holder of `key` can test a guess.
pub fn seal_repeatably<T: Serialize + Leveled>(
    key: &Secret,
    purpose: Purpose,
    message: &T,
) -> Vec<u8> {
    let msg = Zeroizing::new(codec::encode_leveled(message));
    let digest = Sha256::new_with_prefix(codec::encode(&purpose)).chain_update(&*msg);
    let salt = key.derive("brine repeatable salt", &digest.finalize());
    seal_salted(key, purpose, message.level(), message, *salt.expose())
}

fn seal_salted<T: Serialize>(
    key: &Secret,
    purpose: Purpose,
    level: Level,
    message: &T,
    salt: [u8; 32],
) -> Vec<u8> {
    let key = key.derive("brine message", &salt);
    encrypt((SALTED, &salt), &key, [0; 12], purpose, level, message)
}

/// Seals under `key` itself, which must serve nothing else. Random nonces are safe for 2^32 messages.
pub(crate) fn seal_directly<T: Serialize + Leveled>(
    key: &Secret,
    purpose: Purpose,
    message: &T,
) -> Vec<u8> {
    let nonce: [u8; 12] = rand::random();
    encrypt(
        (DIRECT, &nonce),
        key,
        nonce,
        purpose,
        message.level(),
        message,
    )
}

/// The message is encoded after the head, and encrypted where it stands.
fn encrypt<T: Serialize>(
    (version, head): (u8, &[u8]),
    key: &Secret,
    nonce: [u8; 12],
    purpose: Purpose,
    level: Level,
    message: &T,
) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(256);
    bytes.push(version);
    bytes.extend_from_slice(head);
    let start = bytes.len();
    codec::append(&mut bytes, level, message);
    // To grow only afterwards leaves no copy of the message behind.
    let plain = &mut bytes[start..];
    let tag = cipher(key)
        .encrypt_inout_detached(&nonce.into(), &codec::encode(&purpose), plain.into())
        .expect("messages are far below GCM's 64 GiB");
    bytes.reserve_exact(tag.len());
    bytes.extend_from_slice(&tag);
    bytes
}

pub fn open<T: DeserializeOwned>(
    key: &Secret,
    purpose: Purpose,
    sealed: &[u8],
) -> Result<T, OpenError> {
    let rest = match sealed.split_first() {
        Some((&SALTED, rest)) => rest,
        Some((&other, _)) => return Err(DecodeError::of_format(other).into()),
        None => return Err(DecodeError::Empty.into()),
    };
    let (salt, msg) = rest.split_first_chunk::<32>().ok_or(OpenError::Forged)?;
    decrypt(&key.derive("brine message", salt), [0; 12], purpose, msg)
}

/// `None` for a message that [`seal_directly`] has not made.
pub(crate) fn open_directly<T: DeserializeOwned>(
    key: &Secret,
    purpose: Purpose,
    sealed: &[u8],
) -> Option<Result<T, OpenError>> {
    let parts = sealed.strip_prefix(&[DIRECT])?.split_first_chunk();
    Some(parts.map_or(Err(OpenError::Forged), |(nonce, msg)| {
        decrypt(key, *nonce, purpose, msg)
    }))
}

fn decrypt<T: DeserializeOwned>(
    key: &Secret,
    nonce: [u8; 12],
    purpose: Purpose,
    msg: &[u8],
) -> Result<T, OpenError> {
    let aad = &codec::encode(&purpose);
    let plain = cipher(key)
        .decrypt(&nonce.into(), Payload { msg, aad })
        .map_err(|_| OpenError::Forged)?;
    Ok(codec::decode(&Zeroizing::new(plain))?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_same_key_and_purpose_open_it() {
        let (key, session) = (Secret::random(), SessionId::random());
        let sealed = seal(&key, Purpose::Up(session), &"text");
        let opened = |key, purpose| open::<String>(key, purpose, &sealed).ok();
        assert_eq!(opened(&key, Purpose::Up(session)).unwrap(), "text");
        assert_eq!(opened(&key, Purpose::Down(session)), None);
        assert_eq!(opened(&key, Purpose::Up(SessionId::random())), None);
        assert_eq!(opened(&Secret::random(), Purpose::Up(session)), None);
    }

    #[test]
    fn any_changed_or_missing_byte_is_noticed() {
        let key = Secret::random();
        let sealed = seal(&key, Purpose::Ticket, &"text");
        for at in 0..sealed.len() {
            let mut changed = sealed.clone();
            changed[at] ^= 1;
            assert!(open::<String>(&key, Purpose::Ticket, &changed).is_err());
            assert!(open::<String>(&key, Purpose::Ticket, &sealed[..at]).is_err());
        }
    }

    #[test]
    fn equal_messages_share_no_keystream() {
        let key = Secret::random();
        let [a, b] = [(); 2].map(|()| seal(&key, Purpose::Ticket, &"text"));
        assert_ne!(a[33..], b[33..]);
    }
}
