//! How a host gets its key accepted without a person: join tokens, seeds, and a key that vouches for the next.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use zeroize::Zeroizing;

use crate::ca::colon_hex;
use crate::revision::Digest;
use crate::{Fingerprint, FleetPath, KeyError, MinionKey, MinionPublicKey, Secret, codec};

const PREFIX: &str = "brine-join-";
pub const MAX_VALIDITY: Duration = Duration::from_hours(24 * 366);
/// A minion that moves to another master must not count as gone.
pub const MIN_ABSENCE: Duration = Duration::from_secs(5);

/// Lets a host in, and tells it which cluster to believe.
#[derive(Clone, Debug)]
pub struct JoinToken {
    pub secret: Secret,
    pub cluster: Fingerprint,
}

/// All that masters keep of a token's secret.
pub fn hash(secret: &Secret) -> Digest {
    Digest::of(secret.derive("brine join token", &[]).expose())
}

impl JoinToken {
    /// It is not `Display`, so that it cannot slip into a log.
    pub fn reveal(&self) -> Zeroizing<String> {
        let cluster = self.cluster.to_string().replace(':', "");
        format!("{PREFIX}{}-{cluster}", hex::encode(self.secret.expose())).into()
    }
}

impl PartialEq for JoinToken {
    fn eq(&self, other: &Self) -> bool {
        (hash(&self.secret), self.cluster) == (hash(&other.secret), other.cluster)
    }
}

impl FromStr for JoinToken {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let read = || {
            let (secret, cluster) = text
                .trim_start_matches('\u{feff}')
                .trim()
                .strip_prefix(PREFIX)?
                .split_once('-')?;
            Some(Self {
                secret: <[u8; 32]>::try_from(hex::decode(secret).ok()?).ok()?.into(),
                cluster: colon_hex(&hex::decode(cluster).ok()?)
                    .to_lowercase()
                    .parse()
                    .ok()?,
            })
        };
        read().ok_or("expected the whole line that `brine-key --new-token` printed")
    }
}

/// What a token allows. The ledger stores it, so names are permanent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Terms {
    /// An id must match one.
    pub globs: Vec<String>,
    pub uses: u32,
    pub valid: Duration,
    /// Whether it may take the id from another key that is accepted.
    pub replaces: bool,
    /// Whether it admits a branch, and no minion.
    pub is_for_branch: bool,
    /// Its minions are ephemeral: their keys are deleted after this absence.
    pub absence: Option<Duration>,
}

impl Terms {
    /// One use, for an hour.
    pub fn of(globs: Vec<String>) -> Self {
        Self {
            globs,
            uses: 1,
            valid: Duration::from_hours(1),
            replaces: false,
            is_for_branch: false,
            absence: None,
        }
    }
}

/// Unless it says otherwise, each is answered by [`crate::operator::Response::Document`].
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub enum EnrolRequest {
    /// Answered by [`crate::operator::Response::ClusterKey`].
    NewToken(Digest, Terms),
    Tokens,
    /// By the id that is listed. It has no answer, and neither has the next.
    RevokeToken(String),
    /// Accepts a key before its minion has offered it.
    Seed {
        id: FleetPath,
        key: MinionPublicKey,
        replaces: bool,
    },
    /// For the accepted minions that match. Without an absence they are permanent again.
    MarkEphemeral {
        globs: Vec<String>,
        absence: Option<Duration>,
    },
    Ephemerals,
}

/// An accepted key's word that another is to take its place. Names are permanent.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Succession {
    predecessor: MinionPublicKey,
    signature: ByteBuf,
}

fn statement(successor: &MinionPublicKey) -> Vec<u8> {
    codec::encode(&("brine-succession/1", successor))
}

impl Succession {
    pub fn new(predecessor: &MinionKey, successor: &MinionPublicKey) -> Result<Self, KeyError> {
        Ok(Self {
            predecessor: predecessor.public().clone(),
            signature: predecessor.sign(&statement(successor))?.into(),
        })
    }

    /// Whether the key `held` has given its word for `successor`.
    pub fn leads(&self, held: Fingerprint, successor: &MinionPublicKey) -> bool {
        self.predecessor.fingerprint() == held
            && self
                .predecessor
                .verify(&statement(successor), &self.signature)
                .is_ok()
    }
}

impl fmt::Debug for Succession {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Succession({})", self.predecessor.fingerprint())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::SigningKey;

    #[test]
    fn a_token_is_read_back_also_as_an_editor_saves_it() {
        let token = JoinToken {
            secret: Secret::random(),
            cluster: SigningKey::from_seed(&Secret::random())
                .public()
                .fingerprint(),
        };
        let text = token.reveal();
        assert_eq!(format!("\u{feff}{}\r\n", *text).parse(), Ok(token.clone()));
        assert!(text[..text.len() - 2].parse::<JoinToken>().is_err());
        assert!(!format!("{token:?}").contains(&hex::encode(token.secret.expose())));
    }

    #[test]
    fn a_succession_holds_only_from_its_signer_to_its_successor() {
        let [old, new, other] = [(); 3].map(|()| MinionKey::generate(2048).unwrap());
        let word = Succession::new(&old, new.public()).unwrap();
        assert!(word.leads(old.public().fingerprint(), new.public()));
        assert!(!word.leads(old.public().fingerprint(), other.public()));
        assert!(!word.leads(other.public().fingerprint(), new.public()));
    }
}
