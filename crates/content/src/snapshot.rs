//! Makes a revision of what a [`Survey`] has listed.

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::PathBuf;
use std::time::SystemTime;

use brine_os::files::About;
use brine_protocol::revision::{
    Digest, Entry, Environment, File, Manifest, PARCEL, Page, PillarFiles, PillarOptions,
    PillarTree, RevisionId, TreeOptions,
};
use brine_protocol::{Fingerprint, RequestId, Secret, codec};

use crate::store::digest_of;
use crate::walk::Listing;
use crate::{Error, Index, Store, Survey};

/// The most that all files of pillar may take together.
const MAX_PILLAR_BYTES: u64 = 64 << 20;

/// A page ends after about this many entries.
const PAGE_ENTRIES: u8 = 128;

/// What goes into a revision besides files.
pub struct Terms<'a> {
    pub cluster: Fingerprint,
    pub tree: &'a TreeOptions,
    pub pillar: &'a PillarOptions,
    /// The key to seal pillar under, and then those that came before it.
    pub pillar_keys: &'a [Secret],
    /// If one of these has the same content under an earlier key, the first such is the snapshot. So a new key is not taken for an edit.
    pub known: &'a [RevisionId],
}

/// A revision that is not stored yet.
pub struct Snapshot {
    pub revision: RevisionId,
    /// What to pass for the next one.
    pub index: Index,
    /// The manifest, the pages and the sealed pillar.
    made: Vec<Vec<u8>>,
    files: HashMap<Digest, PathBuf>,
}

impl Snapshot {
    /// Reads pillar, and the files that `known` lacks.
    pub fn take(survey: &Survey, known: &Index, terms: &Terms<'_>) -> Result<Self, Error> {
        let mut snapshot = Self::empty();
        let mut environments = Vec::new();
        for environment in &survey.files {
            let entries = snapshot.entries(&environment.content, known)?;
            environments.push(environment.with(snapshot.add_pages(&entries)));
        }
        let pillar = read_pillar(survey, terms.pillar)?;
        let version = |key| {
            let sealed = pillar.seal(key);
            let manifest = Manifest {
                environments: environments.clone(),
                cluster: terms.cluster,
                parcel: None,
                options: terms.tree.clone(),
                pillar: Digest::of(&sealed),
            };
            (codec::encode_leveled(&manifest), sealed)
        };
        let rank = |(manifest, _): &(Vec<u8>, _)| {
            let id = Digest::of(manifest);
            terms
                .known
                .iter()
                .position(|known| *known == id)
                .unwrap_or(usize::MAX)
        };
        let (manifest, sealed) = terms
            .pillar_keys
            .iter()
            .map(version)
            .min_by_key(rank)
            .expect("the terms have a key");
        snapshot.add(sealed);
        snapshot.revision = snapshot.add(manifest);
        Ok(snapshot)
    }

    /// One file in parts, which are in the store.
    pub fn of_parcel(cluster: Fingerprint, parts: &[Digest], store: &Store) -> Result<Self, Error> {
        let mut entries = Vec::new();
        for (place, &digest) in parts.iter().enumerate() {
            let path = store.path(digest);
            let size = path.metadata().about("inspect", &path)?.len();
            entries.push(Entry {
                path: format!("{place:010}"),
                file: Some(File {
                    digest,
                    size,
                    mode: 0,
                }),
                link: None,
            });
        }
        let mut snapshot = Self::empty();
        let content = snapshot.add_pages(&entries);
        let manifest = Manifest {
            cluster,
            environments: vec![Environment {
                name: PARCEL.into(),
                is_listed: false,
                content,
            }],
            options: TreeOptions::default(),
            pillar: snapshot.add(Vec::new()),
            parcel: Some(RequestId::random()),
        };
        snapshot.revision = snapshot.add(codec::encode_leveled(&manifest));
        Ok(snapshot)
    }

    fn empty() -> Self {
        Self {
            revision: Digest([0; 32]),
            index: Index::default(),
            made: Vec::new(),
            files: HashMap::new(),
        }
    }

    /// Where a page ends depends on that path alone, so a new file moves no other page's end.
    fn add_pages(&mut self, entries: &[Entry]) -> Vec<Digest> {
        let ends_page =
            |entry: &Entry| Digest::of(entry.path.as_bytes()).0[0].is_multiple_of(PAGE_ENTRIES);
        let pages = entries.split_inclusive(ends_page);
        pages
            .map(|page| self.add(codec::encode_leveled(&Page(page.to_vec()))))
            .collect()
    }

    fn add(&mut self, blob: Vec<u8>) -> Digest {
        let digest = Digest::of(&blob);
        self.made.push(blob);
        digest
    }

    fn entries(&mut self, listing: &Listing, known: &Index) -> Result<Vec<Entry>, Error> {
        let mut entries = Vec::with_capacity(listing.len());
        for (path, found) in listing {
            let (metadata, mut file) = (&found.metadata, None);
            if metadata.is_file() {
                let read_at = SystemTime::now();
                let digest = known
                    .get(metadata)
                    .map_or_else(|| digest_of(&found.path), Ok)?;
                self.index.note(metadata, digest, read_at);
                self.files.insert(digest, found.path.clone());
                file = Some(File {
                    digest,
                    size: metadata.len(),
                    mode: metadata.mode() & 0o7777,
                });
            }
            let link = found
                .link
                .as_ref()
                .map(|target| target.to_string_lossy().into_owned());
            entries.push(Entry {
                path: path.clone(),
                file,
                link,
            });
        }
        Ok(entries)
    }

    /// Fills a new store for a short while, with links in place of copies.
    pub fn link(&self, store: &Store) -> Result<(), Error> {
        for (digest, path) in &self.files {
            symlink(path, store.path(*digest)).about("link to", path)?;
        }
        for blob in &self.made {
            let path = store.path(Digest::of(blob));
            if !path.exists() {
                fs::write(&path, blob).about("write", &path)?;
            }
        }
        Ok(())
    }

    /// Copies in whatever the store lacks. All of it survives a power cut once this returns.
    pub fn store(&self, store: &Store) -> Result<(), Error> {
        let mut intake = store.intake();
        for (digest, path) in self.files.iter().filter(|(digest, _)| !store.has(**digest)) {
            intake.copy(*digest, path)?;
        }
        self.made.iter().try_for_each(|blob| intake.put(blob))?;
        intake.commit()
    }
}

fn read_pillar(survey: &Survey, options: &PillarOptions) -> Result<PillarTree, Error> {
    let mut bytes = 0;
    let mut read = |listing: &Listing| {
        let mut files = PillarFiles::new();
        for (name, found) in listing.iter().filter(|(_, found)| found.metadata.is_file()) {
            bytes += found.metadata.len();
            if bytes > MAX_PILLAR_BYTES {
                return Err(Error::Refused(format!(
                    "the files of pillar take over {MAX_PILLAR_BYTES} bytes, with {}",
                    found.path.display()
                )));
            }
            let content = fs::read(&found.path).about("read", &found.path)?;
            files.insert(name.clone(), content.into());
        }
        Ok(files)
    };
    let parts = survey.pillar.iter().map(|part| part.try_map(&mut read));
    Ok(PillarTree {
        parts: parts.collect::<Result<_, _>>()?,
        options: options.clone(),
    })
}
