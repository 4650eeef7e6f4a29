//! Finds config files, and reads them as text however an editor saved them.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{self, Path, PathBuf};

use zeroize::Zeroizing;

use crate::{ConfigError, DEFAULT_DIR};

const MAX_FILE_BYTES: usize = 1 << 20;
const MAX_DROP_INS: usize = 256;

/// The config folder, made absolute. Only the default one may be missing: any other is a typo.
pub(crate) fn config_dir(dir: &Path) -> Result<PathBuf, ConfigError> {
    let checked = match fs::metadata(dir) {
        Ok(found) if found.is_dir() => path::absolute(dir),
        Ok(_) => Err(io::Error::other(
            "it is not a folder; name the folder that holds the config",
        )),
        Err(error) if error.kind() == ErrorKind::NotFound && dir == Path::new(DEFAULT_DIR) => {
            Ok(dir.to_owned())
        }
        Err(error) => Err(error),
    };
    checked.map_err(|error| ConfigError::read(dir, error))
}

/// The `*.conf` files of a `.d` folder, sorted. Hidden ones are skipped, as editors leave such files.
pub(crate) fn drop_ins(folder: &Path) -> Result<Vec<PathBuf>, ConfigError> {
    let unreadable = |error| ConfigError::read(folder, error);
    let entries = match fs::read_dir(folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries.map_err(unreadable)?,
    };
    let mut paths = Vec::new();
    for entry in entries {
        let name = entry.map_err(unreadable)?.file_name();
        if name.as_bytes().ends_with(b".conf") && !name.as_bytes().starts_with(b".") {
            paths.push(folder.join(name));
        }
    }
    if paths.len() > MAX_DROP_INS {
        let cause = format!("it has more than {MAX_DROP_INS} .conf files");
        return Err(unreadable(io::Error::other(cause)));
    }
    paths.sort();
    Ok(paths)
}

/// The file's text, with line feeds for line ends. A missing file is empty.
///
/// Bytes that don't decode become U+FFFD, so that they do no harm in a comment.
pub(crate) fn text(path: &Path) -> Result<Zeroizing<String>, ConfigError> {
    let bytes = bytes(path).map_err(|error| ConfigError::read(path, error))?;
    let mut decoded = brine_protocol::text::decode(&bytes);
    // `echo >> FILE` leaves half a character at the end of a UTF-16 file, which does no harm.
    if !decoded.is_utf8 && bytes.len() % 2 == 1 {
        decoded.text.pop();
    }
    let text = Zeroizing::new(decoded.text.replace("\r\n", "\n"));
    Ok(Zeroizing::new(text.replace('\r', "\n")))
}

fn bytes(path: &Path) -> io::Result<Zeroizing<Vec<u8>>> {
    let mut bytes = Zeroizing::new(Vec::new());
    match fs::metadata(path) {
        Ok(found) if found.is_file() => {}
        // Opening a pipe would block.
        Ok(_) => return Err(io::Error::other("it is not a regular file")),
        // A link to nowhere was meant to hold options, so it is not the same as no file.
        Err(error) if error.kind() == ErrorKind::NotFound && !path.is_symlink() => {
            return Ok(bytes);
        }
        Err(error) => return Err(error),
    }
    File::open(path)?
        .take(MAX_FILE_BYTES as u64 + 1)
        .read_to_end(&mut bytes)?;
    if bytes.len() > MAX_FILE_BYTES {
        let cause = format!("a config file has at most {} MiB", MAX_FILE_BYTES >> 20);
        return Err(io::Error::other(cause));
    }
    Ok(bytes)
}
