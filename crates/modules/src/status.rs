//! The host's load, memory and counters, from `/proc`.

mod clock;

use std::{fs, process, thread};

use brine_os::files::About;
use brine_pattern::Regexp;
use brine_protocol::{Map, Value};
use glob::Pattern;
use nix::sys::statvfs::statvfs;
use serde_json::json;

use crate::function::{Module, functions};
use crate::reply::Answer;
use crate::text::{self, fields, rows};

pub(crate) const MODULE: Module = Module {
    name: "status",
    doc: "The host's load, memory and counters, from `/proc`.",
    functions: &[FUNCTIONS],
    added: &[clock::FUNCTIONS],
};

const CPU_TIMES: &str = "user nice system idle iowait irq softirq steal";
const DEVICE_COUNTERS: &str = "rx_bytes rx_packets rx_errs rx_drop rx_fifo rx_frame rx_compressed \
    rx_multicast tx_bytes tx_packets tx_errs tx_drop tx_fifo tx_colls tx_carrier tx_compressed";
const DISK_COUNTERS: &str = "major minor device reads_issued reads_merged sectors_read \
    ms_spent_reading writes_completed writes_merged sectors_written ms_spent_writing \
    io_in_progress ms_spent_in_io weighted_ms_spent_in_io";

functions!(
    /// Returns the time since boot as `seconds`, and as `days` and `time`, and the moment of the
    /// boot as `since_t` and `since_iso` (UTC).
    #[read_only]
    async fn uptime() -> Answer<Value> {
        let seconds = brine_os::process::uptime().as_secs().cast_signed();
        let boot = jiff::Timestamp::from_second(jiff::Timestamp::now().as_second() - seconds)?;
        Ok(json!({
            "seconds": seconds,
            "days": seconds / 86_400,
            "time": format!("{}:{}", seconds % 86_400 / 3600, seconds % 3600 / 60),
            "since_t": boot.as_second(),
            "since_iso": boot.strftime("%Y-%m-%dT%H:%M:%S").to_string(),
        }))
    }

    /// Returns the load averages `1-min`, `5-min` and `15-min`.
    #[read_only]
    fn loadavg() -> Answer<Value> {
        let loads = read("/proc/loadavg")?;
        let loads = loads
            .split_whitespace()
            .map(|load| load.parse::<f64>().ok());
        Ok(["1-min", "5-min", "15-min"]
            .into_iter()
            .zip(loads)
            .collect())
    }

    /// Returns each figure of `/proc/meminfo` with its `value`, as text, and its `unit`.
    #[read_only]
    fn meminfo() -> Answer<Value> {
        let figure = |text: &str| -> Value {
            ["value", "unit"]
                .into_iter()
                .zip(text.split_whitespace())
                .collect()
        };
        Ok(fields(&read("/proc/meminfo")?)
            .map(|(name, text)| (name, figure(text)))
            .collect())
    }

    /// Returns the fields of `/proc/cpuinfo` for the last processor.
    #[read_only]
    fn cpuinfo() -> Answer<Value> {
        let value = |name, text: &str| -> Value {
            if name == "flags" {
                text.split_whitespace().collect()
            } else {
                text.into()
            }
        };
        Ok(fields(&read("/proc/cpuinfo")?)
            .map(|(name, text)| (name, value(name, text)))
            .collect())
    }

    /// Returns the counters of `/proc/stat`.
    fn cpustats() -> Answer<Value> {
        let counters = |name, words: &[&str]| match (name, words) {
            ("cpu", _) => named(CPU_TIMES, words),
            ("intr" | "softirq", [total, each @ ..]) => {
                let list = if name == "intr" { "irqs" } else { "softirqs" };
                json!({"total": number(total), list: Value::from_iter(each.iter().map(|word| number(word)))})
            }
            _ => words.first().map(|word| number(word)).unwrap_or_default(),
        };
        let stat = read("/proc/stat")?;
        Ok(rows(&stat)
            .filter_map(|row| Some((*row.first()?, counters(row[0], &row[1..]))))
            .collect())
    }

    /// Returns the counters of `/proc/vmstat`.
    #[read_only]
    fn vmstats() -> Answer<Value> {
        Ok(rows(&read("/proc/vmstat")?)
            .filter_map(|row| Some((*row.first()?, number(row.get(1)?))))
            .collect())
    }

    /// Returns the counters of each block device.
    fn diskstats() -> Answer<Value> {
        Ok(rows(&read("/proc/diskstats")?)
            .filter_map(|row| Some((*row.get(2)?, named(DISK_COUNTERS, &row))))
            .collect())
    }

    /// Returns the counters of each network interface.
    fn netdev() -> Answer<Value> {
        let counters = |name: &str, text: &str| {
            let mut counters = named(DEVICE_COUNTERS, &Vec::from_iter(text.split_whitespace()));
            counters["iface"] = name.into();
            counters
        };
        Ok(fields(&read("/proc/net/dev")?)
            .map(|(name, text)| (name, counters(name, text)))
            .collect())
    }

    /// Returns the `total` and `available` bytes of file systems. Each of `targets` is a path, or a
    /// glob for types such as `ext?`; without any, all are meant.
    fn diskusage(#[rest] targets: Vec<Pattern>) -> Answer<Map<String, Value>> {
        let mut paths: Vec<_> = targets.iter().map(Pattern::to_string).collect();
        paths.retain(|path| path.starts_with('/'));
        for row in rows(&read("/proc/mounts")?) {
            if let [_, mount, kind, ..] = row[..]
                && (targets.is_empty() || targets.iter().any(|target| target.matches(kind)))
            {
                paths.push(mount.replace("\\040", " "));
            }
        }
        let usage = |path: String| {
            let found = statvfs(path.as_str()).ok()?;
            let bytes =
                |blocks| u64::try_from(u128::from(blocks) * u128::from(found.fragment_size())).ok();
            Some((
                path,
                json!({"total": bytes(found.blocks()), "available": bytes(found.blocks_available())}),
            ))
        };
        Ok(paths.into_iter().filter_map(usage).collect())
    }

    /// Returns the number of processors that the minion may use.
    #[read_only]
    fn nproc() -> Answer<usize> {
        Ok(thread::available_parallelism()?.get())
    }

    /// Returns the ids of the processes whose command line matches a regular expression, one on
    /// each line.
    fn pid(sig: Regexp) -> Answer<String> {
        let entries = fs::read_dir("/proc")?.flatten();
        let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse::<u32>().ok());
        let mut found = Vec::new();
        for pid in pids.filter(|pid| *pid != process::id()) {
            let line = text::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
            if sig.is_found(line.replace('\0', " ").trim_end().as_bytes())? {
                found.push(pid.to_string());
            }
        }
        Ok(found.join("\n"))
    }

    /// Returns the kernel's version, as in `/proc/version`.
    #[read_only]
    fn version() -> Answer<String> {
        Ok(read("/proc/version")?.trim().to_owned())
    }
);

fn read(path: &str) -> Answer<String> {
    let bytes = fs::read(path).about("read", path.as_ref())?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

fn number(word: &str) -> Value {
    word.parse::<u64>()
        .map_or_else(|_| word.into(), Value::from)
}

fn named(names: &str, words: &[&str]) -> Value {
    names
        .split_whitespace()
        .zip(words.iter().map(|word| number(word)))
        .collect()
}
