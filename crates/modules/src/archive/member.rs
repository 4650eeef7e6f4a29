//! What an archive holds.

use std::fs::Metadata;
use std::path::{Component, Path, PathBuf};

use crate::reply::Answer;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Kind {
    Folder,
    File,
    Link,
}

impl Kind {
    pub(crate) fn of(found: &Metadata) -> Self {
        match found.file_type() {
            kind if kind.is_dir() => Self::Folder,
            kind if kind.is_symlink() => Self::Link,
            _ => Self::File,
        }
    }
}

pub(crate) struct Member {
    /// As the archive spells it. That of a folder ends in a slash.
    pub(crate) name: PathBuf,
    pub(crate) kind: Kind,
}

impl Member {
    /// Where it goes, relative to the target. That is empty for the member `./`.
    pub(crate) fn path(&self) -> Answer<PathBuf> {
        let part = |part| match part {
            Component::Normal(name) => Some(Ok(name)),
            Component::CurDir => None,
            _ => Some(Err(format!(
                "the archive's member {} is outside the target",
                self.name.display()
            )
            .into())),
        };
        self.name.components().filter_map(part).collect()
    }

    pub(crate) fn is_top_level(&self) -> bool {
        self.name.parent() == Some(Path::new(""))
    }
}
