//! A minion's key pair on disk: `NAME.pem` and `NAME.pub`.

use std::path::{Path, PathBuf};

use brine_protocol::codec;
use brine_protocol::enrol::Succession;
use brine_protocol::root::Pins;
use brine_protocol::{KeyError, MinionKey};
use zeroize::Zeroizing;

use crate::files::{self, FileError, Readers};

/// The private key's file in a minion's `pki_dir`.
pub const PRIVATE_FILE: &str = "minion.pem";

/// The file in a minion's `pki_dir` that pins its cluster.
pub const PIN_FILE: &str = "minion_master.pub";

/// The file in a minion's `pki_dir` in which its last key vouches for this one.
const SUCCESSION_FILE: &str = "minion.succession";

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

/// Beside the pin: the identities that the pinned cluster has named since.
pub fn pins_file(pin_file: &Path) -> PathBuf {
    pin_file.with_extension("pins")
}

/// Empty if there are none, or they cannot be read. Only the pin itself then counts.
pub fn read_pins(pin_file: &Path) -> Pins {
    let bytes = files::read(&pins_file(pin_file)).ok().flatten();
    bytes
        .and_then(|bytes| codec::decode(&bytes).ok())
        .unwrap_or_default()
}

/// Replaces the minion's key. Its masters record that when it next logs in, so a crash at any point leaves a key that works.
pub fn renew(pki_dir: &Path, bits: usize) -> Result<MinionKey, KeyFileError> {
    let (old, path) = (load_or_generate(pki_dir, bits)?, pki_dir.join(PRIVATE_FILE));
    let key = MinionKey::generate(bits).map_err(KeyFileError::Generate)?;
    let succession = Succession::new(&old, key.public()).map_err(KeyFileError::Generate)?;
    files::replace(
        &pki_dir.join(SUCCESSION_FILE),
        &codec::encode(&succession),
        Readers::Owner,
    )?;
    files::replace(
        &path,
        key.to_pem().map_err(KeyFileError::Generate)?.as_bytes(),
        Readers::Owner,
    )?;
    files::replace(
        &path.with_extension("pub"),
        key.public().to_pem().as_bytes(),
        Readers::Everyone,
    )?;
    Ok(key)
}

/// The key that is on disk now, if it has ever been renewed.
pub fn renewed(pki_dir: &Path) -> Option<(MinionKey, Succession)> {
    let succession = codec::decode(&files::read(&pki_dir.join(SUCCESSION_FILE)).ok()??).ok()?;
    Some((load(&pki_dir.join(PRIVATE_FILE)).ok()??, succession))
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
