//! Shows and changes the minion's schedule. The daemon runs it.

mod store;

use brine_protocol::{Map, Timestamp, Value};
use brine_render::{Data, to_json};
use brine_schedule::{Entry, Timetable};
use serde_json::json;

pub(crate) use self::store::Added;
pub use self::store::{Declared, time_zone};
use crate::function::{Module, functions, wait};
use crate::job::Job;
use crate::reply::{Answer, Reply, invalid};

pub(crate) const MODULE: Module = Module {
    name: "schedule",
    doc: "The minion's [schedule](schedules.md). Its entries come from the config, the pillar and `schedule.add`; of two\n\
          with one name, the later in that list counts. A change is stored, and counts within a second.",
    functions: &[],
    added: &[FUNCTIONS],
};

functions!(
    /// Returns the entries by name, as YAML text unless `return_yaml` is `False`. Without `show_disabled`, only
    /// those that are enabled. `where` is `opts` or `pillar` for the entries of that place alone. An entry that cannot run has an `error`.
    fn list(
        job: Job,
        _show_all: bool,
        #[default("True")] show_disabled: bool,
        r#where: Option<String>,
        #[default("True")] return_yaml: bool,
    ) -> Answer<Reply> {
        let (of_pillar, mut all) = (declared(&job)?.schedule, entries(&job)?);
        all.retain(|name, entry| {
            let is_here = r#where
                .as_deref()
                .is_none_or(|place| (place == "pillar") == of_pillar.contains_key(name));
            is_here && entry.is_object() && (show_disabled || entry["enabled"] != false)
        });
        for (name, entry) in &mut all {
            if let Err(cause) = Entry::read(entry, &time_zone) {
                entry["error"] = cause.into();
            }
            entry["enabled"] = (entry["enabled"] != false).into();
            entry["name"] = name.as_str().into();
        }
        Ok(Reply::data(match (return_yaml, all.is_empty()) {
            (_, true) => json!({"schedule": {}}),
            (true, _) => format!(
                "{}\n",
                brine_yaml::Emitter::for_people(Some(2)).display(&json!({ "schedule": all }))
            )
            .into(),
            (false, _) => all.into(),
        }))
    }

    /// Adds an entry. The further arguments are its fields, such as `function=state.apply hours=1`.
    fn add(
        job: Job,
        name: String,
        #[keyword] test: bool,
        #[keywords] fields: Data,
    ) -> Answer<Value> {
        if entries(&job)?.contains_key(&name) {
            return Ok(said(
                false,
                format!("Job {name} already exists in schedule."),
            ));
        }
        let written = checked(to_json(&fields))?;
        let (entry, id) = (
            Entry::read(&written, &time_zone)?,
            job.context.config.id.as_str(),
        );
        if entry.is_enabled
            && !entry.runs_on_start
            && Timetable::default()
                .next_start(&name, &entry, id, Timestamp::now())
                .is_none()
        {
            return Err(invalid(
                "all its moments have passed, so it would never run",
            ));
        }
        put(&job, &name, written, test)?;
        Ok(changed(test, &name, "added"))
    }

    /// Changes the given fields of an entry. A new interval, `cron`, `when` or `once` replaces the old.
    fn modify(
        job: Job,
        name: String,
        #[keyword] test: bool,
        #[keywords] fields: Data,
    ) -> Answer<Value> {
        const TIMING: [&str; 7] = [
            "seconds", "minutes", "hours", "days", "cron", "when", "once",
        ];
        let (Some(Value::Object(mut entry)), Value::Object(fields)) =
            (entries(&job)?.remove(&name), to_json(&fields))
        else {
            return Ok(missing(&name));
        };
        let is_timed_anew = TIMING.iter().any(|field| fields.contains_key(*field));
        entry.retain(|field, _| !(is_timed_anew && TIMING.contains(&field.as_str())));
        entry.extend(normal(fields));
        put(&job, &name, checked(entry.into())?, test)?;
        Ok(changed(test, &name, "modified"))
    }

    /// Removes an entry that was added. One of the config or the pillar can only be disabled.
    fn delete(job: Job, name: String, #[keyword] test: bool) -> Answer<Value> {
        if !Added::read(&job.context.config)?
            .entries
            .contains_key(&name)
        {
            return Ok(match entries(&job)?.contains_key(&name) {
                true => said(
                    false,
                    format!(
                        "Job {name} is in the config or the pillar; remove it there, or disable it."
                    ),
                ),
                false => missing(&name),
            });
        } else if !test {
            Added::edit(&job.context.config, |added| added.remove(&name))?;
        }
        Ok(changed(test, &name, "removed"))
    }

    /// Removes every entry that was added, and enables all that was disabled.
    fn purge(job: Job) -> Answer<Value> {
        Added::edit(&job.context.config, |added| *added = Added::default())?;
        Ok(said(true, "Deleted the jobs that were added.".into()))
    }

    /// Lets an entry run again.
    fn enable_job(job: Job, name: String) -> Answer<Value> {
        switch(&job, name, true)
    }

    /// Keeps an entry from running, wherever it comes from.
    fn disable_job(job: Job, name: String) -> Answer<Value> {
        switch(&job, name, false)
    }

    /// Undoes `schedule.disable`.
    fn enable(job: Job) -> Answer<Value> {
        Added::edit(&job.context.config, |added| added.is_off = false)?;
        Ok(said(true, "Enabled schedule on minion.".into()))
    }

    /// Keeps every entry from running.
    fn disable(job: Job) -> Answer<Value> {
        Added::edit(&job.context.config, |added| added.is_off = true)?;
        Ok(said(true, "Disabled schedule on minion.".into()))
    }

    /// Runs an entry's function now, and returns its result. A disabled one needs `force`.
    fn run_job(job: Job, name: String, force: bool) -> Answer<Reply> {
        Ok(match entry(&job, &name)? {
            None => missing(&name).into(),
            Some(entry) if !entry.is_enabled && !force => {
                said(false, format!("Job {name} is disabled.")).into()
            }
            Some(entry) if entry.call.function.contains("schedule.run_job") => {
                return Err(invalid("that entry would run itself"));
            }
            Some(entry) => wait(crate::dispatch::call(&job, &entry.call)),
        })
    }

    /// Returns when an entry next starts, in UTC, under `next_fire_time`.
    fn show_next_fire_time(job: Job, name: String) -> Answer<Value> {
        let (id, now) = (job.context.config.id.as_str(), Timestamp::now());
        Ok(entry(&job, &name)?.map_or_else(
            || missing(&name),
            |entry| {
                let next = Timetable::default().next_start(&name, &entry, id, now);
                json!({"next_fire_time": next.map(|next| next.to_string()), "result": true})
            },
        ))
    }

    /// Does nothing, as each change is stored at once.
    fn save() -> Answer<Value> {
        Ok(said(true, "Schedule (non-pillar items) saved.".into()))
    }
);

pub(crate) mod beacons {
    use super::{Answer, Job, Module, Reply, declared, functions};

    pub(crate) const MODULE: Module = Module {
        name: "beacons",
        doc: "The minion's [beacons](events.md#beacons), which come from its config and its pillar.",
        functions: &[],
        added: &[FUNCTIONS],
    };

    functions!(
        /// Returns the names of the beacons that Brine has.
        fn list_available(_return_yaml: bool) -> Answer<[&'static str; 5]> {
            Ok(["diskusage", "inotify", "load", "memusage", "service"])
        }

        /// Returns each beacon's settings, by its name.
        fn list(job: Job, _return_yaml: bool) -> Answer<Reply> {
            Ok(Reply::data(
                declared(&job)?.all_beacons(&job.context.config),
            ))
        }
    );
}

fn declared(job: &Job) -> Answer<Declared> {
    Ok(Declared::of(&job.scoped()?.pillar()?))
}

pub(crate) fn entries(job: &Job) -> Answer<Map<String, Value>> {
    declared(job)?.whole_schedule(&job.context.config)
}

fn entry(job: &Job, name: &str) -> Answer<Option<Entry>> {
    Ok(entries(job)?
        .get(name)
        .map(|entry| Entry::read(entry, &time_zone))
        .transpose()?)
}

/// With the names that a config has for the arguments.
fn normal(fields: Map<String, Value>) -> impl Iterator<Item = (String, Value)> {
    let renamed = fields
        .into_iter()
        .map(|(name, value)| (name.trim_start_matches("job_").to_owned(), value));
    renamed.filter(|(name, _)| name != "persist")
}

pub(crate) fn checked(fields: Value) -> Answer<Value> {
    let entry = Value::from_iter(normal(fields.as_object().cloned().unwrap_or_default()));
    Entry::read(&entry, &time_zone).map_err(invalid)?;
    Ok(entry)
}

pub(crate) fn put(job: &Job, name: &str, entry: Value, is_test: bool) -> Answer<()> {
    match is_test {
        _ if name == "enabled" => Err(invalid("`enabled` cannot name an entry")),
        true => Ok(()),
        false => Added::edit(&job.context.config, |added| {
            drop(added.entries.insert(name.to_owned(), entry))
        }),
    }
}

pub(crate) fn switch(job: &Job, name: String, is_on: bool) -> Answer<Value> {
    if !entries(job)?.contains_key(&name) {
        return Ok(missing(&name));
    }
    Added::edit(&job.context.config, |added| {
        _ = added.switches.insert(name.clone(), is_on)
    })?;
    Ok(changed(
        false,
        &name,
        if is_on { "enabled" } else { "disabled" },
    ))
}

fn said(result: bool, comment: String) -> Value {
    json!({"comment": comment, "result": result})
}

fn missing(name: &str) -> Value {
    said(false, format!("Job {name} does not exist."))
}

fn changed(is_test: bool, name: &str, what: &str) -> Value {
    match is_test {
        true => said(true, format!("Job {name} would be {what}.")),
        false => {
            json!({"changes": {name: what}, "comment": format!("Job {name} is {what}."), "result": true})
        }
    }
}
