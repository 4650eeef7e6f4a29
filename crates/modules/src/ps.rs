//! The host's processes.

mod process;

use std::cmp::Reverse;
use std::collections::HashMap;
use std::time::Duration;

use brine_pattern::{Flags, Regexp};
use brine_protocol::Value;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use nix::errno::Errno;
use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, User};
use serde_json::json;

pub(crate) use self::process::pids;
use self::process::{Process, booted_at, kilobytes};
use crate::function::{Module, functions};
use crate::job::Job;
use crate::reply::{Answer, invalid, lacking};
use crate::text;
use crate::tool::Tool;

pub(crate) const MODULE: Module = Module {
    name: "ps",
    doc: "The host's processes, from `/proc`. A search never finds the process that runs it.",
    functions: &[],
    added: &[FUNCTIONS],
};

functions!(
    /// Returns the ids of all processes.
    fn get_pid_list() -> Answer<Vec<i32>> {
        Ok(pids())
    }

    /// Returns the ids of the processes whose name holds `pattern`, or `None`. `full` searches the whole
    /// command line, and `user` only that user's processes.
    fn pgrep(
        pattern: String,
        user: Option<String>,
        full: bool,
        pattern_is_regex: bool,
    ) -> Answer<Option<Vec<i32>>> {
        let regexp = pattern_is_regex
            .then(|| Regexp::new(&pattern, Flags::default()))
            .transpose()?;
        let found = search(user, full, |text| match &regexp {
            Some(regexp) => Ok(regexp.is_found(text.as_bytes())?),
            None => Ok(text.contains(&pattern)),
        })?;
        Ok(Some(found).filter(|found| !found.is_empty()))
    }

    /// Signals the processes that `ps.pgrep` finds. Returns their ids as `killed`, or `None`.
    fn pkill(
        pattern: String,
        user: Option<String>,
        #[default("15")] signal: Signal,
        full: bool,
    ) -> Answer<Option<Value>> {
        if pattern.is_empty() && user.is_none() {
            return Err(invalid("an empty pattern would match every process"));
        }
        let mut killed = Vec::new();
        for pid in search(user, full, |text| Ok(text.contains(&pattern)))? {
            killed.extend(kill_pid(pid, signal)?.then_some(pid));
        }
        Ok((!killed.is_empty()).then(|| json!({"killed": killed})))
    }

    /// Signals one process. Returns whether it exists.
    fn kill_pid(pid: i32, #[default("15")] signal: Signal) -> Answer<bool> {
        // The kernel takes the other numbers for groups, or for all processes.
        if pid <= 0 {
            return Err(invalid("'pid' must be greater than 0"));
        }
        match kill(Pid::from_raw(pid), signal) {
            Ok(()) => Ok(true),
            Err(Errno::ESRCH) => Ok(false),
            Err(error) => Err(format!("cannot signal process {pid}: {error}").into()),
        }
    }

    /// Returns `pid`, `ppid`, `name`, `cmdline`, `exe`, `cwd`, `status`, `username`, `uids`, `gids`, `nice`,
    /// `num_threads`, `create_time`, `cpu_times` and `memory_info` of a process, or only `attrs`.
    fn proc_info(pid: i32, attrs: Vec<String>) -> Answer<Value> {
        let all = Process::read(pid)
            .ok_or_else(|| format!("there is no process {pid}"))?
            .describe();
        if attrs.is_empty() {
            return Ok(all);
        }
        let pick = |name: &String| match all.get(name) {
            Some(value) => Ok((name.clone(), value.clone())),
            None => Err(lacking(format!("the attribute '{name}' of a process"))),
        };
        attrs.iter().map(pick).collect()
    }

    /// Returns the processes that use the most processor time in the next `interval` seconds, each with
    /// `cmd`, `user`, `status`, `pid`, `create_time`, `cpu` and `mem`.
    fn top(
        job: Job,
        #[default("5")] num_processes: u32,
        #[default("3")] interval: Duration,
    ) -> Answer<Vec<Value>> {
        let before: HashMap<_, _> = Process::all().map(|one| (one.pid, one.ticks())).collect();
        job.pause(interval)?;
        let mut all: Vec<_> = Process::all().collect();
        all.sort_by_key(|one| {
            Reverse(
                one.ticks()
                    .saturating_sub(*before.get(&one.pid).unwrap_or(&0)),
            )
        });
        Ok(all
            .iter()
            .take(num_processes as usize)
            .map(Process::summarize)
            .collect())
    }

    /// Returns `name`, the lines of `ps aux` in which that regular expression is found, and their count.
    async fn psaux(job: Job, name: String) -> Answer<Value> {
        let regexp = Regexp::new(&name, Flags::default())?;
        let table = Tool::new(&job, "ps")?.args(["auxww"]).output().await?;
        let own = std::process::id().to_string();
        crate::function::blocking(move || {
            let mut found = Vec::new();
            for line in table
                .lines()
                .filter(|line| line.split_whitespace().nth(1) != Some(&own))
            {
                found.extend(regexp.is_found(line.as_bytes())?.then_some(line));
            }
            Ok(json!([
                name,
                found,
                format!("{} occurrence(s).", found.len())
            ]))
        })
        .await
    }

    /// Returns the number of processors that are online.
    fn num_cpus() -> Answer<usize> {
        let stat = text::read("/proc/stat").ok_or("cannot read /proc/stat")?;
        Ok(stat
            .lines()
            .filter(|line| line.starts_with("cpu") && !line.starts_with("cpu "))
            .count())
    }

    /// Returns `total`, `available`, `used`, `free`, `active`, `inactive`, `buffers`, `cached`, `shared` and
    /// `slab` in bytes, and the `percent` that is not available.
    fn virtual_memory() -> Answer<Value> {
        let meminfo = text::read("/proc/meminfo").ok_or("cannot read /proc/meminfo")?;
        let bytes = |name| kilobytes(&meminfo, name) * 1024;
        let (total, available) = (bytes("MemTotal"), bytes("MemAvailable"));
        let used = total.saturating_sub(available);
        Ok(json!({
            "total": total,
            "available": available,
            "percent": (used as f64 / total as f64 * 1000.0).round() / 10.0,
            "used": used,
            "free": bytes("MemFree"),
            "active": bytes("Active"),
            "inactive": bytes("Inactive"),
            "buffers": bytes("Buffers"),
            "cached": bytes("Cached") + bytes("SReclaimable"),
            "shared": bytes("Shmem"),
            "slab": bytes("Slab"),
        }))
    }

    /// Returns the moment of the boot in seconds since 1970, or as local time in a `strftime` format.
    fn boot_time(time_format: Option<String>) -> Answer<Value> {
        let Some(format) = time_format else {
            return Ok(booted_at().into());
        };
        let time = Timestamp::from_second(booted_at())?.to_zoned_datetime(TimeZone::system());
        Ok(jiff::fmt::strtime::format(format, &time)?.into())
    }
);

fn search(
    user: Option<String>,
    full: bool,
    matches: impl Fn(&str) -> Answer<bool>,
) -> Answer<Vec<i32>> {
    let uid = match user.as_deref().map(User::from_name).transpose()? {
        Some(None) => return Ok(Vec::new()),
        user => user.flatten().map(|user| user.uid.as_raw()),
    };
    let mut found = Vec::new();
    for one in Process::all().filter(|one| one.pid != Pid::this().as_raw()) {
        let text = if full {
            one.command().join(" ")
        } else {
            one.name()
        };
        if matches(&text)? && uid.is_none_or(|uid| one.ids("Uid").first() == Some(&uid)) {
            found.push(one.pid);
        }
    }
    Ok(found)
}
