//! One tree of a revision's pillar, on a master. Its files never reach a disk in clear.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;
use std::os::fd::AsRawFd;
use std::path::PathBuf;
use std::sync::Arc;

use brine_content::{environment, normalize};
use brine_protocol::revision::{Environment, PillarFiles, PillarTree};
use nix::sys::memfd::{MFdFlags, memfd_create};
use parking_lot::Mutex;

use super::files::Entry;
use crate::reply::Answer;

pub(super) struct Held {
    tree: Arc<PillarTree>,
    part: usize,
    /// The copies in memory that were made for functions which need a path.
    copies: Mutex<BTreeMap<(String, String), File>>,
}

impl Held {
    pub(super) fn new(tree: Arc<PillarTree>, part: usize) -> Self {
        Self {
            tree,
            part,
            copies: Mutex::default(),
        }
    }

    fn all(&self) -> &[Environment<PillarFiles>] {
        self.tree
            .parts
            .get(self.part)
            .map_or(&[], |part| part.environments())
    }

    pub(super) fn environments(&self) -> Vec<String> {
        let listed = self.all().iter().filter(|one| one.is_listed);
        listed.map(|one| one.name.clone()).collect()
    }

    pub(super) fn bytes(&self, name: &str, path: &str) -> Option<&[u8]> {
        Some(environment(self.all(), name)?.get(&normalize(path)?)?)
    }

    pub(super) fn below(&self, name: &str, folder: &str) -> impl Iterator<Item = (&str, usize)> {
        let prefix = normalize(folder).map(|path| if path.is_empty() { path } else { path + "/" });
        let files = environment(self.all(), name).into_iter().flatten();
        files.filter_map(move |(path, bytes)| {
            Some((path.strip_prefix(prefix.as_ref()?)?, bytes.len()))
        })
    }

    pub(super) fn find(&self, environment: &str, path: &str) -> Answer<Option<PathBuf>> {
        let Some(bytes) = self.bytes(environment, path) else {
            return Ok(None);
        };
        let (key, mut copies) = (
            (environment.to_owned(), path.to_owned()),
            self.copies.lock(),
        );
        if !copies.contains_key(&key) {
            let mut copy = File::from(memfd_create("pillar", MFdFlags::MFD_CLOEXEC)?);
            copy.write_all(bytes)?;
            copies.insert(key.clone(), copy);
        }
        Ok(Some(
            format!(
                "/proc/{}/fd/{}",
                std::process::id(),
                copies[&key].as_raw_fd()
            )
            .into(),
        ))
    }

    /// Only files are listed, and none has a path, as a copy of each would take an open file.
    pub(super) fn list(&self, environment: &str, folder: &str) -> Answer<BTreeMap<String, Entry>> {
        let entry = |size: usize| Entry {
            path: PathBuf::new(),
            is_folder: false,
            size: size as u64,
            mode: 0o600,
            link: None,
            blob: None,
        };
        Ok(self
            .below(environment, folder)
            .map(|(name, size)| (name.to_owned(), entry(size)))
            .collect())
    }
}
