//! The two releases whose programs a drill can mix.

use std::fmt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, ensure};

/// The release that the upgrade drill starts from. Its checks expect this one's level.
const OLD_VERSION: &str = "0.1.0";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Release {
    Old,
    /// The one that this `brine-lab` belongs to.
    New,
}

impl Release {
    pub(super) const BOTH: [Self; 2] = [Self::Old, Self::New];
}

impl fmt::Display for Release {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Old => OLD_VERSION,
            Self::New => env!("CARGO_PKG_VERSION"),
        })
    }
}

/// The folders that hold each release's programs.
#[derive(Clone)]
pub(super) struct Programs {
    new: PathBuf,
    /// `None` in a drill of one release.
    old: Option<PathBuf>,
}

impl Programs {
    pub(super) fn of_one_release(new: &Path) -> Self {
        Self {
            new: new.to_owned(),
            old: None,
        }
    }

    /// Fails unless `old` holds the old release, as a drill from any other would show nothing.
    pub(super) fn of_both_releases(new: &Path, old: &Path) -> anyhow::Result<Self> {
        let old = std::path::absolute(old)?;
        let master = old.join("brine-master");
        let output = Command::new(&master).arg("--version").output();
        let output = output.with_context(|| format!("cannot run {}", master.display()))?;
        let version = String::from_utf8_lossy(&output.stdout);
        ensure!(
            version.split_whitespace().any(|word| word == OLD_VERSION),
            "--old must hold the programs of {OLD_VERSION}, and {} says it is {:?}",
            master.display(),
            version.trim()
        );
        Ok(Self {
            new: new.to_owned(),
            old: Some(old),
        })
    }

    /// The release on which the fleet starts.
    pub(super) fn first(&self) -> Release {
        self.old.as_ref().map_or(Release::New, |_| Release::Old)
    }

    /// The release of the command with this number. Where there are two, they take turns.
    pub(super) fn for_command(&self, number: u64) -> Release {
        match number % 2 {
            0 => self.first(),
            _ => Release::New,
        }
    }

    pub(super) fn folder(&self, release: Release) -> &Path {
        match (release, &self.old) {
            (Release::Old, Some(old)) => old,
            _ => &self.new,
        }
    }
}
