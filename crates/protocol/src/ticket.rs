//! Lets a command carry one job on at another master, when its own dies.
//!
//! The command connects to that master's `ret_port`, checks the cluster's key, and sends its
//! [`Sealed`] ticket and then the [`Publish`]. The answer is that of a publish.

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use sha2::{Digest, Sha256};

use crate::access::Identity;
use crate::operator::Publish;
use crate::seal::{self, Purpose};
use crate::{Address, Jid, Level, Leveled, OpenError, Secret, Timestamp, VerifyingKey, codec};

/// The TLS application protocol.
pub const PROTOCOL: &str = "brine-ticket/1";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Ticket {
    pub sealed: Sealed,
    pub cluster_key: VerifyingKey,
    /// The login address of every master.
    pub masters: Vec<Address>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Sealed(ByteBuf);

/// What a ticket grants: one job, as it was asked for, under the jid that it was given.
#[derive(Debug, Serialize, Deserialize)]
pub struct Terms {
    pub who: Identity,
    pub jid: Jid,
    pub issued: Timestamp,
    #[serde(with = "serde_bytes")]
    digest: [u8; 32],
}

fn digest(publish: &Publish) -> [u8; 32] {
    let Publish {
        job,
        target,
        call,
        allow_stale,
        needs,
        revision,
        metadata,
        wave_of,
        ttl: _,
        timeout: _,
    } = publish;
    let mut digest = Sha256::new_with_prefix(codec::encode(&(job, target, call, allow_stale)));
    // A master of 0.1.0 must come to the same digest for the jobs that it can carry on.
    if !needs.is_one() {
        digest.update([needs.0]);
    }
    if let Some(revision) = revision {
        digest.update(revision.0);
    }
    if metadata.is_some() || wave_of.is_some() {
        digest.update(codec::encode(&(metadata, wave_of)));
    }
    digest.finalize().into()
}

impl Terms {
    pub fn new(who: Identity, jid: Jid, issued: Timestamp, publish: &Publish) -> Self {
        Self {
            who,
            jid,
            issued,
            digest: digest(publish),
        }
    }

    pub fn cover(&self, publish: &Publish) -> bool {
        self.digest == digest(publish)
    }

    pub fn seal(&self, key: &Secret) -> Sealed {
        Sealed(seal::seal(key, Purpose::Ticket, self).into())
    }
}

impl Leveled for Sealed {
    fn level(&self) -> Level {
        Level::ONE
    }
}

impl Sealed {
    pub fn open(&self, key: &Secret) -> Result<Terms, OpenError> {
        seal::open(key, Purpose::Ticket, &self.0)
    }
}

impl std::fmt::Debug for Sealed {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Sealed(..)")
    }
}
