//! The host's time zone, and that of its hardware clock.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use brine_os::files::{About, UNFINISHED_PREFIX};
use brine_protocol::Value;

use crate::arguments::Parameter;
use crate::function::{Module, functions, wait};
use crate::job::Job;
use crate::reply::{Answer, invalid};
use crate::signature::Reading;
use crate::tool::Tool;
use crate::{config_file, staged, text};

pub(crate) const MODULE: Module = Module {
    name: "timezone",
    doc: "The host's time zone, which is the link `/etc/localtime`. Where `/etc/timezone` exists, it is kept\n\
          in step.",
    functions: &[],
    added: &[FUNCTIONS],
};

const LOCALTIME: &str = "/etc/localtime";
const NAME_FILE: &str = "/etc/timezone";
const ADJTIME: &str = "/etc/adjtime";

/// A zone's name, which cannot lead out of the folder of zones.
pub(crate) struct Zone(pub(crate) String);

impl Parameter for Zone {
    const EXPECTED: &'static str = "a time zone, such as Europe/Amsterdam";
    const READING: Reading = Reading::Text;

    fn from_value(value: Value) -> Option<Self> {
        let name = String::from_value(value)?;
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || "_+-".contains(c);
        let is_part = |part: &str| !part.is_empty() && part.chars().all(is_allowed);
        name.split('/').all(is_part).then_some(Self(name))
    }
}

functions!(
    /// Returns the name of the time zone.
    fn get_zone() -> Answer<String> {
        match linked().or_else(|| text::read(NAME_FILE)) {
            Some(name) => Ok(name),
            None if !Path::new(LOCALTIME).exists() => Ok("UTC".to_owned()),
            None => {
                Err(format!("{LOCALTIME} is no link to a zone, and there is no {NAME_FILE}").into())
            }
        }
    }

    /// Sets the time zone. Programs that are running may keep the old one.
    fn set_zone(timezone: Zone) -> Answer<bool> {
        timezone.set().map(|()| true)
    }

    /// Returns whether this is the host's time zone.
    fn zone_compare(timezone: Zone) -> Answer<bool> {
        Ok(timezone.is_set())
    }

    /// Returns the offset from UTC, such as `+0100`.
    async fn get_offset(job: Job) -> Answer<String> {
        Tool::new(&job, "date")?.args(["+%z"]).output().await
    }

    /// Returns the zone's abbreviation, such as `CET`.
    async fn get_zonecode(job: Job) -> Answer<String> {
        Tool::new(&job, "date")?.args(["+%Z"]).output().await
    }

    /// Returns what the hardware clock keeps: `UTC` or `localtime`.
    fn get_hwclock() -> Answer<&'static str> {
        Ok(if is_clock_utc() { "UTC" } else { "localtime" })
    }

    /// Has the hardware clock keep `UTC` or `localtime`.
    fn set_hwclock(job: Job, clock: String) -> Answer<bool> {
        match &*clock.to_ascii_lowercase() {
            "utc" => set_clock(&job, true).map(|()| true),
            "localtime" => set_clock(&job, false).map(|()| true),
            _ => Err(invalid("'clock' must be UTC or localtime")),
        }
    }
);

fn linked() -> Option<String> {
    let target = fs::read_link(LOCALTIME).ok()?;
    Some(target.to_str()?.split_once("zoneinfo/")?.1.to_owned())
}

impl Zone {
    fn path(&self) -> PathBuf {
        Path::new("/usr/share/zoneinfo").join(&self.0)
    }

    pub(crate) fn is_set(&self) -> bool {
        let is_copy = || {
            fs::read(LOCALTIME).is_ok_and(|own| fs::read(self.path()).is_ok_and(|zone| zone == own))
        };
        linked().map_or_else(is_copy, |name| name == self.0)
            && text::read(NAME_FILE).is_none_or(|name| name == self.0)
    }

    pub(crate) fn set(&self) -> Answer<()> {
        let zone = self.path();
        if !fs::read(&zone).is_ok_and(|content| content.starts_with(b"TZif")) {
            return Err(format!("Zone does not exist: {}", zone.display()).into());
        }
        let mut builder = tempfile::Builder::new();
        let link = builder
            .prefix(UNFINISHED_PREFIX)
            .make_in("/etc", |link| symlink(&zone, link));
        link.and_then(|link| Ok(link.persist(LOCALTIME)?))
            .about("replace", LOCALTIME.as_ref())?;
        if Path::new(NAME_FILE).exists() {
            staged::replace(NAME_FILE.as_ref(), format!("{}\n", self.0).as_bytes(), None)?;
        }
        Ok(())
    }
}

pub(crate) fn is_clock_utc() -> bool {
    text::read(ADJTIME).is_none_or(|text| text.lines().nth(2) != Some("LOCAL"))
}

pub(crate) fn set_clock(job: &Job, is_utc: bool) -> Answer<()> {
    if config_file::has_systemd() {
        let tool = Tool::new(job, "timedatectl")?.args(["set-local-rtc", &(!is_utc).to_string()]);
        return wait(tool.output()).map(drop);
    }
    let edit = |old: &str| {
        let mut lines = old.lines();
        let (drift, calibrated) = (
            lines.next().unwrap_or("0.0 0 0.0"),
            lines.next().unwrap_or("0"),
        );
        Ok(format!(
            "{drift}\n{calibrated}\n{}\n",
            if is_utc { "UTC" } else { "LOCAL" }
        ))
    };
    config_file::edit(ADJTIME.as_ref(), false, edit).map(drop)
}
