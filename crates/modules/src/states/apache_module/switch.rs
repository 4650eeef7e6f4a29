//! Turns a part of Apache's configuration on or off.

use std::path::Path;

use crate::function::wait;
use crate::reply::{Answer, invalid};
use crate::states::{Outcome, Step};
use crate::tool::Tool;

pub(in crate::states) struct Switch {
    /// The folder in `/etc/apache2` that has a file for each enabled part, and the ending of its name.
    pub(in crate::states) folder: &'static str,
    pub(in crate::states) ending: &'static str,
    pub(in crate::states) enabler: &'static str,
    pub(in crate::states) disabler: &'static str,
}

impl Switch {
    pub(in crate::states) fn set(&self, step: &Step, name: &str, is_on: bool) -> Answer<Outcome> {
        let stem = name.strip_suffix(self.ending).unwrap_or(name);
        // The tools take a name for a glob.
        if stem.is_empty() || stem.starts_with('-') || stem.contains(['/', '*', '?', '[']) {
            return Err(invalid(format!(
                "'{name}' is not a name that Apache's tools allow"
            )));
        }
        let folder = Path::new("/etc/apache2").join(self.folder);
        let link = folder.join(format!("{stem}{}", self.ending));
        let (tool, word) = match is_on {
            true => (self.enabler, "enabled"),
            false => (self.disabler, "disabled"),
        };
        // A link that leads nowhere enables nothing, but still stops Apache from starting.
        if (is_on && link.exists()) || (!is_on && link.symlink_metadata().is_err()) {
            return Ok(Outcome::done(format!("{name} already {word}.")));
        }
        let would = format!("{name} is set to be {word}.");
        let outcome = step.change(would, format!("{name} was {word}."), || {
            // Without it, `a2dismod` asks before it disables a module that it deems essential.
            let force = (!is_on).then_some("--force");
            wait(Tool::new(step, tool)?.args(force).args([stem]).output()).map(drop)
        })?;
        let outcome = outcome.with("old", (!is_on).then_some(name));
        Ok(outcome.with("new", is_on.then_some(name)))
    }
}
