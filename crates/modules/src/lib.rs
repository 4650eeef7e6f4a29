//! The functions that a job can call.
//!
//! Each module lists its functions in `FUNCTIONS`. To add one, add an entry there and a section
//! to `docs/functions.md`.

mod arguments;
mod cmd;
mod function;
mod grains;
mod key;
mod test;

use std::path::PathBuf;

use brine_config::MinionConfig;
use brine_protocol::{Call, Jid, Map, MinionId, Value};

use crate::function::Function;
pub use crate::function::Reply;

const MODULES: &[&[Function]] = &[
    cmd::FUNCTIONS,
    grains::FUNCTIONS,
    key::FUNCTIONS,
    test::FUNCTIONS,
];

/// What functions know of the minion that runs them.
#[derive(Clone, Debug)]
pub struct Host {
    pub id: MinionId,
    pub pki_dir: PathBuf,
    pub static_grains: Map<String, Value>,
}

impl Host {
    pub fn new(config: &MinionConfig) -> Self {
        Self {
            id: config.id.clone(),
            pki_dir: config.daemon.pki_dir.clone(),
            static_grains: config.grains.clone(),
        }
    }

    /// Every grain, as of now.
    pub async fn grains(&self) -> Map<String, Value> {
        let items = Call::from_list("grains.items", &[]);
        run(self, &items, None)
            .await
            .value
            .as_object()
            .cloned()
            .unwrap_or_default()
    }

    /// Returns when a function has changed the grains since the last call.
    pub async fn grains_changed(&self) {
        std::future::pending().await
    }
}

/// Runs a call, as the job `jid` if it is one. Whatever goes wrong is a non-zero retcode.
///
/// Dropping the future leaves a command that it started running.
pub async fn run(host: &Host, call: &Call, _jid: Option<Jid>) -> Reply {
    match functions().find(|function| function.name == call.function) {
        Some(function) => function.call(host, call).await,
        None => Reply::failed(format!("'{}' is not available.", call.function)),
    }
}

fn functions() -> impl Iterator<Item = &'static Function> {
    MODULES.iter().copied().flatten()
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_reference_has_a_section_for_each_function() {
        let reference = include_str!("../../../docs/functions.md");
        let sections: Vec<_> = reference
            .lines()
            .filter_map(|line| line.strip_prefix("### "))
            .collect();
        let names: Vec<_> = super::functions().map(|function| function.name).collect();
        assert_eq!(sections, names);
    }
}
