//! Remembers the files of unfinished transfers, wherever they are, also across restarts.

use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::time::Duration;

use brine_os::files::{self, About};

use super::PREFIX;
use crate::job::Job;
use crate::reply::Answer;

const ABANDONED_AFTER: Duration = Duration::from_secs(60 * 60);

/// A folder with a link to each partial file, under that file's name. It serves only to clean up: a
/// transfer works without it.
pub(super) struct Leftovers(PathBuf);

impl Leftovers {
    pub(super) fn of(job: &Job) -> Self {
        Self(job.context.config.daemon.cachedir.join("transfers"))
    }

    fn link(&self, partial: &Path) -> PathBuf {
        self.0.join(partial.file_name().unwrap_or_default())
    }

    pub(super) fn note(&self, partial: &Path) {
        if files::private_folder(&self.0).is_ok() {
            // It exists from the first chunk on.
            let _ = symlink(partial, self.link(partial));
        }
    }

    /// Returns whether there was such a file.
    pub(super) fn remove(&self, partial: &Path) -> Answer<bool> {
        let removed = match fs::remove_file(partial) {
            Err(error) if error.kind() == ErrorKind::NotFound => false,
            removed => removed.about("remove", partial).map(|()| true)?,
        };
        let _ = fs::remove_file(self.link(partial));
        Ok(removed)
    }

    pub(super) fn sweep(&self) {
        for link in fs::read_dir(&self.0).into_iter().flatten().flatten() {
            let Ok(partial) = fs::read_link(link.path()) else {
                continue;
            };
            let name = link.file_name();
            let is_ours =
                partial.file_name() == Some(&name) && name.to_string_lossy().starts_with(PREFIX);
            let found = partial.symlink_metadata().or_else(|_| link.metadata());
            let age = found
                .ok()
                .and_then(|found| found.modified().ok()?.elapsed().ok());
            if is_ours
                && age > Some(ABANDONED_AFTER)
                && let Err(error) = self.remove(&partial)
            {
                tracing::warn!("{error}");
            }
        }
    }
}
