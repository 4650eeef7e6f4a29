//! Applies one state: its conditions, its function and its retries.

use std::time::Duration;

use brine_os::log::Chain;
use brine_protocol::{Call, Map, Value};
use brine_render::{Data, Dict, to_json};
use brine_states::{Outcome, State};
use serde_json::json;

use super::conditions;
use crate::arguments::Arguments;
use crate::custom;
use crate::function::{Function, wait};
use crate::reply::{Answer, Lacking, lacking};
use crate::states::{STATES, Step, salt_takes};

/// The arguments that any state may have, beside those that place it among the others.
pub(crate) const COMMON: [&str; 20] = [
    "aggregate",
    "check_cmd",
    "cmd_opts_exclude",
    "creates",
    "cwd",
    "env",
    "fire_event",
    "onlyif",
    "prepend_path",
    "reload_grains",
    "reload_modules",
    "reload_pillar",
    "retry",
    "runas",
    "saltenv",
    "success_retcodes",
    "test",
    "timeout",
    "umask",
    "unless",
];

const MAX_ATTEMPTS: i64 = 10_000;

pub(super) fn take(step: &Step) -> Outcome {
    let state = &step.task.state;
    let retry = state
        .argument("retry")
        .filter(|retry| retry.is_true() && !step.task.is_test);
    let setting = |name| retry.and_then(Dict::of)?.get(name);
    let number = |name, usual| {
        setting(name)
            .and_then(|value| value.as_i64())
            .unwrap_or(usual)
            .max(0)
    };
    let attempts = if retry.is_some() {
        number("attempts", 2).min(MAX_ATTEMPTS)
    } else {
        1
    };
    let until = Some(setting("until").is_none_or(|until| until.is_true()));

    let mut outcome = attempt(step);
    for number_of_last in 1..attempts {
        let seconds =
            number("interval", 30).saturating_add(rand::random_range(0..=number("splay", 0)));
        if outcome.result == until
            || step
                .pause(Duration::from_secs(seconds.unsigned_abs()))
                .is_err()
        {
            break;
        }
        let Outcome {
            result, comment, ..
        } = outcome;
        outcome = attempt(step);
        let result = crate::text::plain(&result.into()).into_owned();
        outcome.comment = format!(
            "Attempt {number_of_last}: Returned a result of \"{result}\", with the following comment: \"{comment}\"\n{}",
            outcome.comment
        );
    }
    if outcome.has_changes() && state.argument("reload_pillar").is_some_and(Data::is_true) {
        step.scoped.forget_pillar();
    }
    crate::states::event::fire_result(step, &mut outcome);
    outcome
}

fn attempt(step: &Step) -> Outcome {
    let outcome = conditions::reason_to_skip(step).and_then(|reason| match reason {
        Some(reason) => Ok(Outcome::done(reason)),
        None if step.task.is_test || checks_itself(&step.task.state) => apply(step),
        None => conditions::check(step, apply(step)?),
    });
    let outcome = outcome.unwrap_or_else(|failure| Outcome::failed(Chain(&*failure).to_string()));
    if !step.task.is_test && (outcome.has_changes() || outcome.has_failed()) {
        step.forget();
    }
    outcome
}

/// For these, `check_cmd` tests the new content before it takes the old one's place.
fn checks_itself(state: &State) -> bool {
    state.module == "file" && matches!(&*state.function, "managed" | "serialize")
}

fn apply(step: &Step) -> Answer<Outcome> {
    let state = &step.task.state;
    let name = format!("{}.{}", state.module, state.function);
    let own = state
        .arguments
        .iter()
        .filter(|(name, _)| !State::is_for_planning(name));
    let own = own.map(|(name, value)| (name.clone(), value.clone()));
    let named: Vec<_> = [("name".to_owned(), Data::from(&state.name))]
        .into_iter()
        .chain(own)
        .collect();
    if let Some(program) = custom::find(&step.scoped.config().states_dir, &name)? {
        return executable(step, &program, &name, &named);
    }
    let outcome = match STATES.find(&name) {
        _ if named.iter().any(|(_, value)| is_slot(value)) => Err(lacking("slots")),
        Some(function) => step.alone(|| built_in(step, &name, function, named.clone())),
        None => Err(lacking(format!("the state {name}"))),
    };
    match outcome {
        Err(failure) if failure.is::<Lacking>() && step.context.config.salt_fallback.is_some() => {
            through_salt(step, &named)
        }
        outcome => outcome,
    }
}

fn is_slot(value: &Data) -> bool {
    value
        .as_str()
        .is_some_and(|text| text.starts_with("__slot__:"))
}

/// Trees pass arguments that mean nothing, and Salt ignores those. One that means something to Salt
/// is never ignored.
fn built_in(
    step: &Step,
    name: &str,
    function: &Function,
    named: Vec<(String, Data)>,
) -> Answer<Outcome> {
    let given = brine_render::Arguments {
        positional: Vec::new(),
        named,
    };
    let mut arguments = Arguments::live(step, &given);
    let work = (function.bind)(&mut arguments).map_err(|error| {
        match step.context.config.salt_fallback {
            Some(_) => lacking(name),
            None => format!("Passed invalid arguments to {name}: {error}").into(),
        }
    })?;
    let unused: Vec<_> = arguments.unused().collect();
    if let Some(argument) = unused.iter().find(|argument| salt_takes(name, argument)) {
        return Err(lacking(format!("the argument '{argument}' of {name}")));
    }
    let mut outcome = Outcome::try_from(work.run_here()?.into_reply().value)?;
    // A template gets them as variables.
    let is_templated = step.task.state.argument("template").is_some();
    let ignored = unused
        .iter()
        .filter(|argument| !COMMON.contains(argument) && **argument != "name" && !is_templated);
    outcome.warnings.extend(
        ignored.map(|argument| format!("{name} has no argument '{argument}', so it is ignored")),
    );
    Ok(outcome)
}

/// Without the arguments that Brine has acted on already.
fn to_call(function: &str, named: &[(String, Data)]) -> Call {
    let is_spent = |name: &str| matches!(name, "creates" | "onlyif" | "retry" | "test" | "unless");
    let named = named.iter().filter(|(name, _)| !is_spent(name));
    Call {
        function: function.to_owned(),
        args: Vec::new(),
        kwargs: named
            .map(|(name, value)| (name.clone(), to_json(value)))
            .collect(),
    }
}

fn executable(
    step: &Step,
    program: &std::path::Path,
    name: &str,
    named: &[(String, Data)],
) -> Answer<Outcome> {
    let more = [
        ("test", step.task.is_test),
        ("triggered", step.is_triggered()),
    ];
    let more = Map::from_iter(more.map(|(name, flag)| (name.to_owned(), flag.into())));
    match wait(custom::run(step, program, &to_call(name, named), more))? {
        reply if reply.value.is_object() => {
            let outcome = Outcome::try_from(reply.value);
            let mut outcome =
                outcome.map_err(|cause| format!("{name} printed a mapping, but {cause}"))?;
            if reply.retcode != 0 && !outcome.has_failed() {
                outcome.result = Some(false);
                outcome
                    .warnings
                    .push(format!("{name} ended with {}", reply.retcode));
            }
            Ok(outcome)
        }
        reply => Err(format!(
            "{name} must print a JSON object with `result`. It ended with {} and printed: {}",
            reply.retcode,
            crate::text::plain(&reply.value)
        )
        .into()),
    }
}

/// Salt reacts to a watched change in a call of its own, and only if the state changed nothing.
fn through_salt(step: &Step, named: &[(String, Data)]) -> Answer<Outcome> {
    let state = &step.task.state;
    let single = |function: &str, more: Option<(&str, &str)>| -> Answer<Outcome> {
        // `state.single` would hand `pillar` on to the state as an argument.
        let mut arguments = to_call(function, named).kwargs;
        arguments.extend(more.map(|(name, value)| (name.to_owned(), value.into())));
        let pairs = arguments.into_iter().map(|pair| Value::from_iter([pair]));
        let items: Vec<_> = pairs.chain([function.into()]).collect();
        let declaration =
            json!({&state.module: items, "__env__": state.environment, "__sls__": state.sls});
        let mut call = Call::from_list("state.high", &[]);
        call.args.push(json!({&state.id: declaration}));
        let overlay = step
            .scoped
            .scope
            .overlay
            .as_ref()
            .map(|pillar| ("pillar", to_json(pillar)));
        let run = [
            ("test", step.task.is_test.into()),
            ("saltenv", state.environment.as_str().into()),
            ("queue", true.into()),
        ];
        let extra = run.into_iter().chain(overlay);
        call.kwargs
            .extend(extra.map(|(name, value): (&str, Value)| (name.to_owned(), value)));
        match step.scoped.ask_salt(&call)?.value {
            Value::Object(states) => {
                Ok(states.into_values().next().unwrap_or_default().try_into()?)
            }
            said => Err(format!("Salt did not apply it: {}", crate::text::plain(&said)).into()),
        }
    };
    let own = (!step.task.is_reaction)
        .then(|| single(&state.function, None))
        .transpose()?;
    let may_react = step.is_triggered()
        && own
            .as_ref()
            .is_none_or(|own| !own.has_changes() && !own.has_failed());
    if may_react
        && step.scoped.salt_has(
            "sys.list_state_functions",
            &format!("{}.mod_watch", state.module),
        )?
    {
        return single("mod_watch", Some(("sfun", &state.function)));
    }
    Ok(own.unwrap_or_else(|| Outcome::done("This state has no reaction to changes")))
}
