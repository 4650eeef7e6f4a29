//! States of the links that choose among programs with one purpose.

use super::{Outcome, Step};
use crate::alternatives::{Absolute, Name};
use crate::function::{Module, functions};
use crate::reply::Answer;

pub(super) const MODULE: Module = Module {
    name: "alternatives",
    doc: "The links that choose among programs with one purpose, through `update-alternatives`.",
    functions: &[],
    added: &[FUNCTIONS],
};

functions!(
    /// Offers `path` for the link `link`, with this priority.
    fn install(
        step: Step,
        name: Name,
        link: Absolute,
        path: Absolute,
        priority: i32,
    ) -> Answer<Outcome> {
        let group = name.look(&step)?;
        let subject = format!("Alternative {} for {}", path.0, name.0);
        if group.priority(&path.0) == Some(priority)
            && group.link.is_none_or(|found| found == link.0)
        {
            return Ok(Outcome::done(format!("{subject} is already registered")));
        }
        let outcome = step.change(
            format!("{subject} would be registered with priority {priority}"),
            format!("{subject} registered with priority {priority}"),
            || name.install(&step, &link, &path, priority).map(drop),
        )?;
        Ok(outcome
            .with("name", name.0)
            .with("link", link.0)
            .with("path", path.0)
            .with("priority", priority))
    }

    /// Withdraws a path. Its changes name the path that is chosen afterwards, if there is one.
    fn remove(step: Step, name: Name, path: Absolute) -> Answer<Outcome> {
        let subject = format!("Alternative {} for {}", path.0, name.0);
        if name.look(&step)?.priority(&path.0).is_none() {
            return Ok(Outcome::done(format!("{subject} is already absent")));
        }
        if step.is_test() {
            return Ok(Outcome::pending(format!("{subject} would be removed")));
        }
        name.run(&step, "--remove", Some(&path))?;
        Ok(Outcome::done(format!("{subject} removed")).with("path", name.look(&step)?.current))
    }

    /// Chooses a path that is on offer, unless it is the chosen one already.
    fn set(step: Step, name: Name, path: Absolute) -> Answer<Outcome> {
        let subject = format!("Alternative for {}", name.0);
        if name.look(&step)?.current.as_ref() == Some(&path.0) {
            return Ok(Outcome::done(format!(
                "{subject} already set to {}",
                path.0
            )));
        }
        let outcome = step.change(
            format!("{subject} would be set to path {}", path.0),
            format!("{subject} set to path {}", path.0),
            || name.run(&step, "--set", Some(&path)).map(drop),
        )?;
        Ok(outcome.with("path", path.0))
    }

    /// Lets the priorities choose.
    fn auto(step: Step, name: Name) -> Answer<Outcome> {
        if name.look(&step)?.is_auto {
            return Ok(Outcome::done(format!("{} already in auto mode", name.0)));
        }
        if step.is_test() {
            return Ok(Outcome::pending(format!(
                "{} would be put in auto mode",
                name.0
            )));
        }
        let printed = name.run(&step, "--auto", None)?;
        Ok(Outcome::done(format!("{} put in auto mode", name.0)).with("result", printed))
    }
);
