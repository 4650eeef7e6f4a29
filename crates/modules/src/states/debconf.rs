//! The state of the answers that Debian's packages ask for.

use brine_edits::rows::word;
use brine_protocol::{Map, Value};

use super::{Outcome, Step};
use crate::arguments::Parameter;
use crate::function::{Module, functions, wait};
use crate::reply::{Answer, invalid};
use crate::text::{self, fields, plain};
use crate::tool::Tool;

pub(super) const MODULE: Module = Module {
    name: "debconf",
    doc: "The answers that Debian's packages ask for when they are installed.",
    functions: &[],
    added: &[FUNCTIONS],
};

/// The text of debconf's files of answers.
struct Database(String);

struct Selection<'a> {
    question: &'a str,
    kind: &'a str,
    value: String,
}

functions!(
    /// Sets answers for the package `name`. `data` maps each question to its `type` and `value`. The
    /// value of a `password` is never shown.
    fn set(step: Step, name: String, data: Map<String, Value>) -> Answer<Outcome> {
        let package = word("package", &name)?;
        let database = step.remember(|| Ok(Database::read()))?;
        let mut due = data
            .iter()
            .map(|(question, answer)| Selection::new(question, answer))
            .collect::<Answer<Vec<_>>>()?;
        due.retain(|selection| !database.has(package, selection));
        if due.is_empty() {
            return Ok(Outcome::done("All specified answers are already set"));
        }
        let outcome = step.change("Answers would be set", "Answers were set", || {
            let lines = due.iter().map(
                |Selection {
                     question,
                     kind,
                     value,
                 }| format!("{package} {question} {kind} {value}\n"),
            );
            let tool = Tool::new(&step, "debconf-set-selections")?.stdin(String::from_iter(lines));
            // It exits with 0 after a line that it skips, and its complaint may quote the value.
            let ended = wait(tool.run())?;
            if ended.retcode == 0 && !ended.stderr.contains("warning:") {
                return Ok(());
            }
            let secrets = due
                .iter()
                .filter(|one| one.kind == "password" && !one.value.is_empty());
            let said = secrets.fold(ended.stderr, |said, one| said.replace(&one.value, HIDDEN));
            Err(format!("debconf-set-selections failed: {said}").into())
        })?;
        let start = if step.is_test() { "New value: " } else { "" };
        Ok(outcome.with_all(due.iter().map(|one| {
            let shown = if one.kind == "password" {
                HIDDEN
            } else {
                &one.value
            };
            (one.question.to_owned(), format!("{start}{shown}").into())
        })))
    }
);

const HIDDEN: &str = "(password hidden)";

impl<'a> Selection<'a> {
    fn new(question: &'a str, answer: &'a Value) -> Answer<Self> {
        let refuse = |need| invalid(format!("the answer to {question} needs {need}"));
        let (kind, value) = answer["type"]
            .as_str()
            .zip(answer.get("value"))
            .ok_or_else(|| refuse("a `type` and a `value`"))?;
        let value = match value {
            _ if kind == "boolean" => bool::from_value(value.clone())
                .ok_or_else(|| refuse("True or False"))?
                .to_string(),
            Value::Array(choices) => Vec::from_iter(choices.iter().map(plain)).join(", "),
            Value::Null => String::new(),
            value => plain(value).trim().to_owned(),
        };
        // A last backslash would join the next line to this one.
        if value.contains(['\n', '\r', '\0']) || value.ends_with('\\') {
            return Err(refuse(
                "a value of one line that does not end in a backslash",
            ));
        }
        Ok(Self {
            question: word("question", question)?,
            kind: word("type", kind)?,
            value,
        })
    }
}

impl Database {
    fn read() -> Self {
        let files = ["config.dat", "passwords.dat"]
            .map(|name| text::read(format!("/var/cache/debconf/{name}")));
        Self(files.map(Option::unwrap_or_default).join("\n\n"))
    }

    fn has(&self, package: &str, selection: &Selection<'_>) -> bool {
        let start = format!("Name: {}\n", selection.question);
        let mut records = self
            .0
            .split("\n\n")
            .filter(|record| record.starts_with(&start));
        records.any(|record| {
            let field = |name| {
                fields(record)
                    .find(|(found, _)| *found == name)
                    .map(|(_, value)| value)
            };
            field("Value") == Some(&selection.value)
                && field("Owners")
                    .is_some_and(|owners| owners.split(", ").any(|owner| owner == package))
        })
    }
}
