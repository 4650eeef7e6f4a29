//! Keeps the minion's schedule, and watches its beacons. Both go on while no master answers.

mod beacons;
mod inotify;
mod outbox;
mod runs;

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::future::pending;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use brine_config::MinionConfig;
use brine_modules::{Context, Declared, time_zone};
use brine_os::files::{self, Readers};
use brine_protocol::files::Ask;
use brine_protocol::{Call, Level, Leveled, Map, Timestamp, Value, codec};
use brine_schedule::{Schedule, Timetable};
use brine_upstream::{FileMasters, Welcome};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use self::outbox::Outbox;
use self::runs::Runs;

/// The wall clock can be set at any time, and `brine-call` can change the schedule, so both are looked at this often.
const TICK: Duration = Duration::from_secs(1);

/// How often a cluster at level 1 is asked whether it still is.
const LEVEL_PAUSE: Duration = Duration::from_secs(10);

/// How often the pillar is read if the mine does not do that.
const PILLAR_EVERY: Duration = Duration::from_hours(1);

/// What outlasts a restart. Names are permanent.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Memory {
    /// Whether the masters have ever had level 2. Release 0.1.0 ignored these options, so they wait for that.
    may_act: bool,
    of_pillar: Declared,
    timetable: Timetable,
}

impl Leveled for Memory {
    fn level(&self) -> Level {
        Level::TWO
    }
}

struct Automation<'a> {
    context: &'a Context,
    config: &'a MinionConfig,
    outbox: Arc<Outbox>,
    memory: Memory,
    stored: Memory,
    schedule: Schedule,
    beacons: (Map<String, Value>, JoinSet<()>),
    runs: Runs,
    /// The entries that have had their `run_on_start` in this process. One may come late, with the pillar.
    started: BTreeSet<String>,
}

pub(crate) async fn run(
    context: &Context,
    config: &MinionConfig,
    masters: Arc<FileMasters>,
    welcomes: watch::Receiver<Option<Welcome>>,
) -> Infallible {
    let stored = match files::read(&path(config))
        .map(|bytes| bytes.map(|bytes| codec::decode::<Memory>(&bytes)))
    {
        Ok(None) => Memory::default(),
        Ok(Some(Ok(memory))) => memory,
        _ => {
            tracing::error!(
                "no schedule or beacon runs, as {} cannot be read; upgrade this minion, or remove that file",
                path(config).display()
            );
            return pending().await;
        }
    };
    let outbox = Arc::new(Outbox::new(config.state_dir.join("returns")));
    let automation = Automation {
        runs: Runs::new(context.clone(), outbox.clone()),
        context,
        config,
        outbox: outbox.clone(),
        memory: stored.clone(),
        stored,
        schedule: Schedule::default(),
        beacons: Default::default(),
        started: BTreeSet::new(),
    };
    tokio::select! {
        never = Box::pin(automation.run(&masters, welcomes.clone())) => never,
        never = Box::pin(outbox.send_all(&masters)) => never,
        never = read_pillar(context, config, welcomes.clone()) => never,
    }
}

fn path(config: &MinionConfig) -> PathBuf {
    config.state_dir.join("timetable")
}

async fn read_pillar(
    context: &Context,
    config: &MinionConfig,
    mut welcomes: watch::Receiver<Option<Welcome>>,
) -> Infallible {
    let states = &config.states;
    if context.leaves_states_to_salt() || (states.mine_interval.is_some() && !states.is_local) {
        return pending().await;
    }
    loop {
        if states.is_local
            || context.has_seen_revision()
            || welcomes
                .borrow_and_update()
                .is_some_and(|welcome| welcome.has_revision)
        {
            Box::pin(brine_modules::run(
                context,
                &Call::from_list("saltutil.refresh_pillar", &[]),
            ))
            .await;
            sleep(PILLAR_EVERY).await;
        } else if let Ok(Err(_)) = timeout(PILLAR_EVERY, welcomes.changed()).await {
            return pending().await;
        }
    }
}

impl Automation<'_> {
    async fn run(
        mut self,
        masters: &Arc<FileMasters>,
        mut welcomes: watch::Receiver<Option<Welcome>>,
    ) -> Infallible {
        let (mut pillars, added) = (
            self.context.declared_in_pillar(),
            Declared::added_file(self.config),
        );
        let mut stamp = None;
        loop {
            let now = Some(
                added
                    .metadata()
                    .ok()
                    .map(|about| (about.ino(), about.ctime(), about.ctime_nsec())),
            );
            let mut is_stale = std::mem::replace(&mut stamp, now) != now;
            if pillars.has_changed().unwrap_or(false) {
                self.memory.of_pillar = pillars.borrow_and_update().clone().unwrap_or_default();
                is_stale = true;
            }
            if is_stale {
                self.read_schedule();
            }
            let beacons = is_stale.then(|| self.memory.of_pillar.all_beacons(self.config));
            let has_work = !self.schedule.entries.is_empty()
                || beacons.as_ref().is_some_and(|all| !all.is_empty());
            if has_work && !self.memory.may_act {
                self.memory.may_act = masters
                    .client(Duration::ZERO)
                    .ask_one(&Ask::Events(Vec::new()))
                    .await
                    .is_ok();
                stamp = None;
                if !self.memory.may_act {
                    _ = timeout(LEVEL_PAUSE, welcomes.changed()).await;
                }
                continue;
            }
            beacons.into_iter().for_each(|beacons| self.watch(beacons));
            self.start_due();
            _ = timeout(self.until_next(), pillars.clone().changed()).await;
        }
    }

    fn read_schedule(&mut self) {
        match self.memory.of_pillar.whole_schedule(self.config) {
            Ok(written) => {
                let schedule = Schedule::read(&written, &time_zone);
                let new = schedule
                    .faults
                    .iter()
                    .filter(|fault| !self.schedule.faults.contains(fault));
                new.for_each(|fault| tracing::error!("{}", fault.replace(char::is_control, " ")));
                self.schedule = schedule;
            }
            Err(cause) => tracing::error!("the schedule stays as it was: {cause}"),
        }
        self.context.keep_pillar(!self.schedule.entries.is_empty());
    }

    fn watch(&mut self, beacons: Map<String, Value>) {
        if beacons != self.beacons.0 {
            self.beacons = (
                beacons.clone(),
                beacons::start(self.context, &self.outbox, beacons),
            );
        }
    }

    /// A moment is stored as settled before its run starts, so a restart never repeats one.
    fn start_due(&mut self) {
        let due = self.memory.timetable.take_due(
            &self.schedule,
            self.config.id.as_str(),
            Timestamp::now(),
        );
        if self.memory != self.stored {
            if let Err(error) = files::replace(
                &path(self.config),
                &codec::encode_leveled(&self.memory),
                Readers::Owner,
            ) {
                tracing::error!("a restart may repeat a scheduled job: {error}");
            }
            self.stored = self.memory.clone();
        }
        self.started
            .retain(|name| self.schedule.entries.contains_key(name));
        for (name, entry) in &self.schedule.entries {
            if entry.runs_on_start && entry.is_enabled && self.started.insert(name.clone()) {
                self.runs.start(name, entry);
            }
        }
        for due in due {
            if let Some(missed) = due.missed {
                tracing::warn!(
                    "the schedule's entry {:?} has missed its moments from {missed} on",
                    due.name
                );
            }
            due.moment.inspect(|_| {
                self.runs
                    .start(&due.name, &self.schedule.entries[&due.name])
            });
        }
    }

    fn until_next(&self) -> Duration {
        let (now, id) = (Timestamp::now(), self.config.id.as_str());
        let starts = self
            .schedule
            .entries
            .iter()
            .filter_map(|(name, entry)| self.memory.timetable.next_start(name, entry, id, now));
        starts
            .filter_map(|start| start.since(now))
            .fold(TICK, Duration::min)
    }
}

#[cfg(fuzzing)]
pub(crate) fn fuzz(bytes: &[u8]) {
    codec::fuzz::<Memory>(bytes);
    for (name, settings) in serde_json::from_slice::<Map<String, Value>>(bytes).unwrap_or_default()
    {
        drop(beacons::Beacon::read(&name, settings));
    }
}
