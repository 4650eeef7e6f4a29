//! The folders of `file_roots` or `pillar_roots`, seen as one tree for each environment.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use brine_config::Roots;
use brine_os::files::About;

use crate::file::read_whole;
use crate::reply::Answer;

/// Stands for the name of any environment that is not configured.
const ANY: &str = "__env__";

/// The most files and folders in one listing, and how deeply they may nest.
const MAX_ENTRIES: usize = 1_000_000;
const MAX_DEPTH: usize = 100;

pub(crate) struct Files(Roots);

pub(crate) struct Entry {
    pub(crate) path: PathBuf,
    pub(crate) is_folder: bool,
}

impl Files {
    pub(crate) fn new(roots: &Roots) -> Self {
        Self(roots.clone())
    }

    pub(crate) fn environments(&self) -> Vec<String> {
        let names = self.0.iter().map(|(name, _)| name);
        names.filter(|name| *name != ANY).cloned().collect()
    }

    fn folders(&self, environment: &str) -> Vec<PathBuf> {
        let of = |wanted| self.0.iter().find(|(name, _)| name == wanted);
        let fill = |folder: &PathBuf| folder.to_string_lossy().replace(ANY, environment).into();
        match (of(environment), of(ANY)) {
            (Some((_, folders)), _) => folders.clone(),
            (None, Some((_, folders))) if is_inside(environment) => {
                folders.iter().map(fill).collect()
            }
            _ => Vec::new(),
        }
    }

    fn candidates(&self, environment: &str, path: &str) -> impl Iterator<Item = PathBuf> {
        let path = path.trim_start_matches('/');
        let folders = self.folders(environment).into_iter();
        folders
            .filter(move |_| is_inside(path))
            .map(move |folder| folder.join(path))
    }

    /// The file in the first folder that has it. No path leads out of the folders, but a link may.
    pub(crate) fn find(&self, environment: &str, path: &str) -> Option<PathBuf> {
        self.candidates(environment, path)
            .find(|path| path.is_file())
    }

    pub(crate) fn has_folder(&self, environment: &str, path: &str) -> bool {
        self.candidates(environment, path).any(|path| path.is_dir())
    }

    pub(crate) fn text(&self, environment: &str, path: &str) -> Answer<Option<String>> {
        self.find(environment, path)
            .map(|path| text_of(&path))
            .transpose()
    }

    /// All that is below a folder, by its path from there.
    pub(crate) fn list(&self, environment: &str, folder: &str) -> Answer<BTreeMap<String, Entry>> {
        let mut entries = BTreeMap::new();
        for start in self
            .candidates(environment, folder)
            .filter(|path| path.is_dir())
        {
            walk(&start, "", &mut Vec::new(), &mut entries)?;
        }
        Ok(entries)
    }

    pub(crate) fn file_names(&self, environment: &str) -> Answer<Vec<String>> {
        let entries = self.list(environment, "")?.into_iter();
        Ok(entries
            .filter(|(_, entry)| !entry.is_folder)
            .map(|(name, _)| name)
            .collect())
    }
}

pub(crate) fn text_of(path: &Path) -> Answer<String> {
    let decoded = brine_protocol::text::decode(&read_whole(path)?);
    let broken = decoded
        .text
        .lines()
        .position(|line| line.contains(char::REPLACEMENT_CHARACTER));
    match broken.filter(|_| decoded.has_errors) {
        Some(index) => Err(format!(
            "{}, line {}: this is not UTF-8; save the file as UTF-8",
            path.display(),
            index + 1
        )
        .into()),
        None => Ok(decoded.text.to_string()),
    }
}

fn is_inside(path: &str) -> bool {
    let step = |depth: usize, part| match part {
        Component::Normal(_) => Some(depth + 1),
        Component::CurDir => Some(depth),
        Component::ParentDir => depth.checked_sub(1),
        Component::RootDir | Component::Prefix(_) => None,
    };
    Path::new(path).components().try_fold(0, step).is_some()
}

/// Follows links, except to a folder that it is already in. `open` names those by device and inode.
fn walk(
    folder: &Path,
    prefix: &str,
    open: &mut Vec<(u64, u64)>,
    entries: &mut BTreeMap<String, Entry>,
) -> Answer<()> {
    let found = folder.metadata().about("list", folder)?;
    if open.contains(&(found.dev(), found.ino())) {
        return Ok(());
    } else if open.len() > MAX_DEPTH || entries.len() > MAX_ENTRIES {
        return Err(format!(
            "a tree has at most {MAX_ENTRIES} files, {MAX_DEPTH} folders deep; see {}",
            folder.display()
        )
        .into());
    }
    open.push((found.dev(), found.ino()));
    for child in fs::read_dir(folder).about("list", folder)? {
        let child = child.about("list", folder)?;
        let name = format!("{prefix}{}", child.file_name().to_string_lossy());
        let path = child.path();
        let kind = child.file_type().ok().filter(|kind| !kind.is_symlink());
        let kind = kind.or_else(|| Some(path.metadata().ok()?.file_type()));
        let Some(kind) = kind.filter(|kind| (kind.is_dir() || kind.is_file()) && name != ".git")
        else {
            continue;
        };
        if kind.is_dir() {
            walk(&path, &format!("{name}/"), open, entries)?;
        }
        entries.entry(name).or_insert(Entry {
            path,
            is_folder: kind.is_dir(),
        });
    }
    open.pop();
    Ok(())
}
