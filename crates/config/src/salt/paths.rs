//! Keeps Brine out of the folders of a Salt that is installed beside it.

use std::fs;
use std::path::Path;

/// The PEM of an RSA key, as Salt pins, is longer than this. That of a cluster's key is shorter.
const RSA_PEM_BYTES: usize = 256;

/// Whether `path` is in one of Salt's usual folders, such as `/etc/salt` or `/var/cache/salt`.
///
/// Only the name counts, so that the answer stays the same when Salt is removed.
pub(crate) fn is_salts(path: &Path) -> bool {
    let parents = ["etc", "cache", "run", "log"];
    path.iter()
        .zip(path.iter().skip(1))
        .any(|(parent, name)| name == "salt" && parents.iter().any(|known| parent == *known))
}

/// Whether the folder has keys of Salt's under names that Brine writes.
pub(crate) fn holds_salts_keys(pki_dir: &Path) -> bool {
    let pin = pki_dir.join("minion_master.pub");
    let is_rsa = |pem: Vec<u8>| pem.starts_with(b"-----BEGIN") && pem.len() > RSA_PEM_BYTES;
    pki_dir.join("master.pem").exists() || (pin.is_file() && fs::read(pin).is_ok_and(is_rsa))
}
