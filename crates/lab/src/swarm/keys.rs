//! RSA keys that are WORTHLESS AS SECRETS, and so must never leave the lab.
//!
//! Each is a pair from one short list of primes: 317 make 50,000 keys. Two keys that share a prime
//! give it away to whoever sees both public halves. The primes are random and kept in a private
//! file, so that an id alone gives away nothing.

use std::fs::File;
use std::path::Path;

use anyhow::Context;
use brine_os::files::{self, About, Readers};
use brine_protocol::MinionKey;
use rsa::pkcs8::{EncodePrivateKey, LineEnding};
use rsa::sha2::{Digest, Sha256};
use rsa::traits::PrivateKeyParts;
use rsa::{BoxedUint, PrivateKey};

use super::in_parallel;

const PRIME_BITS: u32 = 1024;
const EXPONENT: u32 = 65_537;

pub(super) struct Primes(Vec<BoxedUint>);

impl Primes {
    /// Enough for the keys up to number `last`. The list only grows, so a number keeps its key.
    pub(super) fn load(folder: &Path, prefix: &str, last: u32) -> anyhow::Result<Self> {
        files::private_folder(folder)?;
        let lock = File::open(folder).about("open", folder)?;
        lock.lock().about("lock", folder)?;
        let path = folder.join(format!(
            "{}.primes",
            hex::encode(&Sha256::digest(prefix)[..16])
        ));
        let mut stored = files::read(&path)?.unwrap_or_default();
        let size = PRIME_BITS as usize / 8;
        anyhow::ensure!(
            stored.len().is_multiple_of(size),
            "{} is damaged; delete it, and this swarm's keys on the masters",
            path.display()
        );

        let lacking = (pair(last).1 + 1).saturating_sub(stored.len() / size);
        if lacking > 0 {
            let keys = in_parallel(0..lacking.div_ceil(2).try_into()?, |_| {
                Ok(PrivateKey::new(&mut rand::rng(), 2 * PRIME_BITS as usize)?)
            })?;
            for prime in keys.iter().flat_map(|key| key.primes()) {
                stored.extend(prime.to_be_bytes_trimmed_vartime());
            }
            files::replace(&path, &stored, Readers::Owner)?;
        }
        let primes = stored
            .chunks(size)
            .map(|prime| BoxedUint::from_be_slice(prime, PRIME_BITS).ok());
        Ok(Self(
            primes
                .collect::<Option<_>>()
                .context("a prime is too long")?,
        ))
    }

    pub(super) fn key(&self, number: u32) -> anyhow::Result<MinionKey> {
        let (p, q) = pair(number);
        let key = PrivateKey::from_p_q(self.0[p].clone(), self.0[q].clone(), EXPONENT.into())?;
        Ok(MinionKey::from_pem(&key.to_pkcs8_pem(LineEnding::LF)?)?)
    }
}

/// Counts from 1 through (0, 1), (0, 2), (1, 2), (0, 3) and so on.
fn pair(number: u32) -> (usize, usize) {
    let index = number as usize - 1;
    let high = (8 * index + 1).isqrt().div_ceil(2);
    (index - high * (high - 1) / 2, high)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_number_has_a_pair_of_its_own() {
        let expected = (1..).flat_map(|high| (0..high).map(move |low| (low, high)));
        assert!((1..=100_000).map(pair).eq(expected.take(100_000)));
    }

    #[test]
    fn a_key_stays_as_its_swarm_grows_and_is_no_other_prefixs() {
        let folder = tempfile::tempdir().unwrap();
        let first = |prefix, last| {
            let primes = Primes::load(folder.path(), prefix, last).unwrap();
            primes.key(1).unwrap().public().fingerprint()
        };
        assert_eq!(first("a", 1), first("a", 5));
        assert_ne!(first("a", 1), first("b", 1));
    }
}
