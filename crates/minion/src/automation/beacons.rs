//! The beacons: what each is told to watch, and when it has something to say.

use std::sync::Arc;
use std::time::Duration;

use brine_modules::Context;
use brine_pattern::{Flags, Regexp};
use brine_protocol::{Call, Map, Value};
use serde_json::json;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use super::inotify::Watches;
use super::outbox::Outbox;

/// What follows the beacon's name in the tag, and the data.
pub(super) type Found = Vec<(String, Value)>;

pub(super) struct Beacon {
    kind: Kind,
    interval: Duration,
    pauses_for_states: bool,
}

enum Kind {
    Services(Vec<Service>),
    /// Each pattern of mount points, with its limit in percent.
    Disks(Vec<(Regexp, f64)>),
    Memory(f64),
    Load(Load),
    Files(Watches),
}

/// The settings that nothing has asked for yet.
pub(super) struct Settings(pub(super) Map<String, Value>);

impl Settings {
    /// A mapping, or a list of them.
    pub(super) fn of(value: Value) -> Result<Self, String> {
        let items = match value {
            Value::Array(items) => items,
            one => vec![one],
        };
        let mut all = Map::new();
        for item in items.into_iter().filter(|item| !item.is_null()) {
            let Value::Object(pairs) = item else {
                return Err("its settings are `- name: value` lines".into());
            };
            all.extend(pairs);
        }
        Ok(Self(all))
    }

    pub(super) fn take<T>(
        &mut self,
        name: &str,
        read: impl FnOnce(&Value) -> Option<T>,
    ) -> Result<Option<T>, String> {
        let given = self.0.shift_remove(name).filter(|value| !value.is_null());
        given
            .map(|value| read(&value).ok_or_else(|| format!("cannot use the value of {name}")))
            .transpose()
    }

    pub(super) fn flag(&mut self, name: &str, default: bool) -> Result<bool, String> {
        Ok(self.take(name, Value::as_bool)?.unwrap_or(default))
    }

    pub(super) fn section(&mut self, name: &str) -> Result<Map<String, Value>, String> {
        self.take(name, |value| value.as_object().cloned())?
            .ok_or_else(|| format!("it needs `{name}`"))
    }

    pub(super) fn finish(self) -> Result<(), String> {
        self.0.keys().next().map_or(Ok(()), |name| {
            Err(format!("Brine's beacon has no setting {name:?}"))
        })
    }
}

fn percent(value: &Value) -> Option<f64> {
    value.as_f64().or_else(|| {
        value
            .as_str()?
            .trim()
            .trim_end_matches('%')
            .trim()
            .parse()
            .ok()
    })
}

fn seconds(value: &Value) -> Option<Duration> {
    Duration::try_from_secs_f64(value.as_f64().filter(|seconds| *seconds <= 31_536_000.0)?).ok()
}

/// One task for each beacon. One whose settings are wrong is logged, and the others run.
pub(super) fn start(
    context: &Context,
    outbox: &Arc<Outbox>,
    all: Map<String, Value>,
) -> JoinSet<()> {
    let (mut tasks, is_on) = (
        JoinSet::new(),
        all.get("enabled") != Some(&Value::Bool(false)),
    );
    for (name, settings) in all
        .into_iter()
        .filter(|(name, _)| is_on && name != "enabled")
    {
        match Beacon::read(&name, settings) {
            Ok(Some(beacon)) => {
                drop(tasks.spawn(beacon.watch(name, context.clone(), outbox.clone())))
            }
            Ok(None) => {}
            Err(cause) => {
                tracing::error!(
                    "the beacon {name:?} does not run: {}",
                    cause.replace(char::is_control, " ")
                )
            }
        }
    }
    tasks
}

async fn call(context: &Context, function: &str, arguments: &[Value]) -> Option<Value> {
    let reply = brine_modules::run(context, &Call::from_list(function, arguments)).await;
    (reply.retcode == 0).then_some(reply.value)
}

impl Beacon {
    /// `None` if it is disabled.
    pub(super) fn read(name: &str, settings: Value) -> Result<Option<Self>, String> {
        let mut settings = Settings::of(settings)?;
        let module = settings.take("beacon_module", |name| name.as_str().map(str::to_owned))?;
        let interval = settings.take("interval", |value| {
            seconds(value).filter(|span| span.as_secs_f64() >= 0.1)
        })?;
        let (is_enabled, pauses_for_states) = (
            settings.flag("enabled", true)?,
            settings.flag("disable_during_state_run", false)?,
        );
        let kind = match module.as_deref().unwrap_or(name) {
            "service" => Kind::Services(
                settings
                    .section("services")?
                    .into_iter()
                    .map(Service::read)
                    .collect::<Result<_, _>>()?,
            ),
            "memusage" => Kind::Memory(
                settings
                    .take("percent", percent)?
                    .ok_or("it needs `percent`")?,
            ),
            "load" => Kind::Load(Load::read(&mut settings)?),
            "inotify" => Kind::Files(Watches::read(&mut settings)?),
            "diskusage" => {
                let disk = |(mounts, limit): (String, Value)| {
                    let pattern = Regexp::new(&format!("(?:{mounts})$"), Flags::default())
                        .map_err(|cause| format!("{mounts:?}: {cause}"))?;
                    Ok((
                        pattern,
                        percent(&limit)
                            .ok_or_else(|| format!("{mounts:?} needs a limit such as 90%"))?,
                    ))
                };
                Kind::Disks(
                    std::mem::take(&mut settings.0)
                        .into_iter()
                        .map(disk)
                        .collect::<Result<_, String>>()?,
                )
            }
            _ => return Err("Brine has diskusage, inotify, load, memusage and service".into()),
        };
        settings.finish()?;
        Ok(is_enabled.then_some(Self {
            kind,
            interval: interval.unwrap_or(Duration::from_secs(1)),
            pauses_for_states,
        }))
    }

    async fn watch(mut self, name: String, context: Context, outbox: Arc<Outbox>) {
        let mut runs = context.state_runs();
        loop {
            let found = self.look(&context).await;
            // What a state run has changed may be seen only after its end.
            let before = std::mem::replace(&mut runs, context.state_runs());
            if !(self.pauses_for_states && (before != runs || runs.0 != runs.1)) {
                found
                    .into_iter()
                    .for_each(|(ending, data)| outbox.fire(&format!("{name}/{ending}"), data));
            }
            sleep(self.interval).await;
        }
    }

    async fn look(&mut self, context: &Context) -> Found {
        let untagged = |data| (String::new(), data);
        match &mut self.kind {
            Kind::Files(watches) => watches.changes(),
            Kind::Services(services) => {
                let mut found = Found::new();
                for service in services {
                    let status = call(context, "service.status", &[json!(service.name)]).await;
                    found.extend(
                        status.and_then(|status| service.judge(status.as_bool()?, Instant::now())),
                    );
                }
                found
            }
            Kind::Disks(limits) => {
                let usage = call(context, "disk.usage", &[]).await.unwrap_or_default();
                let mounts = usage
                    .as_object()
                    .into_iter()
                    .flatten()
                    .filter_map(|(mount, row)| {
                        let (used, free) = (percent(&row["used"])?, percent(&row["available"])?);
                        let full = share(used, used + free);
                        let is_over = |(mounts, limit): &(Regexp, f64)| {
                            full >= *limit
                                && mounts.matches_start(mount.as_bytes()).unwrap_or(false)
                        };
                        limits
                            .iter()
                            .any(is_over)
                            .then(|| json!({"diskusage": full, "mount": mount}))
                    });
                mounts.map(untagged).collect()
            }
            Kind::Memory(limit) => {
                let memory = call(context, "status.meminfo", &[])
                    .await
                    .unwrap_or_default();
                let sizes = percent(&memory["MemTotal"]["value"])
                    .zip(percent(&memory["MemAvailable"]["value"]));
                let full = sizes
                    .map(|(all, free)| share(all - free, all))
                    .filter(|full| *full >= *limit);
                full.map(|full| untagged(json!({ "memusage": full })))
                    .into_iter()
                    .collect()
            }
            Kind::Load(load) => {
                let averages = call(context, "status.loadavg", &[])
                    .await
                    .unwrap_or_default();
                let averages = ["1-min", "5-min", "15-min"]
                    .map(|name| averages[name].as_f64().unwrap_or(f64::NAN));
                load.judge(averages).map(untagged).into_iter().collect()
            }
        }
    }
}

/// In percent, to one decimal.
fn share(part: f64, all: f64) -> f64 {
    (part / all * 1000.0).round() / 10.0
}

struct Service {
    name: String,
    only_changes: bool,
    tells_at_start: bool,
    delay: Duration,
    /// The only state that it tells of.
    only_if: Option<bool>,
    /// A file that a service which has stopped properly does not leave behind.
    leftover: Option<String>,
    last: Option<bool>,
    /// When a change that it has not told of yet was found.
    changed_at: Option<Instant>,
}

impl Service {
    fn read((name, settings): (String, Value)) -> Result<Self, String> {
        let mut settings = Settings::of(settings)?;
        let service = Self {
            name,
            only_changes: settings.flag("onchangeonly", false)?,
            tells_at_start: settings.flag("emitatstartup", true)?,
            delay: settings.take("delay", seconds)?.unwrap_or_default(),
            only_if: settings.take("is_running_state", Value::as_bool)?,
            leftover: settings.take("uncleanshutdown", |path| path.as_str().map(str::to_owned))?,
            last: None,
            changed_at: None,
        };
        settings.finish().map(|()| service)
    }

    fn judge(&mut self, is_running: bool, now: Instant) -> Option<(String, Value)> {
        if self
            .last
            .replace(is_running)
            .map_or(self.tells_at_start, |last| last != is_running)
        {
            self.changed_at = Some(now);
        }
        let is_due = self
            .changed_at
            .take_if(|then| *then + self.delay <= now)
            .is_some()
            || !self.only_changes;
        let mut state = json!({ "running": is_running });
        if let Some(path) = self.leftover.as_ref().filter(|_| !is_running) {
            state["uncleanshutdown"] = std::path::Path::new(path).exists().into();
        }
        let data = || {
            (
                self.name.clone(),
                json!({&self.name: state, "service_name": self.name}),
            )
        };
        (is_due && self.only_if.is_none_or(|wanted| wanted == is_running)).then(data)
    }
}

struct Load {
    /// For the averages over 1, 5 and 15 minutes.
    ranges: [Option<(f64, f64)>; 3],
    only_changes: bool,
    tells_at_start: bool,
    /// Whether each was below, within or above its range.
    last: Option<[i8; 3]>,
}

impl Load {
    const NAMES: [&str; 3] = ["1m", "5m", "15m"];

    fn read(settings: &mut Settings) -> Result<Self, String> {
        let mut averages = Settings(settings.section("averages")?);
        let [a, b, c] = Self::NAMES
            .map(|name| averages.take(name, |range| range[0].as_f64().zip(range[1].as_f64())));
        averages.finish()?;
        Ok(Self {
            ranges: [a?, b?, c?],
            only_changes: settings.flag("onchangeonly", false)?,
            tells_at_start: settings.flag("emitatstartup", true)?,
            last: None,
        })
    }

    fn judge(&mut self, averages: [f64; 3]) -> Option<Value> {
        let side = |place: usize| {
            self.ranges[place].map_or(0, |(low, high)| {
                i8::from(averages[place] > high) - i8::from(averages[place] < low)
            })
        };
        let sides = [0, 1, 2].map(side);
        let before = self.last.replace(sides).filter(|_| self.only_changes);
        let before = before.unwrap_or(if self.only_changes && !self.tells_at_start {
            sides
        } else {
            [0; 3]
        });
        let is_news = sides
            .iter()
            .zip(before)
            .any(|(now, before)| *now != 0 && *now != before);
        is_news.then(|| Self::NAMES.into_iter().zip(averages).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_service_is_told_of_once_it_has_kept_its_new_state_for_the_delay() {
        let settings = json!({"onchangeonly": true, "emitatstartup": false, "delay": 2});
        let (mut service, start) = (
            Service::read(("nginx".into(), settings)).unwrap(),
            Instant::now(),
        );
        let states = [true, true, false, false, false, false]
            .into_iter()
            .zip(0..);
        let told = Vec::from_iter(states.filter_map(|(state, second)| {
            Some((
                second,
                service.judge(state, start + Duration::from_secs(second))?,
            ))
        }));
        assert_eq!(
            told,
            [(
                4,
                (
                    "nginx".into(),
                    json!({"nginx": {"running": false}, "service_name": "nginx"})
                )
            )]
        );
    }

    #[test]
    fn the_load_is_told_of_while_it_is_outside_its_range_or_only_as_it_leaves() {
        let told = |only_changes: bool| {
            let settings =
                json!([{"averages": {"1m": [0.5, 2.0]}}, {"onchangeonly": only_changes}]);
            let mut load = Load::read(&mut Settings::of(settings).unwrap()).unwrap();
            [1.0, 3.0, 4.0, 1.0, 0.1].map(|average| load.judge([average; 3]).is_some())
        };
        assert_eq!(told(false), [false, true, true, false, true]);
        assert_eq!(told(true), [false, true, false, false, true]);
    }

    #[test]
    fn a_setting_that_would_be_ignored_is_refused() {
        let refusal = |name, settings| Beacon::read(name, settings).err().unwrap();
        assert!(
            refusal("memusage", json!([{"percent": "90%"}, {"intervall": 5}]))
                .contains("\"intervall\"")
        );
        assert!(refusal("diskusage", json!([{"/": "full"}])).contains("such as 90%"));
        assert!(refusal("ps", json!([])).starts_with("Brine has"));
    }
}
