//! Decides who answers a call: Brine, the user's own function, or the host's Salt.
//!
//! A function of release 0.1.0 is always Brine's. Any other name went to the user's own function or
//! to Salt in that release, and keeps working as it did:
//!
//! 1. The user's own function wins.
//! 2. With `salt_call_fallback`, Salt gets a call with an argument that Brine's function lacks, and
//!    one that needs the tree or the pillar, until `native_states` is set.

use std::path::PathBuf;

use brine_protocol::{Call, Map, Value};
use brine_render::{Data, to_json};

use crate::arguments::{ArgumentError, Arguments};
use crate::function::{Function, Work, blocking, wait};
use crate::job::Job;
use crate::on_master;
use crate::reply::{Answer, Failure, Lacking, Reply, Returned, invalid, lacking};
use crate::{catalog, custom, salt_call};

/// The functions that use a shell for an operator, but not for a template or a state.
const SHELL_IF_TYPED: [&str; 10] = [
    "cmd.exec_code",
    "cmd.exec_code_all",
    "cmd.retcode",
    "cmd.run",
    "cmd.run_all",
    "cmd.run_bg",
    "cmd.run_stderr",
    "cmd.run_stdout",
    "cmd.script",
    "cmd.script_retcode",
];

enum Route {
    BuiltIn(&'static Function),
    Own(PathBuf),
    Salt,
}

/// May block, unless the function is of release 0.1.0.
fn route(job: &Job, name: &str) -> Answer<Route> {
    let config = &job.context.config;
    if let Some(program) = custom::find(&config.functions_dir, name)? {
        return Ok(Route::Own(program));
    }
    let is_of_states = ["beacons.", "event.", "pillar.", "schedule.", "state."]
        .iter()
        .any(|module| name.starts_with(module));
    let is_salts = is_of_states && name != "state.check" && job.context.leaves_states_to_salt();
    let built_in = catalog::FUNCTIONS.find(name).filter(|_| !is_salts);
    Ok(built_in.map_or(Route::Salt, Route::BuiltIn))
}

/// Answers a job's call.
pub(crate) async fn call(job: &Job, call: &Call) -> Reply {
    let answer = answer(job, call).await;
    answer.unwrap_or_else(|failure| Reply::of_failure(&call.function, &failure))
}

async fn answer(job: &Job, call: &Call) -> Answer<Reply> {
    let name = &call.function;
    let route = match catalog::FUNCTIONS.find(name) {
        Some(function) if catalog::is_released(name) => Route::BuiltIn(function),
        _ => {
            let (job, name) = (job.clone(), name.clone());
            blocking(move || route(&job, &name)).await?
        }
    };
    let answer = match route {
        Route::Own(program) => return custom::run(job, &program, call, Map::new()).await,
        Route::Salt if job.context.config.salt_fallback.is_some() => Err(lacking(name)),
        Route::Salt => Ok(Reply::unavailable(name)),
        Route::BuiltIn(function) => match prepare(job, name, function, Arguments::new(job, call)) {
            Ok(work) => work.run().await.map(Returned::into_reply),
            Err(error) if error.is::<ArgumentError>() => {
                let manual = function.manual(name);
                Ok(Reply::failed(format!(
                    "Passed invalid arguments to {name}: {error}\n\n{manual}"
                )))
            }
            Err(failure) => Err(failure),
        },
    };
    match (answer, &job.context.config.salt_fallback) {
        (Err(failure), Some(fallback)) if failure.is::<Lacking>() => {
            let (Ok(reply) | Err(reply)) = salt_call::run(job, fallback, call).await?;
            Ok(reply)
        }
        (answer, _) => answer,
    }
}

fn prepare(job: &Job, name: &str, function: &Function, arguments: Arguments<'_>) -> Answer<Work> {
    let may_ask_salt = job.context.config.salt_fallback.is_some();
    function.prepare(arguments).map_err(|error| match error {
        // Inside a template there is no earlier behaviour to keep.
        _ if may_ask_salt && (job.scope.is_some() || !catalog::is_released(name)) => lacking(name),
        ArgumentError::Unknown(_) => invalid(error.to_string()),
        error => error.into(),
    })
}

/// What a function gave to a template or a state.
pub(crate) struct Called {
    pub(crate) value: Data,
    pub(crate) retcode: i32,
}

/// Fails if nobody has the function. For a thread that may block.
pub(crate) fn find(job: &Job, name: &str) -> Answer<()> {
    if job.context.masters.is_some() {
        return on_master::may_call(name);
    }
    match route(job, name)? {
        Route::Salt if !job.scoped()?.salt_has("sys.list_functions", name)? => {
            Err(lacking_function(name))
        }
        _ => Ok(()),
    }
}

fn lacking_function(name: &str) -> Failure {
    lacking(format!("the function {name}"))
}

/// Answers the call of a template or a state. For a thread that may block.
pub(crate) fn call_here(
    job: &Job,
    name: &str,
    mut given: brine_render::Arguments,
) -> Answer<Called> {
    job.check()?;
    if SHELL_IF_TYPED.contains(&name) && !given.named.iter().any(|(name, _)| name == "python_shell")
    {
        given.named.push(("python_shell".into(), false.into()));
    }
    let as_call = || Call {
        function: name.to_owned(),
        args: given.positional.iter().map(to_json).collect(),
        kwargs: (given
            .named
            .iter()
            .map(|(name, value)| (name.clone(), to_json(value))))
        .collect(),
    };
    if let Some(masters) = &job.context.masters {
        on_master::may_call(name)?;
        if let Some(value) = on_master::call_on_master(&**masters, as_call, name) {
            return Ok(Called {
                value: value?,
                retcode: 0,
            });
        }
    }
    let returned = match route(job, name)? {
        Route::Own(program) => {
            wait(custom::run(job, &program, &as_call(), Map::new())).map(Into::into)
        }
        Route::Salt => Err(lacking_function(name)),
        Route::BuiltIn(function) => {
            prepare(job, name, function, Arguments::live(job, &given)).and_then(Work::run_here)
        }
    };
    let (value, retcode) = match returned {
        Err(failure) if failure.is::<Lacking>() && job.context.config.salt_fallback.is_some() => {
            Returned::from(job.scoped()?.ask_salt(&as_call())?).into_data()
        }
        returned => returned?.into_data(),
    };
    Ok(Called { value, retcode })
}

/// Has the host's Salt answer a call. What it says in place of a result is the error.
pub(crate) fn salt(job: &Job, call: &Call) -> Answer<Reply> {
    let fallback = job.context.config.salt_fallback.as_ref();
    let fallback = fallback.ok_or_else(|| lacking_function(&call.function))?;
    let said = |reply: Reply| match reply.value {
        Value::String(text) => text.into(),
        other => other.to_string().into(),
    };
    wait(salt_call::run(job, fallback, call))?.map_err(said)
}
