//! A revision's files, as its pages list them.

use std::collections::HashSet;

use brine_protocol::codec;
use brine_protocol::revision::{
    ANY_ENVIRONMENT, Digest, Entry, Environment, Manifest, Page, RevisionId,
};
use serde::de::DeserializeOwned;

use crate::{Error, Store};

pub struct Tree {
    pub revision: RevisionId,
    pub manifest: Manifest,
    /// Each in the order of its paths.
    pub environments: Vec<Environment<Vec<Entry>>>,
}

/// The most that a manifest or a page takes.
const MAX_LISTING_BYTES: u64 = 16 << 20;

impl Tree {
    /// Reads it, or else names the blobs that it needs next and that the store lacks.
    pub fn load(store: &Store, revision: RevisionId) -> Result<Result<Self, Vec<Digest>>, Error> {
        let Some(manifest) = listing::<Manifest>(store, revision)? else {
            return Ok(Err(vec![revision]));
        };
        let (mut environments, mut missing) = (Vec::new(), Vec::new());
        for environment in &manifest.environments {
            let mut entries = Vec::new();
            for &page in &environment.content {
                match listing(store, page)? {
                    Some(Page(more)) => entries.extend(more),
                    None => missing.push(page),
                }
            }
            let is_clean =
                |entry: &Entry| normalize(&entry.path).is_some_and(|path| path == entry.path);
            if !entries.iter().all(is_clean) || !entries.is_sorted_by(|a, b| a.path < b.path) {
                return Err(Error::Damaged(revision));
            }
            environments.push(environment.with(entries));
        }
        Ok(match missing.is_empty() {
            true => Ok(Self {
                revision,
                manifest,
                environments,
            }),
            false => Err(missing),
        })
    }

    /// Every blob that a minion may have. Some may come twice.
    pub fn public_blobs(&self) -> impl Iterator<Item = Digest> {
        let pages = self
            .manifest
            .environments
            .iter()
            .flat_map(|one| &one.content);
        let entries = self.environments.iter().flat_map(|one| &one.content);
        let files = entries.filter_map(|entry| Some(entry.file?.digest));
        [self.revision]
            .into_iter()
            .chain(pages.copied())
            .chain(files)
    }

    /// Those, and the sealed pillar.
    pub fn blobs(&self) -> impl Iterator<Item = Digest> {
        self.public_blobs().chain([self.manifest.pillar])
    }

    pub fn entries(&self, name: &str) -> &[Entry] {
        environment(&self.environments, name).map_or(&[], Vec::as_slice)
    }

    pub fn get(&self, environment: &str, path: &str) -> Option<&Entry> {
        let (entries, path) = (self.entries(environment), normalize(path)?);
        let place = entries.binary_search_by(|entry| entry.path.cmp(&path));
        Some(&entries[place.ok()?])
    }

    /// All that is below a folder, each with its path from there.
    pub fn below(&self, environment: &str, folder: &str) -> impl Iterator<Item = (&str, &Entry)> {
        let prefix = normalize(folder).map(|path| if path.is_empty() { path } else { path + "/" });
        let entries = prefix
            .as_ref()
            .map_or(&[][..], |_| self.entries(environment));
        let prefix = prefix.unwrap_or_default();
        let rest = &entries[entries.partition_point(|entry| entry.path < prefix)..];
        rest.iter()
            .map_while(move |entry| Some((entry.path.strip_prefix(&prefix)?, entry)))
    }
}

impl Store {
    /// Every blob that these revisions name, as far as their listings are here.
    pub fn reachable(&self, revisions: HashSet<RevisionId>) -> Result<HashSet<Digest>, Error> {
        let (mut blobs, mut pages) = (revisions.clone(), HashSet::new());
        for revision in revisions {
            if let Some(manifest) = listing::<Manifest>(self, revision)? {
                blobs.insert(manifest.pillar);
                pages.extend(
                    manifest
                        .environments
                        .into_iter()
                        .flat_map(|one| one.content),
                );
            }
        }
        for page in pages {
            let entries = listing(self, page)?.map_or(Vec::new(), |Page(entries)| entries);
            blobs.extend(
                entries
                    .iter()
                    .filter_map(|entry| Some(entry.file?.digest))
                    .chain([page]),
            );
        }
        Ok(blobs)
    }
}

fn listing<T: DeserializeOwned>(store: &Store, blob: Digest) -> Result<Option<T>, Error> {
    // A peer can name any file as a revision.
    if store
        .path(blob)
        .metadata()
        .is_ok_and(|found| found.len() > MAX_LISTING_BYTES)
    {
        return Err(Error::Damaged(blob));
    }
    let decoded = store.read(blob)?.map(|bytes| codec::decode(&bytes));
    decoded
        .transpose()
        .map_err(|error| Error::Listing(blob, error))
}

/// The content of the environment of that name, or else of the one that stands for any.
pub fn environment<'a, T>(all: &'a [Environment<T>], name: &str) -> Option<&'a T> {
    let named = |name| all.iter().find(|one| one.name == name);
    Some(&named(name).or_else(|| named(ANY_ENVIRONMENT))?.content)
}

/// The path without `.`, `..` and spare slashes. `None` if it leaves the tree.
pub fn normalize(path: &str) -> Option<String> {
    let mut parts = Vec::new();
    for part in path.split('/') {
        match part {
            "" | "." => {}
            ".." => _ = parts.pop()?,
            name => parts.push(name),
        }
    }
    Some(parts.join("/"))
}
