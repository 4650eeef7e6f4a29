//! States that call functions.

use brine_protocol::Value;
use brine_render::{Arguments, Data, Dict, items, python, to_json};

use super::{Outcome, Step};
use crate::data::entries;
use crate::dispatch;
use crate::function::{Module, functions};
use crate::reply::Answer;
use crate::state::COMMON;

pub(super) const MODULE: Module = Module {
    name: "module",
    doc: "Calls [functions](functions.md). A call counts as a change each time.",
    functions: &[],
    added: &[FUNCTIONS],
};

functions!(
    /// Calls each function that is named as an argument, with the list under it:
    ///
    /// ```yaml
    /// module.run:
    ///   - service.restart:
    ///     - name: nginx
    /// ```
    ///
    /// In the older form, `name` is the function and the other arguments are its own. Write `m_name`
    /// for its `name`, and likewise `m_fun`, `m_names`, `m_state` and `m_saltenv`.
    ///
    /// It fails if a function does, returns `False`, or returns a false `result` or a `retcode`.
    fn run(step: Step, name: String, #[keywords] arguments: Data) -> Answer<Outcome> {
        let arguments = entries(Some(&arguments)).into_iter();
        let arguments: Vec<_> = arguments
            .map(|(name, value)| (python::str(&name), value))
            .collect();
        let calls = match arguments.iter().any(|(name, _)| name.contains('.')) {
            true => arguments
                .into_iter()
                .filter(|(name, _)| name.contains('.'))
                .map(listed_call)
                .collect(),
            false => vec![older_call(name, arguments)],
        };
        let mut outcome = Outcome::done("");
        let mut comments = Vec::new();
        for (key, function, arguments) in calls {
            dispatch::find(&step, &function).map_err(|failure| failure.to_string())?;
            if step.is_test() {
                outcome.result = None;
                comments.push(format!("Module function {function} is set to execute"));
                continue;
            }
            // Earlier calls have run, so no failure may hand the whole state to Salt.
            match dispatch::call_here(&step, &function, arguments) {
                Ok(called) => {
                    let value = to_json(&called.value);
                    if called.retcode != 0 || value == false || reports_failure(&value) {
                        outcome.result = Some(false);
                    }
                    outcome.changes.insert(key, value);
                    comments.push(format!("Module function {function} executed"));
                }
                Err(failure) => {
                    outcome.result = Some(false);
                    comments.push(format!("Module function {function} failed: {failure}"));
                }
            }
        }
        Ok(Outcome {
            comment: comments.join("\n"),
            ..outcome
        })
    }

    /// As `module.run`, but only when a state that it watches has changed something.
    fn wait(step: Step, name: String, #[keywords] arguments: Data) -> Answer<Outcome> {
        match step.is_triggered() {
            true => run(step, name, arguments),
            false => Ok(Outcome::done("")),
        }
    }

    /// The same as `module.wait`.
    fn watch(step: Step, name: String, #[keywords] arguments: Data) -> Answer<Outcome> {
        wait(step, name, arguments)
    }
);

/// The key of its result, the function, and its arguments.
type Call = (String, String, Arguments);

/// One function may stand twice, as `cmd.run:first` and `cmd.run:second`.
fn listed_call((key, given): (String, Data)) -> Call {
    let mut arguments = Arguments::default();
    for item in items(&given).unwrap_or_else(|| Vec::from_iter((!given.is_none()).then_some(given)))
    {
        match Dict::of(&item) {
            Some(named) => arguments.named.extend(
                named
                    .entries()
                    .into_iter()
                    .map(|(name, value)| (python::str(&name), value)),
            ),
            None => arguments.positional.push(item.clone()),
        }
    }
    let function = key.split(':').next().unwrap_or_default().to_owned();
    (key, function, arguments)
}

fn older_call(function: String, given: Vec<(String, Data)>) -> Call {
    let parameters = crate::catalog::FUNCTIONS
        .find(&function)
        .map(|known| (known.describe)());
    let takes = |name: &str| {
        parameters
            .iter()
            .flatten()
            .any(|parameter| parameter.name == name)
    };
    let mut arguments = Arguments::default();
    for (name, value) in given {
        match &*name {
            "m_name" | "m_names" | "m_fun" | "m_state" | "m_saltenv" => {
                arguments.named.push((name[2..].to_owned(), value))
            }
            "args" if !takes("args") => arguments.positional = items(&value).unwrap_or_default(),
            "kwargs" => arguments.named.extend(
                entries(Some(&value))
                    .into_iter()
                    .map(|(name, value)| (python::str(&name), value)),
            ),
            common if COMMON.contains(&common) && !takes(common) => {}
            _ => arguments.named.push((name, value)),
        }
    }
    ("ret".to_owned(), function, arguments)
}

fn reports_failure(value: &Value) -> bool {
    let says_so = |(name, value): (&String, &Value)| match &**name {
        "result" if *value == false => true,
        "retcode" => *value != 0 && !value.is_null(),
        _ => reports_failure(value),
    };
    value
        .as_object()
        .is_some_and(|mapping| mapping.iter().any(says_so))
}
