//! Runs a function that Brine lacks through the host's `salt-call`.

use std::mem;

use brine_config::{SaltFallback, StateSource};
use brine_os::trust::{self, Writers};
use brine_protocol::{Call, Value};
use brine_yaml::{Emitter, Quoting};
use tokio::process::Command;

use crate::function::blocking;
use crate::job::Job;
use crate::process::{self, Ended, Plan};
use crate::reply::{Answer, Reply};
use crate::{custom, text};

/// How the line with the result starts. A Salt module may have printed anything before it.
const OPENING: &str = "{\"local\":";

/// The inner error is what Salt said in place of a result.
pub(crate) async fn run(
    job: &Job,
    fallback: &SaltFallback,
    call: &Call,
) -> Answer<Result<Reply, Reply>> {
    if !custom::is_dotted(&call.function) {
        return Ok(Err(Reply::unavailable(&call.function)));
    }
    let name = fallback.program.to_string_lossy();
    let program = job.context.which(&name).ok_or_else(|| {
        format!(
            "Brine has no {}, and cannot fall back on Salt, as this host has no {name}; \
             install Salt, or set `salt_call`",
            call.function
        )
    })?;
    trust::check(program.as_ref(), Writers::Group)
        .map_err(|cause| format!("refused to run {name}: {cause}"))?;
    let mut command = Command::new(program);
    command
        .arg("--args-stdin")
        .current_dir("/")
        .env("PATH", job.context.path_variable());
    let input = input(fallback, call);
    let plan = Plan {
        stdin: Some(&input),
        ..Plan::default()
    };
    let ended = process::run(job, command, plan).await?;
    let function = call.function.clone();
    blocking(move || Ok(interpret(&function, ended))).await
}

/// The arguments for `salt-call`, one on each line. They are not on its command line, where every
/// user of the host could read them. The options are repeated here, as Salt resets any that are
/// not.
fn input(fallback: &SaltFallback, call: &Call) -> String {
    let mut lines = "--metadata\n--out=json\n--out-indent=-1\n--log-level=error\n".to_owned();
    if let Some(folder) = &fallback.config_dir {
        lines += &format!("--config-dir={}\n", folder.display());
    }
    if fallback.source == StateSource::Local {
        lines += "--local\n";
    }
    lines += &format!("--\n{}\n", call.function);
    for argument in call.to_list() {
        lines += &format!("{}\n", Emitter::one_line(Quoting::Ascii).display(&argument));
    }
    lines
}

fn interpret(function: &str, mut ended: Ended) -> Result<Reply, Reply> {
    ended.stderr = without_python_warnings(&ended.stderr);
    ended.trim();
    let failure = if ended.retcode == 0 { 1 } else { ended.retcode };
    let last_line = ended.stdout.rsplit('\n').next().unwrap_or_default();
    let document = last_line.find(OPENING).map(|start| &last_line[start..]);
    let cause = match document.map(serde_json::from_str::<Value>) {
        Some(Ok(mut document)) => {
            let mut field = |name| document["local"].get_mut(name).map(Value::take);
            let retcode = field("retcode").as_ref().map(retcode);
            return match (field("return"), retcode) {
                (Some(value), Some(retcode)) => Ok(Reply::new(value, retcode)),
                // Salt has no such function, and has printed the manuals of those whose names start
                // like it.
                _ => Err(Reply::unavailable(function)),
            };
        }
        _ if ended.is_cut => "ERROR: salt-call's result is over `max_return_bytes`".to_owned(),
        Some(Err(error)) => format!("ERROR: cannot read salt-call's result: {error}"),
        None if ended.stderr.is_empty() && ended.stdout.is_empty() => {
            format!(
                "ERROR: salt-call ended with {} and no result",
                ended.retcode
            )
        }
        None => format!("{}\n{}", ended.stderr, ended.stdout)
            .trim()
            .to_owned(),
    };
    Err(Reply::new(cause, failure))
}

/// Drops the warnings that Salt's libraries print as they load. They would bury the error that
/// scripts match on.
fn without_python_warnings(stderr: &str) -> String {
    let mut follows_warning = false;
    let is_kept = |line: &&str| {
        let is_warning = line.starts_with('/') && line.contains("DeprecationWarning: ");
        let is_quoted_source =
            mem::replace(&mut follows_warning, is_warning) && line.starts_with("  ");
        !is_warning && !is_quoted_source
    };
    stderr.split_inclusive('\n').filter(is_kept).collect()
}

/// A Salt function can put any value there, and only a false one is success.
fn retcode(value: &Value) -> i32 {
    match &*text::plain(value) {
        "False" | "None" => 0,
        other => other.parse().unwrap_or(1),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn reply(stdout: &str, stderr: &str, retcode: i32) -> (Value, i32) {
        let ended = Ended {
            stdout: stdout.into(),
            stderr: stderr.into(),
            retcode,
            ..Ended::default()
        };
        let (Ok(Reply { value, retcode }) | Err(Reply { value, retcode })) =
            interpret("a.b", ended);
        (value, retcode)
    }

    #[test]
    fn the_result_is_found_behind_what_a_module_printed() {
        let stdout = "noise\nmore{\"local\": {\"return\": {\"local\": 1}, \"retcode\": 256}}\n";
        assert_eq!(reply(stdout, "[ERROR] x", 1), (json!({"local": 1}), 256));
    }

    #[test]
    fn no_result_is_never_a_success() {
        assert_eq!(
            reply("usage", "/a.py:1: DeprecationWarning: b\n  c\nbroken\n", 2),
            (json!("broken\nusage"), 2)
        );
        for stdout in ["", "{\"local\": NaN}", "{\"local\": 1}", "{\"local\": {}}"] {
            assert_eq!(reply(stdout, "", 0).1, 1, "{stdout}");
        }
    }
}
