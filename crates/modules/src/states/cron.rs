//! States of crontabs.

use std::collections::HashMap;

use brine_edits::crontab::{Change, Crontab, Job, Schedule};
use brine_protocol::Value;
use brine_render::Data;
use parking_lot::Mutex;

use super::{Outcome, Step};
use crate::arguments::Parameter;
use crate::data::entries;
use crate::file::read_whole;
use crate::function::{Module, functions};
use crate::reply::Answer;
use crate::scope::Engine;
use crate::source::{Source, Verification};
use crate::user::Name;
use crate::{cron, diff};

pub(super) const MODULE: Module = Module {
    name: "cron",
    doc: "The crontabs of users, as [the functions of `cron`](functions.md#cron) keep them. A job is known by\n\
          its `identifier`, which is its command unless one is given. Give one, or a changed command\n\
          becomes a second job.",
    functions: &[],
    added: &[FUNCTIONS],
};

functions!(
    /// The command `name` is a job. `special` is a time such as `@reboot`, in the place of the other
    /// five. `commented` disables the job.
    fn present(
        step: Step,
        name: String,
        #[default("root")] user: Name,
        #[default("*")] minute: String,
        #[default("*")] hour: String,
        #[default("*")] daymonth: String,
        #[default("*")] month: String,
        #[default("*")] dayweek: String,
        comment: Option<String>,
        commented: bool,
        identifier: Identifier,
        special: Option<String>,
    ) -> Answer<Outcome> {
        let name = name.trim();
        let timed = Schedule::Timed([minute, hour, daymonth, month, dayweek]);
        let job = Job {
            schedule: special.map_or(timed, Schedule::Special),
            command: name.to_owned(),
            identifier: identifier.of(name).map(str::to_owned),
            comment,
            is_disabled: commented,
        };
        let subject = Subject {
            kind: "Cron",
            name,
            user,
        };
        subject.settle(&step, "present", |tab| cron::put(tab, &job))
    }

    /// There is no such job. One with a time such as `@reboot` is found only if `special` names that time.
    fn absent(
        step: Step,
        name: String,
        #[default("root")] user: Name,
        identifier: Identifier,
        special: Option<String>,
    ) -> Answer<Outcome> {
        let name = name.trim();
        let fits = |schedule: &Schedule| match schedule {
            Schedule::Special(found) => special.as_ref() == Some(found),
            Schedule::Timed(_) => special.is_none(),
        };
        let subject = Subject {
            kind: "Cron",
            name,
            user,
        };
        subject.settle(&step, "absent", |tab| {
            Ok(tab.remove_job(name, identifier.of(name), fits))
        })
    }

    /// The crontab sets the variable `name`.
    fn env_present(
        step: Step,
        name: String,
        value: Option<Value>,
        #[default("root")] user: Name,
    ) -> Answer<Outcome> {
        let name = name.trim();
        let subject = Subject {
            kind: "Cron env",
            name,
            user,
        };
        subject.settle(&step, "present", |tab| {
            cron::set_variable(tab, name, value.as_ref())
        })
    }

    /// The managed part of the crontab does not set the variable `name`.
    fn env_absent(step: Step, name: String, #[default("root")] user: Name) -> Answer<Outcome> {
        let name = name.trim();
        let subject = Subject {
            kind: "Cron env",
            name,
            user,
        };
        subject.settle(&step, "absent", |tab| Ok(tab.remove_variable(name)))
    }

    /// The whole crontab is the file `name`, which is a source as for `file.managed`. If `replace`
    /// is false, a crontab that is not empty stays.
    fn file(
        step: Step,
        name: Source,
        #[default("root")] user: Name,
        template: Option<Engine>,
        context: Option<Data>,
        #[default("True")] replace: bool,
        defaults: Option<Data>,
        check: Verification,
    ) -> Answer<Outcome> {
        let old = look(&step, &user)?;
        if !replace && !old.is_empty() {
            return Ok(Outcome::done(format!(
                "User {user} already has a crontab. No changes made"
            )));
        }
        let fetched = name.fetch(&step.scoped, &check)?;
        let variables = [entries(defaults.as_ref()), entries(context.as_ref())].concat();
        let content = match template {
            Some(Engine) => name.render(&step.scoped, &fetched, variables)?,
            None => read_whole(&fetched)?,
        };
        let mut new = String::from_utf8(content).map_err(|_| "the crontab is not UTF-8")?;
        if new.trim_end() == old.trim_end() {
            return Ok(Outcome::done(format!(
                "Crontab for user {user} is in the correct state"
            )));
        }
        if !new.is_empty() && !new.ends_with('\n') {
            new.push('\n');
        }
        let diff = diff::unified(old.as_bytes(), new.as_bytes(), step.room / 2);
        if step.is_test() {
            return Ok(Outcome::pending(format!(
                "Crontab for user {user} is set to be updated\n{diff}"
            )));
        }
        cron::write(&step, &user, new)?;
        Ok(Outcome::done(format!("Crontab for user {user} was updated")).with("diff", diff))
    }
);

enum Identifier {
    Command,
    None,
    Given(String),
}

impl Parameter for Identifier {
    const EXPECTED: &'static str = "text";

    fn from_value(value: Value) -> Option<Self> {
        Some(match value {
            Value::Bool(false) => Self::Command,
            Value::Null => Self::None,
            value => Self::Given(String::from_value(value)?),
        })
    }

    fn absent() -> Option<Self> {
        Some(Self::Command)
    }
}

impl Identifier {
    fn of<'a>(&'a self, command: &'a str) -> Option<&'a str> {
        match self {
            Self::Command => Some(command),
            Self::None => None,
            Self::Given(text) => Some(text.trim()).filter(|text| !text.is_empty()),
        }
    }
}

/// The text of each crontab that was read since the last change, by user.
#[derive(Default)]
struct Seen(Mutex<HashMap<String, String>>);

fn look(step: &Step, user: &Name) -> Answer<String> {
    // An earlier state may be about to install cron.
    if step.is_test() && step.context.which("crontab").is_none() {
        return Ok(String::new());
    }
    let seen = step.remember(|| Ok(Seen::default()))?;
    let mut texts = seen.0.lock();
    if let Some(text) = texts.get(&**user) {
        return Ok(text.clone());
    }
    let text = cron::read(step, user)?;
    texts.insert(user.to_string(), text.clone());
    Ok(text)
}

/// A job or a variable.
struct Subject<'a> {
    kind: &'static str,
    name: &'a str,
    user: Name,
}

impl Subject<'_> {
    fn settle(
        &self,
        step: &Step,
        goal: &str,
        edit: impl Fn(&mut Crontab) -> Answer<Change>,
    ) -> Answer<Outcome> {
        let Self { kind, name, user } = self;
        let mut change = edit(&mut Crontab::parse(&look(step, user)?))?;
        if change != Change::None && !step.is_test() {
            change = cron::edit(step, user, edit)?;
        }
        let (verb, place) = match change {
            Change::None => return Ok(Outcome::done(format!("{kind} {name} already {goal}"))),
            Change::Added => ("added", format!(" to {user}'s crontab")),
            Change::Updated => ("updated", String::new()),
            Change::Removed => ("removed", format!(" from {user}'s crontab")),
        };
        Ok(match step.is_test() {
            true => Outcome::pending(format!("{kind} {name} is set to be {verb}")),
            false => Outcome::done(format!("{kind} {name} {verb}{place}")).with(&**user, *name),
        })
    }
}
