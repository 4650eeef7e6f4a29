//! States that only report.

use brine_protocol::Value;
use brine_render::{Data, Dict, List, merge};
use serde_json::json;

use super::{Outcome, Step};
use crate::function::{Module, functions};
use crate::reply::Answer;

pub(super) const MODULE: Module = Module {
    name: "test",
    doc: "States that change nothing on the host. They try out requisites, or stop a run with a message.\n\
          One that watches a change, and reports none itself, lists the states that changed.",
    functions: &[],
    added: &[FUNCTIONS],
};

functions!(
    /// Succeeds.
    fn nop(step: Step) -> Answer<Outcome> {
        succeed_without_changes(step, "Success!".into())
    }

    /// Succeeds without changes.
    fn succeed_without_changes(
        step: Step,
        #[default("Success!")] comment: String,
    ) -> Answer<Outcome> {
        Ok(react(&step, Outcome::done(comment)))
    }

    /// Fails without changes, also in a dry run.
    fn fail_without_changes(#[default("Failure!")] comment: String) -> Answer<Outcome> {
        Ok(Outcome::failed(comment))
    }

    /// Succeeds, and reports a change.
    fn succeed_with_changes(step: Step, #[default("Success!")] comment: String) -> Answer<Outcome> {
        configurable_test_state(step, true, true, comment, Vec::new())
    }

    /// Fails, and reports a change.
    fn fail_with_changes(step: Step, #[default("Failure!")] comment: String) -> Answer<Outcome> {
        configurable_test_state(step, true, false, comment, Vec::new())
    }

    /// Reports what it is told to. In a dry run, the result follows from `changes` alone.
    fn configurable_test_state(
        step: Step,
        #[default("True")] changes: bool,
        #[default("True")] result: bool,
        #[default("")] comment: String,
        warnings: Vec<String>,
    ) -> Answer<Outcome> {
        let result = if step.is_test() {
            (!changes).then_some(true)
        } else {
            Some(result)
        };
        let change = json!({"old": "Unchanged", "new": "Something pretended to change"});
        let outcome = Outcome {
            warnings,
            ..Outcome::new(result, comment)
        };
        Ok(react(
            &step,
            outcome.with_all(changes.then(|| ("testing".to_owned(), change))),
        ))
    }

    /// Succeeds, with `text` as its comment.
    fn show_notification(text: String) -> Answer<Outcome> {
        Ok(Outcome::done(text))
    }

    /// Fails unless the pillar has each of these keys, with a value of that type.
    fn check_pillar(
        step: Step,
        present: Vec<String>,
        boolean: Vec<String>,
        integer: Vec<String>,
        string: Vec<String>,
        listing: Vec<String>,
        dictionary: Vec<String>,
        _verbose: bool,
    ) -> Answer<Outcome> {
        let pillar = step.scoped.pillar()?;
        type Fits = fn(&Data) -> bool;
        let kinds: [(_, _, Fits); 6] = [
            (present, "present", |_| true),
            (boolean, "True or False", |value| {
                brine_render::to_json(value).is_boolean()
            }),
            (integer, "a whole number", Data::is_integer),
            (string, "text", |value| value.as_str().is_some()),
            (listing, "a list", |value| List::of(value).is_some()),
            (dictionary, "a mapping", |value| Dict::of(value).is_some()),
        ];
        let mut faults = Vec::new();
        for (keys, kind, fits) in kinds {
            let unfit = keys.iter().filter(|key| {
                !merge::traverse(&pillar, key, ":").is_some_and(|value| fits(&value))
            });
            faults.extend(unfit.map(|key| format!("The pillar key {key} is not {kind}.")));
        }
        Ok(Outcome::new(Some(faults.is_empty()), faults.join("\n")))
    }
);

fn react(step: &Step, outcome: Outcome) -> Outcome {
    if !step.is_triggered() || (outcome.has_changes() && !step.task.is_reaction) {
        return outcome;
    }
    let changed = step
        .task
        .changed
        .iter()
        .map(|state| format!("{}: {}", state.module, state.id));
    Outcome::done("Watch statement fired.")
        .with("Requisites with changes", Value::from_iter(changed))
}
