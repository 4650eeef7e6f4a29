//! Whether anyone else could change a file or a program that a daemon relies on.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{self, Path, PathBuf};

use nix::unistd::Uid;

use crate::files::{About, FileError};

const MAX_LINKS: usize = 16;

#[derive(Debug, thiserror::Error)]
pub enum Untrusted {
    #[error("{} is world-writable; run `chmod o-w` on it", .0.display())]
    World(PathBuf),
    #[error("{} is group-writable; run `chmod g-w` on it", .0.display())]
    Group(PathBuf),
    #[error("{} belongs to the user {}; give it to root or to this daemon's user", .0.display(), .1)]
    Owner(PathBuf, u32),
    #[error("more than {MAX_LINKS} links lead from {}", .0.display())]
    Links(PathBuf),
    #[error(transparent)]
    File(#[from] FileError),
}

/// Who may write, beside root and this process's user.
#[derive(Clone, Copy, PartialEq)]
pub enum Writers {
    Owner,
    Group,
}

/// Checks `path`, every folder above it, and the same for each link on the way.
pub fn check(path: &Path, writers: Writers) -> Result<(), Untrusted> {
    let path = path::absolute(path).about("inspect", path)?;
    // Others can add names to a sticky folder, so only a folder on the way may be one.
    check_mode(
        &path,
        path.metadata().about("inspect", &path)?.mode(),
        writers,
    )?;
    check_way(&path, writers, MAX_LINKS)
}

fn check_mode(path: &Path, mode: u32, writers: Writers) -> Result<(), Untrusted> {
    if mode & 0o002 != 0 {
        Err(Untrusted::World(path.to_owned()))
    } else if mode & 0o020 != 0 && writers == Writers::Owner {
        Err(Untrusted::Group(path.to_owned()))
    } else {
        Ok(())
    }
}

fn check_way(path: &Path, writers: Writers, links_left: usize) -> Result<(), Untrusted> {
    // Rebuilt from its components: a slash at its end would hide a link.
    let path: PathBuf = path.components().collect();
    for step in path.ancestors() {
        let found = step.symlink_metadata().about("inspect", step)?;
        if ![0, Uid::effective().as_raw()].contains(&found.uid()) {
            return Err(Untrusted::Owner(step.to_owned(), found.uid()));
        }
        if found.is_symlink() {
            let links_left = links_left
                .checked_sub(1)
                .ok_or_else(|| Untrusted::Links(step.to_owned()))?;
            let target = fs::read_link(step).about("inspect", step)?;
            check_way(&step.with_file_name("").join(target), writers, links_left)?;
        } else if !(found.is_dir() && found.mode() & 0o1000 != 0) {
            check_mode(step, found.mode(), writers)?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::{PermissionsExt, symlink};

    use super::*;

    #[test]
    fn every_folder_on_the_way_counts_also_behind_a_link() {
        let root = tempfile::tempdir().unwrap();
        let (folder, link) = (root.path().join("folder"), root.path().join("link"));
        let chmod =
            |path: &Path, mode| fs::set_permissions(path, PermissionsExt::from_mode(mode)).unwrap();
        fs::create_dir(&folder).unwrap();
        fs::write(folder.join("file"), "").unwrap();
        chmod(root.path(), 0o700);
        chmod(&folder.join("file"), 0o644);
        symlink("folder/file", &link).unwrap();
        for (mode, writers, is_trusted) in [
            (0o755, Writers::Owner, true),
            (0o1777, Writers::Owner, true),
            (0o775, Writers::Group, true),
            (0o775, Writers::Owner, false),
            (0o757, Writers::Group, false),
        ] {
            chmod(&folder, mode);
            for path in [&folder.join("file"), &link] {
                assert_eq!(
                    check(path, writers).is_ok(),
                    is_trusted,
                    "{mode:o} {path:?}"
                );
            }
        }
        chmod(&folder, 0o1777);
        assert!(matches!(
            check(&folder, Writers::Group),
            Err(Untrusted::World(_))
        ));
    }
}
