//! One entry of a schedule, as Salt's configs write it.

use std::collections::BTreeMap;
use std::time::Duration;

use brine_protocol::{Call, Map, Timestamp, Value};
use jiff::tz::TimeZone;

use crate::timing::{self, Rule};

const MAX_ENTRIES: usize = 1_000;
const MAX_SPLAY_SECONDS: f64 = 86_400.0;

/// Ten years.
const MAX_SECONDS: f64 = 315_360_000.0;

/// Finds a time zone by its name. `None` asks for that of an entry which names none.
pub type Zones<'a> = &'a dyn Fn(Option<&str>) -> Option<TimeZone>;

#[derive(Clone, Debug)]
pub struct Entry {
    pub call: Call,
    pub is_enabled: bool,
    /// No run starts while so many are under way.
    pub max_running: usize,
    /// Whether the masters are sent its return.
    pub returns: bool,
    pub metadata: Map<String, Value>,
    /// Whether it runs whenever the minion starts.
    pub runs_on_start: bool,
    /// Whether one run makes up for the moments that were missed.
    pub(crate) catches_up: bool,
    pub(crate) rules: Vec<Rule>,
    pub(crate) zone: TimeZone,
    /// The least and the most by which a run comes after its moment.
    pub(crate) splay: (Duration, Duration),
    pub(crate) after: Option<Timestamp>,
    pub(crate) until: Option<Timestamp>,
    /// Differs whenever its moments do.
    pub(crate) timing: String,
}

/// The entries that can be used, and a sentence on each that cannot.
#[derive(Debug, Default)]
pub struct Schedule {
    pub entries: BTreeMap<String, Entry>,
    pub faults: Vec<String>,
}

impl Schedule {
    /// `enabled: False` beside the entries switches all of them off.
    pub fn read(written: &Map<String, Value>, zones: Zones<'_>) -> Self {
        let mut schedule = Self::default();
        let is_on = written.get("enabled") != Some(&Value::Bool(false));
        for (name, fields) in written.iter().filter(|(name, _)| *name != "enabled") {
            match Entry::read(fields, zones) {
                Ok(_) if schedule.entries.len() >= MAX_ENTRIES => {
                    schedule.faults.push(format!(
                        "a schedule has at most {MAX_ENTRIES} entries, so {name:?} does not run"
                    ));
                }
                Ok(entry) => {
                    let is_enabled = entry.is_enabled && is_on;
                    schedule.entries.insert(
                        name.clone(),
                        Entry {
                            is_enabled,
                            ..entry
                        },
                    );
                }
                Err(cause) => schedule.faults.push(format!(
                    "the schedule's entry {name:?} does not run: {cause}"
                )),
            }
        }
        schedule
    }
}

/// The fields that nothing has asked for yet.
struct Fields(Map<String, Value>);

impl Fields {
    fn take<T>(
        &mut self,
        name: &str,
        expected: &str,
        read: impl FnOnce(&Value) -> Option<T>,
    ) -> Result<Option<T>, String> {
        let given = self.0.shift_remove(name).filter(|value| !value.is_null());
        given
            .map(|value| read(&value).ok_or_else(|| format!("{name} is {expected}")))
            .transpose()
    }

    fn flag(&mut self, name: &str, default: bool) -> Result<bool, String> {
        Ok(self
            .take(name, "True or False", Value::as_bool)?
            .unwrap_or(default))
    }

    fn text(&mut self, name: &str) -> Result<Option<String>, String> {
        self.take(name, "text", |value| value.as_str().map(str::to_owned))
    }

    fn mapping(&mut self, name: &str) -> Result<Option<Map<String, Value>>, String> {
        self.take(name, "a mapping", |value| value.as_object().cloned())
    }

    fn time(&mut self, name: &str, zone: &TimeZone) -> Result<Option<Timestamp>, String> {
        self.take(name, "a time such as 2027-01-31T23:00:00", |value| {
            timing::instant(value.as_str()?, zone)
        })
    }

    fn rules(&mut self, zone: &TimeZone) -> Result<Vec<Rule>, String> {
        let mut seconds = None;
        for (name, unit) in [
            ("seconds", 1.0),
            ("minutes", 60.0),
            ("hours", 3600.0),
            ("days", 86_400.0),
        ] {
            if let Some(count) = self.take(name, "a number", number)? {
                *seconds.get_or_insert(0.0) += count * unit;
            }
        }
        if seconds.is_some_and(|seconds| !(1.0..=MAX_SECONDS).contains(&seconds)) {
            return Err("an interval is from one second to ten years".into());
        }
        let when = |value: &Value| {
            let words = one_or_all(value).into_iter();
            words
                .map(|word| Rule::of_words(word.as_str()?, zone))
                .collect::<Option<Vec<_>>>()
        };
        let given = [
            seconds.map(|seconds| vec![Rule::Every(Duration::from_secs_f64(seconds))]),
            self.text("cron")?.map(|line| Rule::of_cron(&line)).transpose()?.map(|rule| vec![rule]),
            self.take("when", "a time such as '5:00pm', 'Monday 17:00' or '2027-01-31 23:00', in quotes, or a list of them", when)?,
            self.time("once", zone)?.map(|time| vec![Rule::Once(time)]),
        ];
        match <[_; 1]>::try_from(Vec::from_iter(given.into_iter().flatten())) {
            Ok([rules]) => Ok(rules),
            Err(_) => Err("it needs exactly one of these: an interval, cron, when or once".into()),
        }
    }
}

fn number(value: &Value) -> Option<f64> {
    value
        .as_f64()
        .or_else(|| value.as_str()?.trim().parse().ok())
        .filter(|number| *number >= 0.0)
}

fn one_or_all(value: &Value) -> Vec<Value> {
    value
        .as_array()
        .cloned()
        .unwrap_or_else(|| vec![value.clone()])
}

fn splay(value: &Value) -> Option<(Duration, Duration)> {
    let (start, end) = match value {
        Value::Object(range) => (number(range.get("start")?)?, number(range.get("end")?)?),
        end => (0.0, number(end)?),
    };
    (start <= end && end <= MAX_SPLAY_SECONDS)
        .then(|| (Duration::from_secs_f64(start), Duration::from_secs_f64(end)))
}

impl Entry {
    /// A field that it does not know is refused, as it may have been meant to hold a run back.
    pub fn read(written: &Value, zones: Zones<'_>) -> Result<Self, String> {
        let written = written
            .as_object()
            .ok_or("it must be a mapping with a `function`")?;
        let names = [
            "seconds", "minutes", "hours", "days", "cron", "when", "once", "timezone",
        ];
        let timing = Value::from_iter(names.map(|name| written.get(name).cloned())).to_string();
        let mut fields = Fields(written.clone());
        let zone = fields.text("timezone")?;
        let zone = zones(zone.as_deref())
            .ok_or("timezone is a name that this host knows, such as Europe/Berlin")?;
        let arguments = |value: &Value| Some(one_or_all(value));
        let entry = Self {
            call: Call {
                function: fields.text("function")?.ok_or("it has no function")?,
                args: fields
                    .take("args", "", arguments)?
                    .or(fields.take("job_args", "", arguments)?)
                    .unwrap_or_default(),
                kwargs: fields
                    .mapping("kwargs")?
                    .or(fields.mapping("job_kwargs")?)
                    .unwrap_or_default(),
            },
            is_enabled: fields.flag("enabled", true)?,
            max_running: fields
                .take("maxrunning", "a whole number above 0", |value| {
                    number(value).filter(|most| *most >= 1.0)
                })?
                .map_or(1, |most| most as usize),
            returns: fields.flag("return_job", true)?,
            metadata: fields.mapping("metadata")?.unwrap_or_default(),
            runs_on_start: fields.flag("run_on_start", false)?,
            catches_up: fields.flag("catch_up", false)?,
            rules: fields.rules(&zone)?,
            splay: fields
                .take(
                    "splay",
                    "a number of seconds up to 86400, or `start` and `end`",
                    splay,
                )?
                .unwrap_or_default(),
            after: fields.time("after", &zone)?,
            until: fields.time("until", &zone)?,
            zone,
            timing,
        };
        let is_harmless =
            |name: &&String| matches!(name.as_str(), "name" | "jid_include" | "persist");
        match fields.0.keys().find(|name| !is_harmless(name)) {
            Some(name) => Err(format!("Brine's schedule has no {name:?}")),
            None => Ok(entry),
        }
    }
}
