//! Decides whether a master belongs to this minion's cluster.

use std::path::PathBuf;

use brine_os::files::{self, FileError, Readers};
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
    #[error(transparent)]
    File(#[from] FileError),
}

impl Trust {
    /// Reads the file each time, so that re-pinning needs no restart.
    pub(crate) fn check(&self, key: VerifyingKey) -> Result<(), PinError> {
        let offered = key.fingerprint();
        let (file, finger) = match self {
            Self::Pinned { file, finger } => (file, finger),
            Self::Given { pin, finger } => {
                return match finger.or(pin.map(|pin| pin.fingerprint())) {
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
        match (*finger, pinned) {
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
