//! The folders in which a Salt master keeps its minions' keys: one for each state, with a file
//! for each id.

use std::fs::{self, DirEntry, File};
use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use brine_os::files::{self, About};
use brine_protocol::keys::{ImportedKey, KeyState};
use brine_protocol::text::{self, BYTE_ORDER_MARK};
use brine_protocol::{MinionId, MinionPublicKey};

/// In the order in which Salt looks, so of two files for one id the earlier counts.
const FOLDERS: [(KeyState, &str); 4] = [
    (KeyState::Rejected, "minions_rejected"),
    (KeyState::Pending, "minions_pre"),
    (KeyState::Accepted, "minions"),
    (KeyState::Denied, "minions_denied"),
];

/// The file of the largest key takes a tenth of this.
const MAX_FILE_BYTES: u64 = 16 << 10;

/// One file with a minion's name.
#[derive(Clone, Debug)]
pub(crate) struct KeyFile {
    pub(crate) id: MinionId,
    pub(crate) state: KeyState,
    /// `None` if it is unreadable. Its name alone still rejects a minion.
    pub(crate) key: Option<MinionPublicKey>,
}

#[derive(Default)]
pub(crate) struct Pki {
    pub(crate) path: PathBuf,
    pub(crate) files: Vec<KeyFile>,
    /// The files that could not be read, each with the cause.
    pub(crate) unreadable: Vec<(PathBuf, String)>,
}

/// A folder that cannot be listed is an error, as it may hold rejections.
pub(crate) fn read(path: &Path) -> anyhow::Result<Pki> {
    fs::read_dir(path).about("list", path)?;
    ensure!(
        path.join("minions").exists(),
        "{} has no folder `minions`; name a Salt master's pki_dir, such as /etc/salt/pki/master",
        path.display()
    );
    let mut pki = Pki {
        path: path.to_owned(),
        ..Pki::default()
    };
    for (state, name) in FOLDERS {
        let folder = path.join(name);
        let entries = match fs::read_dir(&folder) {
            Err(error) if error.kind() == ErrorKind::NotFound && !folder.is_symlink() => continue,
            entries => entries.and_then(Iterator::collect::<Result<Vec<_>, _>>),
        };
        for entry in entries.about("list", &folder)? {
            if let Err(cause) = pki.add(state, &entry) {
                pki.unreadable.push((entry.path(), format!("{cause:#}")));
            }
        }
    }
    pki.unreadable.sort();
    Ok(pki)
}

impl Pki {
    fn add(&mut self, state: KeyState, entry: &DirEntry) -> anyhow::Result<()> {
        let name = entry.file_name();
        let name = name.to_str().context("its name is not UTF-8")?;
        // Salt lists no hidden file, and keeps caches under such names.
        if name.starts_with('.') {
            return Ok(());
        }
        let id = name.parse()?;
        let key = read_key(entry);
        self.files.push(KeyFile {
            id,
            state,
            key: key.as_ref().ok().cloned(),
        });
        key.map(drop)
    }
}

fn read_key(entry: &DirEntry) -> anyhow::Result<MinionPublicKey> {
    // Salt follows no link either, and opening a pipe would block.
    ensure!(entry.file_type()?.is_file(), "it is not a regular file");
    let mut bytes = Vec::new();
    File::open(entry.path())?
        .take(MAX_FILE_BYTES)
        .read_to_end(&mut bytes)?;
    ensure!(!bytes.is_empty(), "it is empty");
    let text = text::decode(&bytes).text;
    Ok(MinionPublicKey::from_pem(
        text.trim_start_matches(BYTE_ORDER_MARK),
    )?)
}

/// Writes the four folders, which must be missing or empty: a file that was left in one would
/// keep a deleted minion accepted.
pub(crate) fn write(path: &Path, keys: &[ImportedKey]) -> anyhow::Result<()> {
    files::private_folder(path)?;
    for (_, name) in FOLDERS {
        let folder = path.join(name);
        ensure!(
            !folder.exists()
                || fs::read_dir(&folder)
                    .about("list", &folder)?
                    .next()
                    .is_none(),
            "{} is not empty, and keys are never mixed with older ones; name a new folder",
            folder.display()
        );
    }
    for (state, name) in FOLDERS {
        let folder = path.join(name);
        files::private_folder(&folder)?;
        for key in keys.iter().filter(|key| key.state == state) {
            let file = folder.join(key.id.as_str());
            // Salt stores a key as its minion sends it, without the last line feed.
            fs::write(&file, key.key.to_pem().trim_end()).about("write", &file)?;
        }
    }
    Ok(())
}
