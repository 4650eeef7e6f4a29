//! Lists a master's folders, without reading any file.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use brine_os::files::About;
use brine_pattern::{Flags, Regexp, Wildcard};
use brine_protocol::revision::{Environment, PillarPart};

use crate::index::Stamp;
use crate::walk::{self, Found, Listing};
use crate::{Error, Index};

/// Where a revision comes from. Of two roots that have a path, the first wins.
#[derive(Clone, Default)]
pub struct Sources {
    pub files: Vec<Environment<Vec<Root>>>,
    pub pillar: Vec<PillarPart<Vec<Root>>>,
    pub ignored: Ignored,
    /// Folders of which nothing is served, even through a link. The roots of pillar are so too.
    pub private: Vec<PathBuf>,
}

#[derive(Clone)]
pub struct Root {
    pub folder: PathBuf,
    /// The folder of the tree at which it appears. Empty for the top.
    pub mountpoint: String,
    /// Whether it is a commit. A link that leaves it is then passed over.
    pub is_from_git: bool,
}

/// The files that are not served.
#[derive(Clone, Default)]
pub struct Ignored {
    pub regexes: Vec<String>,
    pub globs: Vec<String>,
}

pub struct Survey {
    pub(crate) files: Vec<Environment<Listing>>,
    pub(crate) pillar: Vec<PillarPart<Listing>>,
    /// The master's own roots that hold any file.
    pub filled_roots: BTreeSet<PathBuf>,
}

impl Survey {
    /// A root that does not exist counts as empty.
    pub fn take(sources: &Sources) -> Result<Self, Error> {
        let real = |folders: &mut dyn Iterator<Item = &PathBuf>| {
            Vec::from_iter(folders.filter_map(|folder| folder.canonicalize().ok()))
        };
        let private = real(&mut sources.private.iter());
        let pillar_roots = sources
            .pillar
            .iter()
            .flat_map(PillarPart::environments)
            .flat_map(|one| &one.content);
        let secret = real(&mut pillar_roots.map(|root| &root.folder));
        let is_ignored = sources.ignored.matcher()?;

        let mut filled_roots = BTreeSet::new();
        let mut list = |roots: &[Root], is_pillar: bool| {
            let mut listing = Listing::new();
            for root in roots {
                let Some(own) = existing(&root.folder)? else {
                    continue;
                };
                if !is_pillar && secret.contains(&own) {
                    return Err(Error::Refused(format!(
                        "{} is a root of both files and pillar, so every minion could read all pillar",
                        root.folder.display()
                    )));
                }
                // A root that was put inside such a folder is meant to be served.
                let closed = private.iter().chain(secret.iter().filter(|_| !is_pillar));
                let closed = Vec::from_iter(closed);
                let admits = |name: &str, real: &Path| {
                    let is_own = real.starts_with(&own);
                    let hides = |folder: &&PathBuf| {
                        real.starts_with(folder) && !(is_own && own.starts_with(folder))
                    };
                    (is_own || !root.is_from_git)
                        && !closed.iter().any(hides)
                        && (is_pillar
                            || !(is_ignored(name)
                                || is_ignored(&root.folder.join(name).to_string_lossy())))
                };
                let mut found = Listing::new();
                walk::add(&root.folder, &admits, &mut found)?;
                if !root.is_from_git && found.values().any(|found| found.metadata.is_file()) {
                    filled_roots.insert(root.folder.clone());
                }
                let mut found = root.mount(found)?;
                found.append(&mut listing);
                listing = found;
            }
            Ok(listing)
        };
        let files = sources
            .files
            .iter()
            .map(|one| Ok(one.with(list(&one.content, false)?)));
        let files = files.collect::<Result<_, Error>>()?;
        let pillar = sources
            .pillar
            .iter()
            .map(|part| part.try_map(|roots| list(roots, true)));
        let pillar = pillar.collect::<Result<_, _>>()?;
        Ok(Self {
            files,
            pillar,
            filled_roots,
        })
    }

    /// Every link that leads somewhere.
    pub fn links(&self) -> BTreeSet<PathBuf> {
        let links = self.everything().filter(|found| found.link.is_some());
        links.map(|found| found.path.clone()).collect()
    }

    /// How many bytes a [`crate::Snapshot`] would have to read, besides pillar.
    pub fn unread_bytes(&self, index: &Index) -> u64 {
        let all = self.files.iter().flat_map(|one| one.content.values());
        all.filter(|found| found.metadata.is_file() && index.get(&found.metadata).is_none())
            .map(|found| found.metadata.len())
            .sum()
    }

    /// A path that is not in `later` as it is here, or that is only there.
    pub fn first_difference<'a>(&'a self, later: &'a Self) -> Option<&'a Path> {
        let (mut before, mut after) = (self.everything(), later.everything());
        loop {
            match (before.next(), after.next()) {
                (Some(a), Some(b))
                    if a.path == b.path && Stamp::of(&a.metadata) == Stamp::of(&b.metadata) => {}
                (a, b) => return b.or(a).map(|found| &*found.path),
            }
        }
    }

    fn everything(&self) -> impl Iterator<Item = &Found> {
        let environments = self
            .files
            .iter()
            .chain(self.pillar.iter().flat_map(PillarPart::environments));
        environments.flat_map(|one| one.content.values())
    }
}

impl Root {
    fn mount(&self, listing: Listing) -> Result<Listing, Error> {
        if self.mountpoint.is_empty() {
            return Ok(listing);
        }
        let moved = |(name, found)| (format!("{}/{name}", self.mountpoint), found);
        let mut mounted = Listing::from_iter(listing.into_iter().map(moved));
        let metadata = self.folder.metadata().about("inspect", &self.folder)?;
        let above = self
            .mountpoint
            .match_indices('/')
            .map(|(end, _)| &self.mountpoint[..end]);
        for name in above.chain([&*self.mountpoint]) {
            let (path, metadata) = (self.folder.clone(), metadata.clone());
            mounted.insert(
                name.to_owned(),
                Found {
                    path,
                    metadata,
                    link: None,
                },
            );
        }
        Ok(mounted)
    }
}

/// Its real path. A folder that cannot be inspected is an error, and does not count as missing.
fn existing(folder: &Path) -> Result<Option<PathBuf>, Error> {
    match folder.canonicalize() {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(None),
        real => Ok(Some(real.about("list", folder)?)),
    }
}

impl Ignored {
    fn matcher(&self) -> Result<impl Fn(&str) -> bool, Error> {
        let compile = |pattern: &String| {
            Regexp::new(pattern, Flags::default())
                .map_err(|error| Error::Refused(format!("file_ignore_regex: {error}")))
        };
        let regexes: Vec<_> = self.regexes.iter().map(compile).collect::<Result<_, _>>()?;
        let globs = Vec::from_iter(self.globs.iter().map(|glob| Wildcard::new(glob)));
        // A pattern that gives up on a path hides it.
        Ok(move |path: &str| {
            globs.iter().any(|glob| glob.matches(path))
                || regexes
                    .iter()
                    .any(|regex| regex.is_found(path.as_bytes()).unwrap_or(true))
        })
    }
}
