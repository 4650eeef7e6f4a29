//! Lists what is to be copied, so that a bad source is found before any minion changes.

use std::collections::HashSet;
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};

use crate::program::UsageError;

pub(super) struct Item {
    /// `None` for a folder.
    pub(super) file: Option<PathBuf>,
    /// The path on the minion, or for a file perhaps the folder to put `name` in.
    pub(super) dest: String,
    pub(super) name: String,
    /// In octal.
    pub(super) mode: String,
}

impl Item {
    pub(super) fn path(&self) -> String {
        if self.dest.ends_with('/') {
            format!("{}{}", self.dest, self.name)
        } else {
            self.dest.clone()
        }
    }
}

/// Each folder comes before what is in it.
pub(super) fn of(sources: &[PathBuf], dest: &str) -> anyhow::Result<Vec<Item>> {
    if !dest.starts_with('/') {
        return Err(UsageError(format!(
            "the destination must be an absolute path, and {dest:?} is not"
        ))
        .into());
    }
    let dest = match sources {
        [only] if !only.is_dir() => dest.to_owned(),
        _ => format!("{}/", dest.trim_end_matches('/')),
    };
    let mut items = Vec::new();
    let mut taken = HashSet::new();
    let mut rest: Vec<_> = sources
        .iter()
        .rev()
        .map(|source| (source.clone(), dest.clone()))
        .collect();
    while let Some((source, dest)) = rest.pop() {
        let item = look_at(&source, dest, &mut rest)
            .with_context(|| format!("cannot copy {}", source.display()))?;
        ensure!(
            taken.insert(item.path()),
            "two sources would both become {}",
            item.path()
        );
        items.push(item);
    }
    Ok(items)
}

fn look_at(source: &Path, dest: String, rest: &mut Vec<(PathBuf, String)>) -> anyhow::Result<Item> {
    let found = source.metadata()?;
    let real = source.canonicalize()?;
    let name = source
        .file_name()
        .or(real.file_name())
        .context("it has no name")?;
    let name = name.to_str().context("its name is not UTF-8")?.to_owned();
    let mut item = Item {
        file: None,
        dest,
        name,
        mode: format!("{:04o}", found.mode() & 0o777),
    };
    if found.is_dir() {
        let mut entries = fs::read_dir(source)?
            .map(|entry| Ok(entry?.path()))
            .collect::<anyhow::Result<Vec<_>>>()?;
        entries.sort();
        for entry in entries.into_iter().rev() {
            ensure!(
                !(entry.is_symlink() && entry.is_dir()),
                "{} is a link to a folder",
                entry.display()
            );
            rest.push((entry, format!("{}/", item.path())));
        }
    } else {
        ensure!(found.is_file(), "it is neither a file nor a folder");
        File::open(source)?;
        item.file = Some(source.to_owned());
    }
    Ok(item)
}
