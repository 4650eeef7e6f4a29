//! What `/proc` tells of one process.

use std::fs;

use brine_protocol::Value;
use nix::unistd::User;
use serde_json::json;

use crate::text::{self, fields};

/// `/proc` counts time in these, whatever the kernel's own rate is.
const TICKS_PER_SECOND: f64 = 100.0;

/// The kernel cuts a name to this length.
const MAX_NAME_BYTES: usize = 15;

pub(super) struct Process {
    pub(super) pid: i32,
    short_name: String,
    /// The fields of its `stat`, from the third.
    stat: Vec<String>,
}

/// Sorted.
pub(crate) fn pids() -> Vec<i32> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let mut pids: Vec<_> = entries
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .collect();
    pids.sort_unstable();
    pids
}

/// In seconds since 1970.
pub(super) fn booted_at() -> i64 {
    let stat = text::read("/proc/stat").unwrap_or_default();
    stat.lines()
        .find_map(|line| line.strip_prefix("btime ")?.parse().ok())
        .unwrap_or(0)
}

/// The number of a line such as `MemFree: 12 kB`.
pub(super) fn kilobytes(text: &str, name: &str) -> u64 {
    let line = fields(text).find(|(found, _)| *found == name);
    line.and_then(|(_, value)| value.trim_end_matches(" kB").parse().ok())
        .unwrap_or(0)
}

impl Process {
    pub(super) fn read(pid: i32) -> Option<Self> {
        let stat = text::read(format!("/proc/{pid}/stat"))?;
        // A name may itself hold spaces and brackets.
        let (name, rest) = stat.split_once('(')?.1.rsplit_once(')')?;
        Some(Self {
            pid,
            short_name: name.to_owned(),
            stat: rest.split_whitespace().map(str::to_owned).collect(),
        })
    }

    pub(super) fn all() -> impl Iterator<Item = Self> {
        pids().into_iter().filter_map(Self::read)
    }

    /// Empty once the process has ended.
    fn file(&self, name: &str) -> String {
        text::read(format!("/proc/{}/{name}", self.pid)).unwrap_or_default()
    }

    /// `number` counts from 1, as proc(5) does.
    fn field(&self, number: usize) -> i64 {
        self.stat
            .get(number - 3)
            .and_then(|word| word.parse().ok())
            .unwrap_or(0)
    }

    fn seconds(&self, number: usize) -> f64 {
        self.field(number) as f64 / TICKS_PER_SECOND
    }

    /// The processor time that it has used.
    pub(super) fn ticks(&self) -> i64 {
        self.field(14) + self.field(15)
    }

    pub(super) fn command(&self) -> Vec<String> {
        self.file("cmdline")
            .split_terminator('\0')
            .map(str::to_owned)
            .collect()
    }

    /// A name that was cut is completed from the command line.
    pub(super) fn name(&self) -> String {
        let complete = || {
            let program = self.command().into_iter().next()?;
            let name = program.rsplit('/').next()?;
            name.starts_with(&self.short_name).then(|| name.to_owned())
        };
        let whole = (self.short_name.len() >= MAX_NAME_BYTES)
            .then(complete)
            .flatten();
        whole.unwrap_or_else(|| self.short_name.clone())
    }

    /// The real, the effective and the saved `Uid` or `Gid`.
    pub(super) fn ids(&self, kind: &str) -> Vec<u32> {
        let status = self.file("status");
        let own = fields(&status).filter(|(name, _)| *name == kind);
        own.flat_map(|(_, ids)| ids.split_whitespace().take(3).flat_map(str::parse))
            .collect()
    }

    fn user(&self) -> Option<String> {
        let uid = *self.ids("Uid").first()?;
        let user = User::from_uid(uid.into()).ok().flatten();
        Some(user.map_or_else(|| uid.to_string(), |user| user.name))
    }

    fn status(&self) -> &'static str {
        match self.stat.first().map_or("", String::as_str) {
            "R" => "running",
            "S" => "sleeping",
            "D" => "disk-sleep",
            "T" => "stopped",
            "t" => "tracing-stop",
            "Z" => "zombie",
            "I" => "idle",
            "P" => "parked",
            _ => "dead",
        }
    }

    fn created_at(&self) -> f64 {
        booted_at() as f64 + self.seconds(22)
    }

    fn times(&self) -> [(&'static str, f64); 5] {
        [
            ("user", 14),
            ("system", 15),
            ("children_user", 16),
            ("children_system", 17),
            ("iowait", 42),
        ]
        .map(|(name, number)| (name, self.seconds(number)))
    }

    fn memory(&self) -> [(&'static str, u64); 7] {
        let status = self.file("status");
        let bytes = |name| kilobytes(&status, name) * 1024;
        [
            ("rss", bytes("VmRSS")),
            ("vms", bytes("VmSize")),
            ("shared", bytes("RssFile") + bytes("RssShmem")),
            ("text", bytes("VmExe")),
            ("lib", 0),
            ("data", bytes("VmData") + bytes("VmStk")),
            ("dirty", 0),
        ]
    }

    pub(super) fn describe(&self) -> Value {
        let link = |name| {
            Some(
                fs::read_link(format!("/proc/{}/{name}", self.pid))
                    .ok()?
                    .to_string_lossy()
                    .into_owned(),
            )
        };
        json!({
            "pid": self.pid,
            "ppid": self.field(4),
            "name": self.name(),
            "cmdline": self.command(),
            "exe": link("exe"),
            "cwd": link("cwd"),
            "status": self.status(),
            "username": self.user(),
            "uids": self.ids("Uid"),
            "gids": self.ids("Gid"),
            "nice": self.field(19),
            "num_threads": self.field(20),
            "create_time": self.created_at(),
            "cpu_times": self.times().map(|(_, seconds)| seconds),
            "memory_info": self.memory().map(|(_, bytes)| bytes),
        })
    }

    pub(super) fn summarize(&self) -> Value {
        let command = self.command();
        json!({
            "cmd": if command.is_empty() { json!(self.name()) } else { json!(command) },
            "user": self.user(),
            "status": self.status(),
            "pid": self.pid,
            "create_time": self.created_at(),
            "cpu": Value::from_iter(self.times()),
            "mem": Value::from_iter(self.memory()),
        })
    }
}
