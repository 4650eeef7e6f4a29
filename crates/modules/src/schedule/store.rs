//! The three places that a minion's schedule comes from.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::PathBuf;

use brine_config::MinionConfig;
use brine_os::files::{self, About, Readers};
use brine_protocol::{Level, Leveled, Map, Value, codec};
use brine_render::{Data, Dict, to_json};
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

use crate::reply::Answer;

/// A zone by its name, or else this host's.
pub fn time_zone(name: Option<&str>) -> Option<TimeZone> {
    name.map_or_else(|| Some(TimeZone::system()), |name| TimeZone::get(name).ok())
}

/// What a pillar says of the schedule and the beacons. Names are permanent.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Declared {
    pub(super) schedule: Map<String, Value>,
    beacons: Map<String, Value>,
}

impl Declared {
    pub(crate) fn of(pillar: &Data) -> Self {
        let part = |name| {
            mapping(
                Dict::of(pillar)
                    .and_then(|pillar| pillar.get(name))
                    .map(|part| to_json(&part))
                    .as_ref(),
            )
        };
        Self {
            schedule: part("schedule"),
            beacons: part("beacons"),
        }
    }

    /// The file that `schedule.add` and its kin change.
    pub fn added_file(config: &MinionConfig) -> PathBuf {
        config.state_dir.join("schedule")
    }

    /// With the entries of the config, and those that were added.
    pub fn whole_schedule(&self, config: &MinionConfig) -> Answer<Map<String, Value>> {
        let (added, mut all) = (
            Added::read(config)?,
            mapping(config.states.written.get("schedule")),
        );
        all.extend(self.schedule.clone());
        all.extend(added.entries);
        for (name, is_on) in added.switches {
            if let Some(Value::Object(entry)) = all.get_mut(&name) {
                entry.insert("enabled".into(), is_on.into());
            }
        }
        all.extend(added.is_off.then(|| ("enabled".to_owned(), false.into())));
        Ok(all)
    }

    /// With those of the config.
    pub fn all_beacons(&self, config: &MinionConfig) -> Map<String, Value> {
        let mut all = mapping(config.states.written.get("beacons"));
        all.extend(self.beacons.clone());
        all
    }
}

fn mapping(value: Option<&Value>) -> Map<String, Value> {
    value
        .and_then(Value::as_object)
        .cloned()
        .unwrap_or_default()
}

/// What functions and states have changed. Names are permanent.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Added {
    pub(crate) entries: Map<String, Value>,
    /// Whether an entry of any place was enabled or disabled.
    pub(super) switches: BTreeMap<String, bool>,
    pub(super) is_off: bool,
}

impl Leveled for Added {
    fn level(&self) -> Level {
        Level::TWO
    }
}

impl Added {
    pub(crate) fn read(config: &MinionConfig) -> Answer<Self> {
        let path = Declared::added_file(config);
        let added = files::read(&path)?
            .map(|bytes| codec::decode(&bytes))
            .transpose();
        Ok(added
            .map_err(|cause| format!("cannot use {}: {cause}", path.display()))?
            .unwrap_or_default())
    }

    pub(crate) fn remove(&mut self, name: &str) {
        self.entries.shift_remove(name);
        self.switches.remove(name);
    }

    /// `brine-call` and the daemon's jobs may edit at once.
    pub(crate) fn edit(config: &MinionConfig, change: impl FnOnce(&mut Self)) -> Answer<()> {
        let path = Declared::added_file(config);
        files::private_folder(&config.state_dir)?;
        let lock = path.with_extension("lock");
        files::create(&lock, &[], Readers::Owner)?;
        let _alone = File::open(&lock)
            .and_then(|file| file.lock().map(|()| file))
            .about("lock", &lock)?;
        let mut added = Self::read(config)?;
        change(&mut added);
        Ok(files::replace(
            &path,
            &codec::encode_leveled(&added),
            Readers::Owner,
        )?)
    }
}
