//! A minion's key pair on disk: `NAME.pem` and `NAME.pub`.

use std::path::{Path, PathBuf};

use brine_protocol::{KeyError, MinionKey};
use zeroize::Zeroizing;

use crate::files::{self, FileError, Readers};

/// The private key's file in a minion's `pki_dir`.
pub const PRIVATE_FILE: &str = "minion.pem";

/// The file in a minion's `pki_dir` that pins its cluster.
pub const PIN_FILE: &str = "minion_master.pub";

#[derive(Debug, thiserror::Error)]
pub enum KeyFileError {
    #[error(transparent)]
    File(#[from] FileError),
    #[error(
        "cannot use the key file {}: {cause}. Restore it, or delete it to make a new key, which \
         the masters must then accept",
        path.display()
    )]
    Damaged { path: PathBuf, cause: KeyError },
    #[error("cannot use the key file {}, which `key_file` names: {cause}", path.display())]
    Borrowed { path: PathBuf, cause: String },
    #[error("cannot make a key")]
    Generate(#[source] KeyError),
    #[error("{} exists already, and a key is never overwritten", .0.display())]
    Exists(PathBuf),
}

/// Reads the private key at `path`, if there is one.
pub fn load(path: &Path) -> Result<Option<MinionKey>, KeyFileError> {
    let Some(bytes) = files::read(path)?.map(Zeroizing::new) else {
        return Ok(None);
    };
    let text = str::from_utf8(&bytes).map_err(|_| KeyError::Malformed);
    let damaged = |cause| KeyFileError::Damaged {
        path: path.to_owned(),
        cause,
    };
    text.and_then(MinionKey::from_pem)
        .map(Some)
        .map_err(damaged)
}

/// Reads a key that belongs to another program, such as Salt. A missing one is never generated.
pub fn borrow(path: &Path) -> Result<MinionKey, KeyFileError> {
    let cause = match load(path) {
        Ok(Some(key)) => return Ok(key),
        Ok(None) => "there is no such file".to_owned(),
        Err(KeyFileError::Damaged { cause, .. }) => {
            format!("{cause}; expected a private RSA key in PEM")
        }
        Err(other) => return Err(other),
    };
    let path = path.to_owned();
    Err(KeyFileError::Borrowed { path, cause })
}

/// Makes a key pair: the private half at `path`, which ends in `.pem`, and the public one beside it.
pub fn generate(path: &Path, bits: usize) -> Result<MinionKey, KeyFileError> {
    let key = MinionKey::generate(bits).map_err(KeyFileError::Generate)?;
    let pem = key.to_pem().map_err(KeyFileError::Generate)?;
    if !files::create(path, pem.as_bytes(), Readers::Owner)? {
        return Err(KeyFileError::Exists(path.to_owned()));
    }
    let public = key.public().to_pem();
    files::replace(
        &path.with_extension("pub"),
        public.as_bytes(),
        Readers::Everyone,
    )?;
    Ok(key)
}

/// The minion's key, made on first use. A missing public half is written again.
pub fn load_or_generate(pki_dir: &Path, bits: usize) -> Result<MinionKey, KeyFileError> {
    let path = pki_dir.join(PRIVATE_FILE);
    let Some(key) = load(&path)? else {
        return generate(&path, bits);
    };
    let public_path = path.with_extension("pub");
    if !public_path.exists() {
        files::create(
            &public_path,
            key.public().to_pem().as_bytes(),
            Readers::Everyone,
        )?;
    }
    Ok(key)
}
