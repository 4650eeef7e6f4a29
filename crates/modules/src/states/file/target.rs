//! The path that a state acts on.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use brine_protocol::Value;
use nix::unistd::Uid;

use crate::arguments::Parameter;
use crate::reply::Answer;
use crate::staged::folder_of;

/// As many as the kernel follows.
const MAX_LINKS: usize = 40;

pub(super) struct Target(PathBuf);

impl Parameter for Target {
    const EXPECTED: &'static str = "an absolute path";

    fn from_value(value: Value) -> Option<Self> {
        PathBuf::from_value(value).map(|path| Self(path.components().collect()))
    }
}

impl Target {
    /// For a state that acts on the last part of the path itself, even if that is a link.
    pub(super) fn entry(self) -> Answer<PathBuf> {
        let Self(path) = self;
        if !path.is_absolute() {
            return Err(
                format!("Specified file {} is not an absolute path", path.display()).into(),
            );
        } else if path.file_name().is_none() {
            return Err(format!(
                "Refusing to act on {}, which does not end in a name",
                path.display()
            )
            .into());
        }
        path.ancestors()
            .skip(1)
            .try_for_each(|folder| follow(folder).map(drop))?;
        Ok(path)
    }

    /// For a state that acts on what the path leads to. The path is given as it was written.
    pub(super) fn followed(self) -> Answer<PathBuf> {
        if self.0 == Path::new("/") {
            return Ok(self.0);
        }
        let path = self.entry()?;
        follow(&path).map(|_| path)
    }
}

/// The path without the links in its folders, so that two can be compared.
pub(super) fn settled(path: &Path) -> PathBuf {
    let real = |folder: &Path| {
        Some(
            folder
                .canonicalize()
                .ok()?
                .join(path.strip_prefix(folder).ok()?),
        )
    };
    path.ancestors()
        .skip(1)
        .find_map(real)
        .unwrap_or_else(|| path.to_owned())
}

/// Where the links at the end of `path` lead. That need not exist.
pub(super) fn follow(path: &Path) -> Answer<PathBuf> {
    follow_counting(path, &mut 0)
}

fn follow_counting(path: &Path, links: &mut usize) -> Answer<PathBuf> {
    let Some(link) = path.symlink_metadata().ok().filter(Metadata::is_symlink) else {
        return Ok(path.to_owned());
    };
    *links += 1;
    if *links > MAX_LINKS {
        return Err(format!("{} is a loop of links", path.display()).into());
    }
    let folder = folder_of(path);
    let is_safe = |uid: u32| {
        uid == 0
            || uid == Uid::effective().as_raw()
            || path.metadata().is_ok_and(|end| end.uid() == uid)
    };
    // The folder's owner can put any link in its place, even one of root's.
    if !is_safe(link.uid()) || !is_safe(folder.metadata()?.uid()) {
        return Err(format!(
            "Refusing to follow the link {}: it or its folder belongs to a user who does not own \
             what it leads to. Name that path instead",
            path.display()
        )
        .into());
    }
    let target = path.read_link()?;
    for part in target
        .ancestors()
        .skip(1)
        .filter(|part| part.file_name().is_some())
    {
        follow_counting(&folder.join(part), links)?;
    }
    follow_counting(&folder.join(target.components().as_path()), links)
}
