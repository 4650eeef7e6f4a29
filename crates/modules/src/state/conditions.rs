//! `onlyif`, `unless`, `creates` and `check_cmd`.

use std::path::Path;

use brine_render::{Arguments, Data, Dict, items, merge, python};
use brine_states::{Outcome, State};

use crate::data::entries;
use crate::dispatch;
use crate::reply::{Answer, invalid};
use crate::states::Step;

/// The arguments of a state that its conditions run with too.
const SHARED: [&str; 8] = [
    "cwd",
    "env",
    "prepend_path",
    "runas",
    "shell",
    "success_retcodes",
    "timeout",
    "umask",
];

fn listed(state: &State, name: &str) -> Vec<Data> {
    let one_or_all = |value: &Data| items(value).unwrap_or_else(|| vec![value.clone()]);
    state.argument(name).map(one_or_all).unwrap_or_default()
}

/// Why the state is not to be applied, if it is not. The cheapest check comes first.
pub(super) fn reason_to_skip(step: &Step) -> Answer<Option<String>> {
    let state = &step.task.state;
    let paths = listed(state, "creates");
    if !paths.is_empty()
        && paths
            .iter()
            .all(|path| Path::new(&python::str(path)).exists())
    {
        return Ok(Some(match &paths[..] {
            [only] => format!("{only} exists"),
            _ => "All files in creates exist".to_owned(),
        }));
    }
    let unless = listed(state, "unless");
    Ok(if !all_hold(step, &listed(state, "onlyif"))? {
        Some("onlyif condition is false".to_owned())
    } else if !unless.is_empty() && all_hold(step, &unless)? {
        Some("unless condition is true".to_owned())
    } else {
        None
    })
}

/// Lets `check_cmd` decide whether the state has succeeded.
pub(super) fn check(step: &Step, mut outcome: Outcome) -> Answer<Outcome> {
    let commands = listed(&step.task.state, "check_cmd");
    if !commands.is_empty() {
        let has_passed = all_hold(step, &commands)?;
        let verdict = if has_passed { "succeeded" } else { "failed" };
        outcome.result = Some(has_passed);
        outcome.comment = format!("check_cmd determined the state {verdict}");
    }
    Ok(outcome)
}

fn all_hold(step: &Step, conditions: &[Data]) -> Answer<bool> {
    for condition in conditions {
        let holds = match (condition.as_str(), Dict::of(condition)) {
            (Some(_), _) => command_succeeds(step, condition)?,
            (_, Some(_)) => function_agrees(step, condition)?,
            // A template may have made the decision already.
            _ => condition.is_true(),
        };
        if !holds {
            return Ok(false);
        }
    }
    Ok(true)
}

fn command_succeeds(step: &Step, command: &Data) -> Answer<bool> {
    let state = &step.task.state;
    let excluded = listed(state, "cmd_opts_exclude");
    let mut named = vec![("python_shell".to_owned(), true.into())];
    for name in SHARED
        .into_iter()
        .filter(|name| !excluded.contains(&(*name).into()))
    {
        // For another module these names mean other things: `shell` may be a user's `nologin`.
        let is_meant = state.module == "cmd" || !matches!(name, "shell" | "timeout");
        named.extend(
            state
                .argument(name)
                .filter(|_| is_meant)
                .map(|value| (name.to_owned(), value.clone())),
        );
    }
    if let ("cmd", None, Some(user)) = (
        &*state.module,
        state.argument("runas"),
        state.argument("user"),
    ) {
        named.push(("runas".to_owned(), user.clone()));
    }
    let has_user = named.iter().any(|(name, _)| name == "runas");
    let cwd = named.iter().find(|(name, _)| name == "cwd");
    // An earlier state may be going to make the folder. Until then the command cannot succeed.
    if cwd.is_some_and(|(_, cwd)| !Path::new(&python::str(cwd)).is_dir()) {
        return Ok(false);
    }
    let mut job = crate::job::Job::clone(step);
    (job.runas, job.umask) = (None, None);
    let arguments = Arguments {
        positional: vec![command.clone()],
        named,
    };
    match dispatch::call_here(&job, "cmd.retcode", arguments) {
        Err(_) if step.task.is_test && has_user => Ok(false),
        called => Ok(called?.retcode == 0),
    }
}

fn function_agrees(step: &Step, condition: &Data) -> Answer<bool> {
    let (mut function, mut key, mut arguments) = (None, None, Arguments::default());
    for (name, value) in entries(Some(condition)) {
        match &*python::str(&name) {
            "fun" => function = Some(python::str(&value)),
            "get_return" => key = Some(python::str(&value)),
            "args" => arguments.positional = items(&value).unwrap_or_else(|| vec![value]),
            name => arguments.named.push((name.to_owned(), value)),
        }
    }
    let function = function.ok_or_else(|| invalid("a condition that is a mapping needs `fun`"))?;
    let called = dispatch::call_here(step, &function, arguments)?;
    let value = match key {
        Some(key) => merge::traverse(&called.value, &key, ":").unwrap_or_default(),
        None => called.value,
    };
    Ok(called.retcode == 0 && value.is_true())
}
