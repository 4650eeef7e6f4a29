//! The cluster's one long-lived secret, and the keys that come from it.

use std::path::{Path, PathBuf};

use anyhow::Context;
use brine_ledger::Ledger;
use brine_os::files::{self, Readers};
use brine_protocol::session::AesKey;
use brine_protocol::{Level, Leveled, Secret, SigningKey, Timestamp, codec};
use brine_wire::tls::PeerTls;
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct RootKey {
    secret: Secret,
    /// When the cluster was last restored or recovered, in microseconds, or 0. Masters of two
    /// incarnations cannot talk to each other.
    incarnation: i64,
}

impl Leveled for RootKey {
    fn level(&self) -> Level {
        Level::ONE
    }
}

impl RootKey {
    pub(crate) fn new(secret: Secret) -> Self {
        Self {
            secret,
            incarnation: 0,
        }
    }

    pub(crate) fn next_incarnation(self) -> Self {
        Self {
            incarnation: Timestamp::now()
                .micros()
                .max(self.incarnation.saturating_add(1)),
            ..self
        }
    }

    /// Whether this is a later incarnation of `other`'s cluster.
    pub(crate) fn succeeds(&self, other: &Self) -> bool {
        self.is_related_to(other) && self.incarnation > other.incarnation
    }

    pub(crate) fn is_same_as(&self, other: &Self) -> bool {
        self.is_related_to(other) && self.incarnation == other.incarnation
    }

    fn is_related_to(&self, other: &Self) -> bool {
        self.identity().public() == other.identity().public()
    }

    pub(crate) fn path(pki_dir: &Path) -> PathBuf {
        pki_dir.join("cluster_root.key")
    }

    /// Shows that this key has had a ledger. It is beside the key, as the ledger's disk may be
    /// missing.
    pub(crate) fn used_marker(pki_dir: &Path) -> PathBuf {
        pki_dir.join("cluster_root.used")
    }

    pub(crate) fn load(pki_dir: &Path) -> anyhow::Result<Option<Self>> {
        let path = Self::path(pki_dir);
        let bytes = files::read(&path)?.map(Zeroizing::new);
        bytes
            .map(|bytes| codec::decode(&bytes))
            .transpose()
            .with_context(|| format!("cannot use the root key in {}", path.display()))
    }

    /// Stores it, and beside it the public key that minions pin. Never replaces another cluster's.
    pub(crate) fn keep(&self, pki_dir: &Path) -> anyhow::Result<()> {
        let (path, held) = (Self::path(pki_dir), Self::load(pki_dir)?);
        anyhow::ensure!(
            held.as_ref().is_none_or(|held| held.is_related_to(self)),
            "{} is the root key of another cluster; move it away for this master to join",
            path.display()
        );
        if held.is_none() {
            // A marker that is here now belongs to a key that was moved away.
            drop(std::fs::remove_file(Self::used_marker(pki_dir)));
        }
        if !held.is_some_and(|held| held.is_same_as(self)) {
            files::replace(&path, &Zeroizing::new(codec::encode(self)), Readers::Owner)?;
        }
        Ok(files::replace(
            &pki_dir.join("master.pub"),
            self.identity().public().to_pem().as_bytes(),
            Readers::Everyone,
        )?)
    }

    pub(crate) fn secret(&self) -> &Secret {
        &self.secret
    }

    /// What every master proves to minions.
    pub(crate) fn identity(&self) -> SigningKey {
        SigningKey::from_seed(&self.secret.derive("brine cluster identity", &[]))
    }

    /// What masters prove to each other.
    pub(crate) fn peer_tls(&self) -> PeerTls {
        PeerTls::new(&SigningKey::from_seed(
            &self
                .secret
                .derive("brine masters", &self.incarnation.to_be_bytes()),
        ))
    }

    pub(crate) fn ticket_key(&self) -> Secret {
        self.secret.derive("brine tickets", &[])
    }

    /// A restore forgets logouts, so it ends every token.
    pub(crate) fn token_key(&self) -> Secret {
        self.secret
            .derive("brine tokens", &self.incarnation.to_be_bytes())
    }

    /// Seals what the ledger holds in secret.
    pub(crate) fn ledger_key(&self) -> Secret {
        self.secret.derive("brine ledger secrets", &[])
    }

    /// Seals pillar on a master's disk.
    pub(crate) fn pillar_key(&self) -> Secret {
        self.secret.derive("brine pillar", &[])
    }

    pub(crate) fn aes_key(&self, ledger: &Ledger) -> AesKey {
        AesKey {
            epoch: ledger.epoch(),
            key: self.secret.derive("brine aes key", &ledger.salt().0),
        }
    }
}
