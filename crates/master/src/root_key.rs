//! The cluster's one long-lived secret, and the keys that come from it.

use std::path::{Path, PathBuf};

use anyhow::Context;
use brine_host::files::{self, Readers};
use brine_ledger::Ledger;
use brine_protocol::session::AesKey;
use brine_protocol::{Secret, SigningKey, codec};
use brine_wire::tls::Fellowship;
use zeroize::Zeroizing;

#[derive(Clone)]
pub(crate) struct RootKey(Secret);

impl RootKey {
    pub(crate) fn path(pki_dir: &Path) -> PathBuf {
        pki_dir.join("cluster_root.key")
    }

    pub(crate) fn load(pki_dir: &Path) -> anyhow::Result<Option<Self>> {
        let path = Self::path(pki_dir);
        let Some(bytes) = files::read(&path)?.map(Zeroizing::new) else {
            return Ok(None);
        };
        let secret = codec::decode(&bytes)
            .with_context(|| format!("cannot use the root key in {}", path.display()))?;
        Ok(Some(Self(secret)))
    }

    /// Stores `secret`, and beside it the public key that minions pin. Never replaces another key.
    pub(crate) fn keep(pki_dir: &Path, secret: Secret) -> anyhow::Result<Self> {
        let (path, key) = (Self::path(pki_dir), Self(secret));
        let identity = key.identity().public();
        if !files::create(
            &path,
            &Zeroizing::new(codec::encode(&key.0)),
            Readers::Owner,
        )? {
            let held = Self::load(pki_dir)?.map(|held| held.identity().public());
            anyhow::ensure!(
                held == Some(identity),
                "{} is the root key of another cluster; move it away for this master to join",
                path.display()
            );
        }
        files::replace(
            &pki_dir.join("master.pub"),
            identity.to_pem().as_bytes(),
            Readers::Everyone,
        )?;
        Ok(key)
    }

    pub(crate) fn secret(&self) -> &Secret {
        &self.0
    }

    /// What every master proves to minions.
    pub(crate) fn identity(&self) -> SigningKey {
        SigningKey::from_seed(&self.0.derive("brine cluster identity", &[]))
    }

    /// What masters prove to each other.
    pub(crate) fn fellowship(&self) -> Fellowship {
        Fellowship::new(&SigningKey::from_seed(&self.0.derive("brine masters", &[])))
    }

    pub(crate) fn ticket_key(&self) -> Secret {
        self.0.derive("brine tickets", &[])
    }

    /// Seals what the ledger holds in secret.
    pub(crate) fn ledger_key(&self) -> Secret {
        self.0.derive("brine ledger secrets", &[])
    }

    pub(crate) fn aes_key(&self, ledger: &Ledger) -> AesKey {
        AesKey {
            epoch: ledger.epoch(),
            key: self.0.derive("brine aes key", &ledger.salt().0),
        }
    }
}
