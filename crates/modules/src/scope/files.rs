//! The files of states or of pillar, seen as one tree for each environment.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use brine_protocol::revision::{Digest, RevisionId, TreeOptions};

use super::folders::Folders;
use super::held::Held;
use super::served::Served;
use crate::file::read_whole;
use crate::reply::Answer;

pub(crate) struct Files {
    pub(super) place: Place,
    pub(crate) options: TreeOptions,
}

pub(super) enum Place {
    /// On this host.
    Folders(Folders),
    /// At the masters.
    Served(Arc<Served>),
    /// The pillar of a revision, in a master's memory.
    Held(Held),
}

pub(crate) struct Entry {
    /// Where its content is, once [`Files::fetch`] has returned.
    pub(crate) path: PathBuf,
    pub(crate) is_folder: bool,
    pub(crate) size: u64,
    pub(crate) mode: u32,
    /// Where it leads, if it is a symbolic link.
    pub(crate) link: Option<PathBuf>,
    pub(super) blob: Option<(RevisionId, Digest)>,
}

impl Files {
    pub(crate) fn on_host(roots: &brine_config::Roots, options: &TreeOptions) -> Self {
        Self {
            place: Place::Folders(Folders(roots.clone())),
            options: options.clone(),
        }
    }

    pub(crate) fn served(&self) -> Option<&Served> {
        match &self.place {
            Place::Served(served) => Some(served),
            Place::Folders(_) | Place::Held(_) => None,
        }
    }

    pub(crate) fn environments(&self) -> Vec<String> {
        match &self.place {
            Place::Folders(folders) => folders.environments(),
            Place::Served(served) => served.environments(),
            Place::Held(held) => held.environments(),
        }
    }

    /// The mode of a file, if there is one. Nothing is fetched for that.
    pub(crate) fn mode(&self, environment: &str, path: &str) -> Option<u32> {
        match &self.place {
            Place::Folders(folders) => {
                Some(folders.find(environment, path)?.metadata().ok()?.mode() & 0o7777)
            }
            Place::Served(served) => Some(served.file(environment, path)?.1.mode),
            Place::Held(held) => held.bytes(environment, path).map(|_| 0o600),
        }
    }

    pub(crate) fn has_file(&self, environment: &str, path: &str) -> bool {
        self.mode(environment, path).is_some()
    }

    pub(crate) fn has_folder(&self, environment: &str, path: &str) -> bool {
        match &self.place {
            Place::Folders(folders) => folders.has_folder(environment, path),
            Place::Served(served) => served.has_folder(environment, path),
            Place::Held(held) => held.below(environment, path).next().is_some(),
        }
    }

    /// A file on this host with that content, which is only to be read.
    pub(crate) fn find(&self, environment: &str, path: &str) -> Answer<Option<PathBuf>> {
        match &self.place {
            Place::Folders(folders) => Ok(folders.find(environment, path)),
            Place::Served(served) => served.find(environment, path),
            Place::Held(held) => held.find(environment, path),
        }
    }

    /// What messages and templates call a file.
    pub(crate) fn shown(&self, environment: &str, path: &str) -> String {
        match &self.place {
            Place::Folders(folders) => folders
                .find(environment, path)
                .unwrap_or_default()
                .to_string_lossy()
                .into_owned(),
            Place::Served(_) | Place::Held(_) => path.to_owned(),
        }
    }

    pub(crate) fn text(&self, environment: &str, path: &str) -> Answer<Option<String>> {
        let bytes = match &self.place {
            Place::Folders(folders) => folders
                .find(environment, path)
                .map(|path| read_whole(&path)),
            Place::Served(served) => served
                .blob(environment, path)?
                .map(|path| read_whole(&path)),
            Place::Held(held) => held
                .bytes(environment, path)
                .map(|bytes| Ok(bytes.to_vec())),
        };
        bytes
            .map(|bytes| decode(&bytes?, || self.shown(environment, path)))
            .transpose()
    }

    /// All that is below a folder, by its path from there.
    pub(crate) fn list(&self, environment: &str, folder: &str) -> Answer<BTreeMap<String, Entry>> {
        match &self.place {
            Place::Folders(folders) => folders.list(environment, folder),
            Place::Served(served) => Ok(served.list(environment, folder)),
            Place::Held(held) => held.list(environment, folder),
        }
    }

    /// Brings the content of these to this host, all at once.
    pub(crate) fn fetch<'a>(&self, entries: impl IntoIterator<Item = &'a Entry>) -> Answer<()> {
        let blobs = entries.into_iter().filter_map(|entry| entry.blob);
        self.served().map_or(Ok(()), |served| served.fetch(blobs))
    }

    pub(crate) fn file_names(&self, environment: &str) -> Answer<Vec<String>> {
        if let Place::Held(held) = &self.place {
            return Ok(held
                .below(environment, "")
                .map(|(name, _)| name.to_owned())
                .collect());
        }
        let entries = self.list(environment, "")?.into_iter();
        Ok(entries
            .filter(|(_, entry)| !entry.is_folder)
            .map(|(name, _)| name)
            .collect())
    }
}

pub(crate) fn text_of(path: &Path) -> Answer<String> {
    decode(&read_whole(path)?, || path.display().to_string())
}

fn decode(bytes: &[u8], name: impl FnOnce() -> String) -> Answer<String> {
    let decoded = brine_protocol::text::decode(bytes);
    let mut lines = decoded.text.lines();
    let broken = lines.position(|line| line.contains(char::REPLACEMENT_CHARACTER));
    match broken.filter(|_| decoded.has_errors) {
        Some(index) => Err(format!(
            "{}, line {}: this is not UTF-8; save the file as UTF-8",
            name(),
            index + 1
        )
        .into()),
        None => Ok(decoded.text.to_string()),
    }
}
