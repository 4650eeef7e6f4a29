//! What the processes of a scene take of the machine.

use std::fs;
use std::num::NonZero;

use crate::process::children;

/// `USER_HZ`, in which /proc counts CPU time.
const TICKS_A_SECOND: f64 = 100.0;

pub(super) fn with_descendants(pids: &[u32]) -> Vec<u32> {
    let (mut all, mut next) = (pids.to_vec(), 0);
    while let Some(&parent) = all.get(next) {
        all.extend(children(parent).into_iter().map(i32::cast_unsigned));
        next += 1;
    }
    all
}

/// Adds up a figure of these processes and their descendants, any of which may end meanwhile.
fn total(pids: &[u32], file: &str, read: impl Fn(&str) -> Option<f64>) -> anyhow::Result<f64> {
    let of = |pid: &u32| read(&fs::read_to_string(format!("/proc/{pid}/{file}")).ok()?);
    anyhow::ensure!(
        pids.iter().all(|pid| of(pid).is_some()),
        "a process has ended, or /proc lacks its {file}"
    );
    Ok(with_descendants(pids).iter().filter_map(of).sum())
}

/// The proportional set size in bytes, in which a shared page counts once in all.
pub(super) fn memory(pids: &[u32]) -> anyhow::Result<f64> {
    total(pids, "smaps_rollup", |text| {
        Some(kibibytes(text, "Pss:")? * 1024.0)
    })
}

pub(super) fn cpu_seconds(pids: &[u32]) -> anyhow::Result<f64> {
    total(pids, "stat", |text| {
        let user_and_system = text.rsplit_once(") ")?.1.split(' ').skip(11).take(2);
        user_and_system
            .map(|ticks| Some(ticks.parse::<f64>().ok()? / TICKS_A_SECOND))
            .sum()
    })
}

/// The seconds that the work takes, and the CPU seconds that these processes use meanwhile.
pub(super) fn time_and_cpu(
    pids: &[u32],
    work: impl FnOnce() -> anyhow::Result<()>,
) -> anyhow::Result<(f64, f64)> {
    let before = cpu_seconds(pids)?;
    let seconds = super::time(work)?;
    Ok((seconds, cpu_seconds(pids)? - before))
}

fn kibibytes(text: &str, label: &str) -> Option<f64> {
    let value = text.lines().find_map(|line| line.strip_prefix(label))?;
    value.split_whitespace().next()?.parse().ok()
}

pub(super) fn load_average() -> Option<f64> {
    fs::read_to_string("/proc/loadavg")
        .ok()?
        .split(' ')
        .next()?
        .parse()
        .ok()
}

pub(super) fn machine() -> String {
    let read = |path| fs::read_to_string(path).unwrap_or_default();
    let cpus = read("/proc/cpuinfo");
    let model = cpus
        .lines()
        .find_map(|line| line.strip_prefix("model name")?.split_once(": "));
    format!(
        "{} cores of {}, {:.0} GiB, a {} build of Brine {}",
        std::thread::available_parallelism().map_or(1, NonZero::get),
        model.map_or(std::env::consts::ARCH, |(_, name)| name),
        kibibytes(&read("/proc/meminfo"), "MemTotal:").unwrap_or_default() / 1_048_576.0,
        if cfg!(debug_assertions) {
            "DEBUG"
        } else {
            "release"
        },
        env!("CARGO_PKG_VERSION"),
    )
}
