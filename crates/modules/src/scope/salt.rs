//! Asks the host's Salt for what Brine lacks, on behalf of a template or a state.

use std::collections::HashMap;

use brine_protocol::{Call, Value};
use parking_lot::Mutex;

use super::Scoped;
use crate::dispatch;
use crate::reply::{Answer, Reply};

/// The folders of a tree that hold its own Python.
pub(crate) const PYTHON_FOLDERS: [&str; 6] = [
    "_grains",
    "_modules",
    "_renderers",
    "_serializers",
    "_states",
    "_utils",
];

/// Salt takes seconds to start, so each of these is asked once.
#[derive(Default)]
pub(super) struct Knowledge {
    has_synced: Mutex<bool>,
    /// By the function that lists them.
    names: Mutex<HashMap<&'static str, Value>>,
}

impl Scoped {
    pub(crate) fn ask_salt(&self, call: &Call) -> Answer<Reply> {
        let mut has_synced = self.scope.salt.has_synced.lock();
        let files = self.files()?;
        let has_python = |environment: &String| {
            PYTHON_FOLDERS
                .iter()
                .any(|name| files.has_folder(environment, name))
        };
        if !*has_synced && files.environments().iter().any(has_python) {
            dispatch::salt(self, &Call::from_list("saltutil.sync_all", &[]))?;
        }
        *has_synced = true;
        drop(has_synced);
        dispatch::salt(self, call)
    }

    /// Whether Salt may be asked, and has `name` among those that the function `lister` lists.
    pub(crate) fn salt_has(&self, lister: &'static str, name: &str) -> Answer<bool> {
        if self.context.config.salt_fallback.is_none() {
            return Ok(false);
        }
        let mut names = self.scope.salt.names.lock();
        if !names.contains_key(lister) {
            names.insert(lister, self.ask_salt(&Call::from_list(lister, &[]))?.value);
        }
        Ok(names[lister]
            .as_array()
            .is_some_and(|all| all.iter().any(|known| known == name)))
    }
}
