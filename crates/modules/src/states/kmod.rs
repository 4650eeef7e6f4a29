//! States of the kernel's modules.

use std::collections::BTreeSet;

use brine_os::log::Chain;

use super::{Outcome, Step};
use crate::arguments::Parameter;
use crate::function::{Module, functions};
use crate::kmod::Name;
use crate::reply::{Answer, lacking};

pub(super) const MODULE: Module = Module {
    name: "kmod",
    doc: "The kernel's modules. A state is about the module `name`, or about each of the list `mods`. `persist`\n\
          also edits the list of modules to load at boot, as the [functions](functions.md#kmod) do.",
    functions: &[],
    added: &[FUNCTIONS],
};

functions!(
    /// Loads modules. One that is built into the kernel counts as loaded.
    fn present(
        step: Step,
        name: String,
        persist: bool,
        mods: Option<Vec<String>>,
    ) -> Answer<Outcome> {
        let is_due = |module: &Name| {
            Ok(!(module.is_loaded() || module.is_built_in())
                || persist && !module.is_persisted()?)
        };
        settle(
            &step,
            mods.unwrap_or(vec![name]),
            "loaded",
            is_due,
            |module| module.load(&step, persist),
        )
    }

    /// Unloads modules. With `comment`, `persist` turns their lines into comments.
    fn absent(
        step: Step,
        name: String,
        persist: bool,
        #[default("True")] comment: bool,
        mods: Option<Vec<String>>,
    ) -> Answer<Outcome> {
        let is_due = |module: &Name| Ok(module.is_loaded() || persist && module.is_persisted()?);
        settle(
            &step,
            mods.unwrap_or(vec![name]),
            "removed",
            is_due,
            |module| module.remove(&step, persist, comment),
        )
    }
);

/// One module's failure does not keep the others from their turn.
fn settle(
    step: &Step,
    names: Vec<String>,
    done: &str,
    is_due: impl Fn(&Name) -> Answer<bool>,
    work: impl Fn(&Name) -> Answer<BTreeSet<String>>,
) -> Answer<Outcome> {
    let parse = |name: String| {
        Name::from_value(name.as_str().into())
            .ok_or_else(|| lacking(format!("a kernel module with the name {name:?}")))
    };
    let modules = names.into_iter().map(parse).collect::<Answer<Vec<_>>>()?;
    let (mut outcome, mut lines) = (Outcome::done(""), Vec::new());
    for module in modules {
        let status = if !is_due(&module)? {
            format!("is already {done}")
        } else if step.is_test() {
            outcome.result = None;
            format!("is set to be {done}")
        } else {
            match work(&module) {
                Ok(changed) => {
                    outcome
                        .changes
                        .extend(changed.into_iter().map(|name| (name, done.into())));
                    format!("is {done}")
                }
                Err(failure) => {
                    outcome.result = Some(false);
                    format!("could not be {done}: {}", Chain(&*failure))
                }
            }
        };
        lines.push(format!("Kernel module {} {status}", module.0));
    }
    outcome.comment = lines.join("\n");
    Ok(outcome)
}
