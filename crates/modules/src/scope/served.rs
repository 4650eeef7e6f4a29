//! The masters' revisions, as one job reads them. Files are fetched by digest, and cached.

use std::collections::{BTreeMap, HashSet};
use std::fs::File as OpenFile;
use std::path::PathBuf;
use std::sync::Arc;

use brine_config::MinionConfig;
use brine_content::{Store, Tree, normalize};
use brine_os::files::About;
use brine_protocol::revision::{Digest, File, Layers, RevisionId, TreeOptions};
use indexmap::IndexSet;
use parking_lot::Mutex;

use super::Kept;
use super::files::Entry;
use super::line::Line;
use crate::reply::Answer;

/// A file that is missing brings this many bytes of other small ones along, to save round trips.
const READ_AHEAD_BYTES: u64 = 512 << 10;
const SMALL_BYTES: u64 = 64 << 10;

pub(crate) struct Served {
    /// Never empty. Of two that have a file, the first wins.
    layers: Vec<Tree>,
    store: Store,
    pub(super) line: Arc<Line>,
    /// Held during a fetch, so that parallel states do not fetch one file twice.
    fetching: Mutex<()>,
    /// Holds a shared lock, which keeps other jobs from clearing the cache.
    _reading: OpenFile,
}

impl Served {
    pub(super) fn open(
        config: &MinionConfig,
        line: Arc<Line>,
        layers: &[RevisionId],
    ) -> Answer<Self> {
        let store = Store::open(config.daemon.cachedir.join("files"))?;
        let folder = store.folder();
        let lock = OpenFile::open(folder).about("open", folder)?;
        lock.lock_shared().about("lock", folder)?;
        let loaded = layers.iter().map(|revision| line.tree(*revision, &store));
        let (layers, are_new): (Vec<_>, Vec<bool>) = loaded.collect::<Answer<_>>()?;
        if are_new.contains(&true) {
            // A failed attempt at the sole lock gives up the shared one, so another job may have
            // cleared the cache meanwhile. This job has read its listings by now, and no file yet.
            if lock.try_lock().is_ok() {
                let kept = Kept::read(config)
                    .map(|kept| kept.layers)
                    .unwrap_or_default();
                let mut staying = store.reachable(kept.into_iter().collect())?;
                staying.extend(layers.iter().flat_map(Tree::public_blobs));
                store.retain(&staying)?;
            }
            lock.lock_shared().about("lock", folder)?;
        }
        Ok(Self {
            layers,
            store,
            line,
            fetching: Mutex::default(),
            _reading: lock,
        })
    }

    pub(crate) fn revisions(&self) -> Layers {
        self.layers.iter().map(|tree| tree.revision).collect()
    }

    pub(super) fn options(&self) -> &TreeOptions {
        &self.layers[0].manifest.options
    }

    pub(super) fn environments(&self) -> Vec<String> {
        let all = self.layers.iter().flat_map(|tree| &tree.environments);
        let names = all.filter(|one| one.is_listed).map(|one| one.name.clone());
        IndexSet::<_>::from_iter(names).into_iter().collect()
    }

    pub(super) fn file(&self, environment: &str, path: &str) -> Option<(&Tree, File)> {
        let mut layers = self.layers.iter();
        layers.find_map(|tree| Some((tree, tree.get(environment, path)?.file?)))
    }

    pub(super) fn has_folder(&self, environment: &str, path: &str) -> bool {
        self.layers.iter().any(|tree| {
            let entry = tree.get(environment, path);
            entry.is_some_and(|entry| entry.file.is_none())
                || tree.below(environment, path).next().is_some()
        })
    }

    /// The file in the cache.
    pub(super) fn blob(&self, environment: &str, path: &str) -> Answer<Option<PathBuf>> {
        let Some((tree, file)) = self.file(environment, path) else {
            return Ok(None);
        };
        if !self.store.has(file.digest) {
            let blobs = [file.digest]
                .into_iter()
                .chain(self.likely_next(tree, environment, path));
            self.fetch(blobs.map(|blob| (tree.revision, blob)))?;
        }
        Ok(Some(self.store.path(file.digest)))
    }

    /// The same under a path that ends in the file's name.
    pub(super) fn find(&self, environment: &str, path: &str) -> Answer<Option<PathBuf>> {
        let (Some(_), Some((_, file))) =
            (self.blob(environment, path)?, self.file(environment, path))
        else {
            return Ok(None);
        };
        let path = normalize(path).unwrap_or_default();
        Ok(Some(self.store.named(
            file.digest,
            path.rsplit('/').next().unwrap_or_default(),
        )?))
    }

    /// Small files that are not here: those beside `path` first, then SLS files, then any.
    fn likely_next(&self, tree: &Tree, environment: &str, path: &str) -> Vec<Digest> {
        let top = path
            .trim_start_matches('/')
            .split_inclusive('/')
            .next()
            .unwrap_or_default();
        let entries = tree.entries(environment).iter();
        let mut small = Vec::from_iter(entries.filter_map(|entry| {
            Some((
                &entry.path,
                entry.file.filter(|file| file.size <= SMALL_BYTES)?,
            ))
        }));
        small.sort_by_key(|(other, _)| (!other.starts_with(top), !other.ends_with(".sls")));
        let missing = small
            .iter()
            .filter(|(_, file)| !self.store.has(file.digest));
        let within = missing.scan(READ_AHEAD_BYTES, |left, (_, file)| {
            *left = left.checked_sub(file.size + 100)?;
            Some(file.digest)
        });
        within.collect()
    }

    pub(super) fn fetch(&self, blobs: impl Iterator<Item = (RevisionId, Digest)>) -> Answer<()> {
        let _alone = self.fetching.lock();
        let (mut seen, mut missing) = (HashSet::new(), BTreeMap::<_, Vec<_>>::new());
        for (revision, blob) in
            blobs.filter(|(_, blob)| seen.insert(*blob) && !self.store.has(*blob))
        {
            missing.entry(revision).or_default().push(blob);
        }
        for (revision, blobs) in missing {
            self.line.fetch(revision, &blobs, &self.store)?;
        }
        Ok(())
    }

    pub(super) fn list(&self, environment: &str, folder: &str) -> BTreeMap<String, Entry> {
        let mut entries = BTreeMap::new();
        for tree in &self.layers {
            for (name, entry) in tree.below(environment, folder) {
                entries.entry(name.to_owned()).or_insert_with(|| Entry {
                    path: entry
                        .file
                        .map(|file| self.store.path(file.digest))
                        .unwrap_or_default(),
                    is_folder: entry.file.is_none(),
                    size: entry.file.map_or(0, |file| file.size),
                    mode: entry.file.map_or(0o755, |file| file.mode),
                    link: entry.link.as_ref().map(PathBuf::from),
                    blob: entry.file.map(|file| (tree.revision, file.digest)),
                });
            }
        }
        entries
    }
}
