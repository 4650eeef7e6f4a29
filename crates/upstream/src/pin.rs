//! Decides whether a master belongs to this minion's cluster.

use std::path::PathBuf;

use brine_os::files::{self, FileError, Readers};
use brine_os::minion_key;
use brine_protocol::{Fingerprint, KeyError, VerifyingKey};

use crate::Trust;

#[derive(Debug, thiserror::Error)]
pub enum PinError {
    #[error(
        "refused this master: its cluster's key is {offered}, and this branch hangs below {pinned}. \
         If the cluster above was really replaced, set `syndic_finger` to what `brine-key -f \
         master.pub` prints there"
    )]
    OtherUpperCluster {
        offered: Fingerprint,
        pinned: Fingerprint,
    },
    #[error(
        "refused this master: its cluster's key is {offered}, and the pinned one is {pinned}. If \
         the cluster was really replaced, delete {} to pin the new one",
        file.display()
    )]
    OtherCluster {
        offered: Fingerprint,
        pinned: Fingerprint,
        file: PathBuf,
    },
    #[error(
        "refused this master: its cluster's key is {offered}, and `master_finger` is {wanted}. \
         `brine-key -f master.pub` on a master prints the right value"
    )]
    Finger {
        offered: Fingerprint,
        wanted: Fingerprint,
    },
    #[error(
        "cannot use the pinned key in {}: {cause}. Delete the file to pin the cluster again",
        file.display()
    )]
    Damaged { file: PathBuf, cause: KeyError },
    #[error(
        "refused this master: its cluster's key is {offered}, and the join token is for {wanted}"
    )]
    Token {
        offered: Fingerprint,
        wanted: Fingerprint,
    },
    #[error(
        "no master is believed without the join token. Mend join_token_file, and start the minion again: {0}"
    )]
    NoToken(String),
    #[error(
        "refused this master: its key {0} is not among those that the cluster has named since its root key was rotated"
    )]
    Retired(Fingerprint),
    #[error(transparent)]
    File(#[from] FileError),
}

impl Trust {
    /// Stores the identities that a master has named in a session. A branch keeps them in its ledger instead.
    pub(crate) fn learn(&self, live: &[VerifyingKey]) -> Result<(), PinError> {
        let (Self::Pinned { file, .. }, Some(shown)) = (self, live.first()) else {
            return Ok(());
        };
        let Some(Ok(pinned)) =
            files::read(file)?.map(|pem| VerifyingKey::from_pem(&String::from_utf8_lossy(&pem)))
        else {
            return Ok(());
        };
        let known = minion_key::read_pins(file);
        if known.live != live {
            files::replace(
                &minion_key::pins_file(file),
                &brine_protocol::codec::encode(&known.learn(pinned, live)),
                Readers::Everyone,
            )?;
            tracing::info!("the cluster's identities are now {live:?}");
        }
        if pinned != *shown {
            files::replace(file, shown.to_pem().as_bytes(), Readers::Everyone)?;
        }
        Ok(())
    }

    /// Reads the file each time, so that re-pinning needs no restart.
    pub(crate) fn check(&self, key: VerifyingKey) -> Result<(), PinError> {
        let offered = key.fingerprint();
        let follow = |is_live: bool| is_live.then_some(()).ok_or(PinError::Retired(offered));
        let (file, finger, first) = match self {
            Self::Pinned {
                file,
                finger,
                first,
            } => (file, finger, first),
            Self::Given { pin, pins, finger } => {
                return match finger.or(pin.map(|pin| pin.fingerprint())) {
                    Some(anchor) if let Some(is_live) = pins.judge(anchor, key) => follow(is_live),
                    Some(pinned) if pinned != offered => {
                        Err(PinError::OtherUpperCluster { offered, pinned })
                    }
                    _ => Ok(()),
                };
            }
            Self::Anyone => return Ok(()),
        };
        let pinned =
            files::read(file)?.map(|pem| VerifyingKey::from_pem(&String::from_utf8_lossy(&pem)));
        if let Some(Ok(pinned)) = &pinned
            && let Some(is_live) =
                minion_key::read_pins(file).judge(finger.unwrap_or(pinned.fingerprint()), key)
        {
            return follow(is_live);
        }
        match (*finger, pinned) {
            (None, None) if let Err(cause) = first => Err(PinError::NoToken(cause.clone())),
            (None, None)
                if let Ok(Some(wanted)) = *first
                    && wanted != offered =>
            {
                Err(PinError::Token { offered, wanted })
            }
            (Some(wanted), _) if wanted != offered => Err(PinError::Finger { offered, wanted }),
            (_, Some(Ok(pinned))) if pinned == key => Ok(()),
            (None, Some(Ok(pinned))) => Err(PinError::OtherCluster {
                offered,
                pinned: pinned.fingerprint(),
                file: file.clone(),
            }),
            (None, Some(Err(cause))) => Err(PinError::Damaged {
                file: file.clone(),
                cause,
            }),
            (Some(_), _) | (None, None) => {
                drop(std::fs::remove_file(minion_key::pins_file(file)));
                tracing::info!("pinning the cluster {offered} in {}", file.display());
                Ok(files::replace(
                    file,
                    key.to_pem().as_bytes(),
                    Readers::Everyone,
                )?)
            }
        }
    }
}
