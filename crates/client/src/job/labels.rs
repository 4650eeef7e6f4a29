//! The names that results give to minions.

use brine_protocol::FleetPath;

use super::MinionResult;

/// Names a minion by its id, or by its path if the id stands in more than one cluster.
#[derive(Clone, Debug, Default)]
pub struct Labels {
    shared_ids: Vec<String>,
}

impl Labels {
    /// `shared_ids` are sorted, as a master sends them.
    pub fn new(shared_ids: Vec<String>) -> Self {
        Self { shared_ids }
    }

    pub fn of<'a>(&self, path: &'a FleetPath) -> &'a str {
        let found = self
            .shared_ids
            .binary_search_by(|id| id.as_str().cmp(path.name()));
        if found.is_ok() || path.is_branch() {
            path.as_str()
        } else {
            path.name()
        }
    }

    /// The result for a minion that has no outcome in any job, such as one that was never sent one.
    pub fn missing(&self, minion: &FleetPath, word: &'static str, meaning: &str) -> MinionResult {
        MinionResult {
            minion: minion.clone(),
            label: self.of(minion).to_owned(),
            value: format!("Minion did not return. [{word}: {meaning}]").into(),
            retcode: Err(word),
        }
    }
}
