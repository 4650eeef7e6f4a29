//! The states of the minion's schedule.

use brine_protocol::Value;
use brine_render::{Data, to_json};

use super::{Outcome, Step};
use crate::function::{Module, functions};
use crate::reply::Answer;
use crate::schedule::{self, Added};
use crate::state::COMMON;

pub(super) const MODULE: Module = Module {
    name: "schedule",
    doc: "The entries of the minion's [schedule](schedules.md).",
    functions: &[],
    added: &[FUNCTIONS],
};

functions!(
    /// Adds an entry, or replaces it. The further arguments are its fields, with `job_args` and `job_kwargs` for
    /// the function's arguments.
    fn present(step: Step, name: String, #[keywords] fields: Data) -> Answer<Outcome> {
        let mut fields = to_json(&fields);
        if let Value::Object(fields) = &mut fields {
            fields.retain(|field, _| !COMMON.contains(&field.as_str()));
        }
        let entry = schedule::checked(fields)?;
        let what = match Added::read(&step.context.config)?.entries.get(&name) {
            Some(held) if *held == entry => {
                return Ok(Outcome::done(format!("Job {name} in correct state")));
            }
            Some(_) => "modified",
            None => "added",
        };
        change(&step, &name, what, || {
            schedule::put(&step, &name, entry, false)
        })
    }

    /// Removes an entry that was added.
    fn absent(step: Step, name: String) -> Answer<Outcome> {
        let config = &step.context.config;
        if Added::read(config)?.entries.contains_key(&name) {
            change(&step, &name, "removed", || {
                Added::edit(config, |added| added.remove(&name))
            })
        } else if schedule::entries(&step)?.contains_key(&name) {
            Ok(Outcome::failed(format!(
                "Job {name} is in the config or the pillar; remove it there"
            )))
        } else {
            Ok(Outcome::done(format!("Job {name} not present in schedule")))
        }
    }

    /// Lets an entry run.
    fn enabled(step: Step, name: String) -> Answer<Outcome> {
        switch(&step, name, true, "enabled")
    }

    /// Keeps an entry from running.
    fn disabled(step: Step, name: String) -> Answer<Outcome> {
        switch(&step, name, false, "disabled")
    }
);

fn switch(step: &Step, name: String, is_on: bool, what: &str) -> Answer<Outcome> {
    match schedule::entries(step)?.get(&name) {
        None => Ok(Outcome::done(format!("Job {name} not present in schedule"))),
        Some(entry) if (entry["enabled"] != false) == is_on => {
            Ok(Outcome::done(format!("Job {name} is {what} already")))
        }
        Some(_) => change(step, &name, what, || {
            schedule::switch(step, name.clone(), is_on).map(drop)
        }),
    }
}

fn change(
    step: &Step,
    name: &str,
    what: &str,
    work: impl FnOnce() -> Answer<()>,
) -> Answer<Outcome> {
    let outcome = step.change(
        format!("Job {name} would be {what}"),
        format!("Job {name} is {what}"),
        work,
    )?;
    Ok(outcome.with(name, what))
}
