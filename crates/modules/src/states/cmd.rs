//! States that run commands.

use brine_protocol::{Map, Value};
use brine_render::Data;

use super::{Outcome, Step};
use crate::arguments::Parameter;
use crate::cmd::{Invocation, Line, Script, Settings};
use crate::function::{Module, functions, wait as wait_for};
use crate::process::{Ended, Keep};
use crate::reply::Answer;
use crate::scope::Engine;
use crate::source::Source;
use crate::text::plain;

pub(super) const MODULE: Module = Module {
    name: "cmd",
    doc: "Runs commands, with the arguments of the function [`cmd.run`](functions.md#cmdrun). A command\n\
          counts as a change each time, so give it `creates`, `unless`, `onlyif` or `onchanges`.\n\n\
          With `stateful`, the command reports for itself. It prints a JSON object, or a last line such as\n\
          `changed=yes comment='two words'`. `stateful: [test_name: COMMAND]` names another for dry runs.",
    functions: &[],
    added: &[FUNCTIONS],
};

functions!(
    /// Runs `name` in a shell. It fails if the exit code is not 0.
    fn run(
        step: Step,
        name: String,
        settings: Settings,
        #[keyword] stateful: Stateful,
        #[keyword] template: Option<Engine>,
        #[keyword] user: Option<String>,
    ) -> Answer<Outcome> {
        let mut settings = settings;
        // Old trees name the user so. Running as root instead would be the worse guess.
        settings.runas = settings.runas.or(user);
        let cmd = match (step.is_test(), &stateful) {
            (false, _) => name,
            (true, Stateful::WithTest(command)) => command.clone(),
            (true, _) => {
                let outcome =
                    Outcome::pending(format!("Command \"{name}\" would have been executed"));
                return Ok(outcome.with_all(
                    matches!(stateful, Stateful::No).then(|| ("cmd".into(), name.into())),
                ));
            }
        };
        let comment = format!("Command \"{cmd}\" run");
        let invocation = Invocation {
            cmd: Line(cmd),
            settings,
            template,
        };
        let keep = invocation.keep(Keep::Both, Keep::Both);
        Ok(stateful.interpret(&step, wait_for(invocation.run(&step, keep))?.0, comment))
    }

    /// As `cmd.run`, but only when a state that it watches has changed something.
    fn wait(
        step: Step,
        name: String,
        settings: Settings,
        #[keyword] stateful: Stateful,
        #[keyword] template: Option<Engine>,
        #[keyword] user: Option<String>,
    ) -> Answer<Outcome> {
        match step.is_triggered() {
            true => run(step, name, settings, stateful, template, user),
            false => Ok(Outcome::done("")),
        }
    }

    /// Fetches a script and runs it, as the function `cmd.script` does. The script is `source`, or
    /// else the first word of `name`. Without `args`, it gets the other words of `name`.
    fn script(step: Step, call: ScriptCall) -> Answer<Outcome> {
        let ScriptCall {
            name,
            source,
            args,
            mut settings,
            script,
            stateful,
            user,
        } = call;
        settings.runas = settings.runas.or(user);
        let line = match (step.is_test(), &stateful) {
            (false, _) => &name,
            (true, Stateful::WithTest(command)) => command,
            (true, _) => {
                return Ok(Outcome::pending(format!(
                    "Command '{name}' would have been executed"
                )));
            }
        };
        let (first, rest) = line.split_once(' ').unwrap_or((line, ""));
        let source = if source.is_empty() {
            vec![Source::new(first)]
        } else {
            source
        };
        let source = Source::first(&step.scoped, &source)?.clone();
        let args = args.unwrap_or_else(|| rest.into());
        let (ended, _) = script.run(&step, source, Some(&args), settings, step.surplus())?;
        Ok(stateful.interpret(&step, ended, format!("Command '{name}' run")))
    }

    /// As `cmd.script`, but only when a state that it watches has changed something.
    fn wait_script(step: Step, call: ScriptCall) -> Answer<Outcome> {
        match step.is_triggered() {
            true => script(step, call),
            false => Ok(Outcome::done("")),
        }
    }
);

crate::arguments::parameters!(
    struct ScriptCall {
        name: String,
        source: Vec<Source>,
        args: Option<Data>,
        settings: Settings,
        script: Script,
        #[keyword]
        stateful: Stateful,
        #[keyword]
        user: Option<String>,
    }
);

enum Stateful {
    No,
    Yes,
    /// With the command for a dry run.
    WithTest(String),
}

impl Parameter for Stateful {
    const EXPECTED: &'static str = "True, False, or a list with `test_name`";
    const PLACEHOLDER: &'static str = "False";

    fn from_value(value: Value) -> Option<Self> {
        match value.get(0).unwrap_or(&value).get("test_name") {
            Some(command) => Some(Self::WithTest(plain(command).into_owned())),
            None => bool::from_value(value).map(|is_on| if is_on { Self::Yes } else { Self::No }),
        }
    }

    fn absent() -> Option<Self> {
        Some(Self::No)
    }
}

impl Stateful {
    fn interpret(&self, step: &Step, ended: Ended, comment: String) -> Outcome {
        let has_succeeded = ended.retcode == 0;
        let (stdout, stderr) = (ended.stdout.clone(), ended.stderr.clone());
        let Value::Object(output) = ended.into_value() else {
            return Outcome::failed(comment);
        };
        if matches!(self, Self::No) {
            return Outcome::new(Some(has_succeeded), comment).with_all(output);
        }
        let Some((mut report, rest)) = read_report(&stdout) else {
            let comment =
                "Failed parsing script output! Stdout must be JSON or a line of name=value pairs.";
            return Outcome::failed(comment).with_all(output);
        };
        let comment = report
            .shift_remove("comment")
            .map_or(stderr, |text| plain(&text).into_owned());
        let has_changed = report.get("changed").cloned().and_then(bool::from_value) == Some(true);
        let outcome = Outcome::new(
            Some(has_succeeded).filter(|ok| !(*ok && has_changed && step.is_test())),
            comment,
        );
        match has_changed {
            true => outcome
                .with_all(output)
                .with_all(report)
                .with("stdout", rest),
            false => outcome,
        }
    }
}

/// What a stateful command reports, and the output before that.
fn read_report(stdout: &str) -> Option<(Map<String, Value>, &str)> {
    if let Ok(report) = serde_json::from_str(stdout) {
        return Some((report, ""));
    }
    let (rest, last) = stdout.rsplit_once('\n').unwrap_or(("", stdout));
    let pair = |word: &String| {
        word.split_once('=')
            .map(|(name, value)| (name.to_owned(), value.into()))
    };
    Some((
        shlex::split(last)?
            .iter()
            .map(pair)
            .collect::<Option<_>>()?,
        rest,
    ))
}
