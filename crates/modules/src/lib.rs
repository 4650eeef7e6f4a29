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

use brine_protocol::{Call, Map, MinionId, Return, Value};

use crate::function::{Function, Reply};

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

/// Runs a call. Whatever goes wrong is a return with a non-zero retcode.
///
/// Dropping the future leaves a command that it started running.
pub async fn run(host: &Host, call: &Call) -> Return {
    let reply = match functions().find(|function| function.name == call.function) {
        Some(function) => function.call(host, call).await,
        None => Reply::failed(format!("'{}' is not available.", call.function)),
    };
    Return::new(&reply.value, reply.retcode)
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
