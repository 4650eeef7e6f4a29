//! Loads config folders as the daemons do.

mod files;
mod fileserver;
mod includes;
mod master;
mod minion;
mod salt;
mod ssh;

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use brine_config::{Loaded, MasterConfig, MinionConfig};
use tempfile::TempDir;

struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn with(self, name: &str, content: impl AsRef<[u8]>) -> Self {
        let path = self.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        fs::set_permissions(path, Permissions::from_mode(0o600)).unwrap();
        self
    }

    fn path(&self) -> &Path {
        self.0.path()
    }

    fn master(&self) -> Result<Loaded<MasterConfig>, String> {
        self.shorten(MasterConfig::load(self.path()))
    }

    fn minion(&self) -> Result<Loaded<MinionConfig>, String> {
        self.shorten(MinionConfig::load(self.path()))
    }

    /// Takes the folder's name out of messages.
    fn shorten<T>(
        &self,
        loaded: Result<Loaded<T>, impl std::error::Error>,
    ) -> Result<Loaded<T>, String> {
        let shorten = |message: String| message.replace(&format!("{}/", self.path().display()), "");
        match loaded {
            Ok(Loaded { config, warnings }) => {
                let warnings = warnings.into_iter().map(shorten).collect();
                Ok(Loaded { config, warnings })
            }
            Err(error) => Err(shorten(match error.source() {
                Some(cause) => format!("{error}: {cause}"),
                None => error.to_string(),
            })),
        }
    }
}

fn master(content: impl AsRef<[u8]>) -> Result<MasterConfig, String> {
    Folder::new()
        .with("master", content)
        .master()
        .map(|loaded| loaded.config)
}

fn minion(content: impl AsRef<[u8]>) -> Result<MinionConfig, String> {
    Folder::new()
        .with("minion", content)
        .minion()
        .map(|loaded| loaded.config)
}

/// Checks how each content's error starts, and reports every mismatch.
#[track_caller]
fn assert_errors<T>(load: fn(String) -> Result<T, String>, cases: &[(&str, &str)]) {
    let wrong: Vec<_> = cases
        .iter()
        .map(|(content, start)| (content, start, load((*content).to_owned()).err()))
        .filter(|(_, start, error)| {
            !error
                .as_ref()
                .is_some_and(|error| error.starts_with(*start))
        })
        .collect();
    assert!(wrong.is_empty(), "{wrong:#?}");
}
