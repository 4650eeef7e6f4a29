//! The folders of this host's own `file_roots` or `pillar_roots`.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use brine_config::Roots;
use brine_content::normalize;
use brine_content::walk::{self, Found, Listing};
use brine_protocol::revision::ANY_ENVIRONMENT as ANY;

use super::files::Entry;
use crate::reply::Answer;

pub(super) struct Folders(pub(super) Roots);

impl Folders {
    pub(super) fn environments(&self) -> Vec<String> {
        let names = self.0.iter().map(|(name, _)| name);
        names.filter(|name| *name != ANY).cloned().collect()
    }

    fn folders(&self, environment: &str) -> Vec<PathBuf> {
        let of = |wanted| self.0.iter().find(|(name, _)| name == wanted);
        let fill = |folder: &PathBuf| folder.to_string_lossy().replace(ANY, environment).into();
        match (of(environment), of(ANY)) {
            (Some((_, folders)), _) => folders.clone(),
            (None, Some((_, folders))) if normalize(environment).is_some() => {
                folders.iter().map(fill).collect()
            }
            _ => Vec::new(),
        }
    }

    fn candidates(&self, environment: &str, path: &str) -> impl Iterator<Item = PathBuf> {
        let path = normalize(path);
        let folders = self.folders(environment).into_iter();
        folders.filter_map(move |folder| Some(folder.join(path.as_ref()?)))
    }

    /// The file in the first folder that has it. No path leads out of the folders, but a link may.
    pub(super) fn find(&self, environment: &str, path: &str) -> Option<PathBuf> {
        self.candidates(environment, path)
            .find(|path| path.is_file())
    }

    pub(super) fn has_folder(&self, environment: &str, path: &str) -> bool {
        self.candidates(environment, path).any(|path| path.is_dir())
    }

    pub(super) fn list(&self, environment: &str, folder: &str) -> Answer<BTreeMap<String, Entry>> {
        let mut listing = Listing::new();
        for start in self
            .candidates(environment, folder)
            .filter(|path| path.is_dir())
        {
            walk::add(&start, &|_, _| true, &mut listing)?;
        }
        let entry = |Found {
                         path,
                         metadata,
                         link,
                     }| Entry {
            path,
            is_folder: metadata.is_dir(),
            size: metadata.len(),
            mode: metadata.mode() & 0o7777,
            link,
            blob: None,
        };
        Ok(listing
            .into_iter()
            .map(|(name, found)| (name, entry(found)))
            .collect())
    }
}
