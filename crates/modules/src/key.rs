//! The minion's own key.

use std::path::Path;

use brine_os::files;
use brine_os::minion_key::{self, KeyFileError, PRIVATE_FILE};
use brine_protocol::{Fingerprint, MinionPublicKey};

use crate::function::{Module, functions};
use crate::job::Job;
use crate::reply::{Answer, Failure};

mod renewal;

pub(crate) const MODULE: Module = Module {
    name: "key",
    doc: "The minion's own key.",
    functions: &[FUNCTIONS],
    added: &[renewal::FUNCTIONS],
};

functions!(
    /// Returns the fingerprint of the minion's key, to compare with `brine-key -f ID` before
    /// accepting it. It reads `key_file` or else `minion.pem` in `pki_dir`, or the `.pub` file
    /// beside it if only that can be read.
    #[read_only]
    fn finger(job: Job) -> Answer<String> {
        let config = &job.context.config;
        let path = config
            .key_file
            .clone()
            .unwrap_or_else(|| config.daemon.pki_dir.join(PRIVATE_FILE));
        Ok(own_finger(&path)?.to_string())
    }
);

/// The private key comes first: it is what logs in, and the public file may be stale.
fn own_finger(private: &Path) -> Result<Fingerprint, Failure> {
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
