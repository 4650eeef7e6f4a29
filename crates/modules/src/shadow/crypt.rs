//! Hashes of passwords, as `crypt(3)` writes them.

use rand::distr::{Alphanumeric, SampleString};
use sha_crypt::{Params, PasswordVerifier, ShaCrypt, sha256_crypt, sha512_crypt};

use crate::reply::{Answer, lacking};

const DIGITS: &[u8; 64] = b"./0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
const SALT_LENGTH: usize = 16;

pub(crate) fn is_hash_of(hash: &str, password: &str) -> bool {
    let verdict = ShaCrypt::default().verify_password(password.as_bytes(), hash);
    verdict.is_ok()
}

/// The digest is spelt here, because `sha_crypt` does that only for a salt that it encoded itself.
pub(crate) fn hash(password: &str, salt: Option<&str>, algorithm: &str) -> Answer<String> {
    let random = Alphanumeric.sample_string(&mut rand::rng(), SALT_LENGTH);
    let salt = salt.unwrap_or(&random);
    if !salt
        .bytes()
        .all(|c| c.is_ascii_graphic() && !b"$:".contains(&c))
    {
        return Err(lacking(
            "a crypt_salt with spaces, `$`, `:` or characters beyond ASCII",
        ));
    }
    let salt = &salt[..salt.len().min(SALT_LENGTH)];
    let (password, rounds) = (password.as_bytes(), Params::RECOMMENDED);
    let (id, digits) = match algorithm {
        "sha256" => (
            5,
            spell(&sha256_crypt(password, salt.as_bytes(), rounds), 2),
        ),
        "sha512" => (
            6,
            spell(&sha512_crypt(password, salt.as_bytes(), rounds), 1),
        ),
        _ => return Err(lacking(format!("the password algorithm '{algorithm}'"))),
    };
    Ok(format!("${id}${salt}${digits}"))
}

/// Each group takes a byte from each third of the digest, turned `turn` places more than the last.
fn spell(digest: &[u8], turn: usize) -> String {
    let third = digest.len() / 3;
    let groups = (0..third).map(|at| {
        let mut group = vec![digest[at], digest[at + third], digest[at + 2 * third]];
        group.rotate_left(at * turn % 3);
        group
    });
    let rest = digest[3 * third..].iter().rev().copied().collect();
    let digits = groups.chain([rest]).flat_map(|group: Vec<u8>| {
        let bits = group
            .iter()
            .fold(0, |bits, byte| bits << 8 | usize::from(*byte));
        (0..=group.len()).map(move |at| char::from(DIGITS[bits >> (6 * at) & 63]))
    });
    digits.collect()
}
