//! The path that a state acts on.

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

/// Where the links at the end of `path` lead. That need not exist.
pub(super) fn follow(path: &Path) -> Answer<PathBuf> {
    let mut at = path.to_owned();
    for _ in 0..MAX_LINKS {
        let Some(link) = at
            .symlink_metadata()
            .ok()
            .filter(|found| found.is_symlink())
        else {
            return Ok(at);
        };
        let is_trusted = link.uid() == 0 || link.uid() == Uid::effective().as_raw();
        if !is_trusted && !at.metadata().is_ok_and(|end| end.uid() == link.uid()) {
            let cause = "belongs to a user who does not own what it leads to";
            return Err(format!(
                "Refusing to follow the link {}, which {cause}",
                at.display()
            )
            .into());
        }
        at = folder_of(&at).join(at.read_link()?);
    }
    Err(format!("{} is a loop of links", path.display()).into())
}
