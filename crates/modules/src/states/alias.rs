//! States of mail aliases.

use std::path::PathBuf;

use brine_edits::aliases;
use brine_render::Dict;

use super::{Outcome, Step};
use crate::function::{Module, functions, wait};
use crate::reply::Answer;
use crate::staged;
use crate::tool::Tool;

pub(super) const MODULE: Module = Module {
    name: "alias",
    doc: "Mail aliases, in `/etc/aliases` or in the file that the option, grain or pillar `aliases.file`\n\
          names. After a change, `newaliases` runs if the host has it.",
    functions: &[],
    added: &[FUNCTIONS],
};

functions!(
    /// Mail for `name` goes to `target`, which is one address or a list.
    fn present(step: Step, name: String, target: Vec<String>) -> Answer<Outcome> {
        let target = target.join(", ");
        let (path, old) = read(&step)?;
        let new = aliases::set(&old, &name, target.trim())?;
        Ok(if new == old {
            Outcome::done(format!("Alias {name} already present"))
        } else if step.is_test() {
            Outcome::pending(format!("Alias {name} -> {target} is set to be added"))
        } else {
            staged::replace(&path, new.as_bytes(), Some(0o644))?;
            publish(&step, format!("Set email alias {name} -> {target}")).with("alias", name)
        })
    }

    /// There is no such alias.
    fn absent(step: Step, name: String) -> Answer<Outcome> {
        let (path, old) = read(&step)?;
        let new = aliases::remove(&old, &name);
        Ok(if new == old {
            Outcome::done(format!("Alias {name} already absent"))
        } else if step.is_test() {
            Outcome::pending(format!("Alias {name} is set to be removed"))
        } else {
            staged::replace(&path, new.as_bytes(), None)?;
            publish(&step, format!("Removed alias {name}")).with("alias", name)
        })
    }
);

fn read(step: &Step) -> Answer<(PathBuf, String)> {
    let job = &step.scoped;
    let places = [job.options().clone(), job.grains(), job.pillar()?];
    let named = places
        .iter()
        .find_map(|place| Dict::of(place)?.get("aliases.file"));
    let path = named.as_ref().and_then(|path| path.as_str());
    let path = PathBuf::from(path.unwrap_or("/etc/aliases"));
    let bytes = brine_os::files::read(&path)?.unwrap_or_default();
    let text = String::from_utf8(bytes).map_err(|_| format!("{} is not UTF-8", path.display()))?;
    Ok((path, text))
}

/// `newaliases` fails until the mail server is configured, which may be a later state's work.
fn publish(step: &Step, comment: String) -> Outcome {
    let mut outcome = Outcome::done(comment);
    if let Ok(tool) = Tool::new(step, "newaliases")
        && let Err(error) = wait(tool.complete())
    {
        outcome.warnings.push(error.to_string());
    }
    outcome
}
