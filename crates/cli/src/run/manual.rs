//! What `brine-run -d` prints.

use brine_client::arguments::text;
use brine_client::runner::manual::RUNNERS;
use brine_protocol::Value;

/// The manuals of the modules and functions that are named, or of all.
pub(super) fn of(names: &[Value], is_spaced: bool) -> anyhow::Result<Value> {
    let is_named = |function: &str| {
        names.is_empty()
            || names
                .iter()
                .map(text)
                .any(|name| function == name || function.split('.').next() == Some(&name))
    };
    let space = if is_spaced { "\n\n" } else { "" };
    let found: Vec<_> = RUNNERS
        .iter()
        .filter(|(function, _)| is_named(function))
        .collect();
    anyhow::ensure!(!found.is_empty(), "there is no such module or function");
    Ok(found
        .into_iter()
        .map(|(function, manual)| (*function, format!("{manual}{space}")))
        .collect())
}
