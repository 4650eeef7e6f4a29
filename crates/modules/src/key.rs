//! The minion's own key.

use std::path::Path;

use brine_host::files;
use brine_host::minion_key::{self, KeyFileError, PRIVATE_FILE};
use brine_protocol::{Fingerprint, MinionPublicKey};

use crate::function::{Failure, Function, blocking};

pub(crate) const FUNCTIONS: &[Function] = &[Function {
    name: "key.finger",
    doc: "key.finger\n\nReturns the fingerprint of the minion's key, as `brine-key -f` shows it.",
    bind: |host, _| {
        let path = host.pki_dir.join(PRIVATE_FILE);
        Ok(blocking(move || Ok(finger(&path)?.to_string().into())))
    },
}];

/// The private key comes first: it is what logs in, and the public file may be stale.
fn finger(private: &Path) -> Result<Fingerprint, Failure> {
    let public = || public_finger(&private.with_extension("pub"));
    match minion_key::load(private) {
        Ok(Some(key)) => Ok(key.public().fingerprint()),
        Ok(None) => public()?.ok_or_else(|| {
            let path = private.display();
            format!("there is no key at {path}; brine-minion makes one when it first starts").into()
        }),
        Err(unreadable @ KeyFileError::File(_)) => public().ok().flatten().ok_or(unreadable.into()),
        Err(damaged) => Err(damaged.into()),
    }
}

fn public_finger(path: &Path) -> Result<Option<Fingerprint>, Failure> {
    let Some(pem) = files::read(path)? else {
        return Ok(None);
    };
    let key = MinionPublicKey::from_pem(&String::from_utf8_lossy(&pem))
        .map_err(|cause| format!("cannot use the key file {}: {cause}", path.display()))?;
    Ok(Some(key.fingerprint()))
}
