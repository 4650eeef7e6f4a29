//! `brine-lab bench`: each figure beside its baseline, measured on this machine in one run.
//!
//! A scene starts some processes and records series of samples in the [`sheet`]. The [`rows`] say
//! which series are compared, and how near they must be.

mod chart;
mod crowd;
mod election;
mod floor;
mod held;
mod large;
mod ledger;
mod rows;
mod salt;
mod sheet;
mod small;
mod soak;
mod starve;
mod states;
mod table;
mod tiers;
mod usage;

use std::io::{Write, stdout};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, fs};

use anyhow::{Context, ensure};
use brine_os::process::raise_open_file_limit;
use clap::builder::PossibleValuesParser;
use clap::{Args, value_parser};
use serde::{Deserialize, Serialize};

use self::rows::ROWS;
use self::sheet::{Report, Sheet};
use crate::Ran;
use crate::wait::{check_interrupt, poll};

/// How long a wait lasts. A large fleet on a slow machine needs minutes.
const PATIENCE: Duration = Duration::from_secs(600);

#[derive(Args)]
pub(crate) struct Options {
    /// The rows to measure [default: all but the soak's and the starvation's]
    #[arg(value_name = "ROW", value_parser = PossibleValuesParser::new(ROWS.iter().map(|row| row.name)))]
    rows: Vec<String>,
    #[command(flatten)]
    sizes: Sizes,
    /// The folder of Salt's programs [default: from PATH]
    #[arg(long, value_name = "DIR")]
    salt: Option<PathBuf>,
    /// Measure Brine alone
    #[arg(long)]
    no_baselines: bool,
    /// Write every sample to this file
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Draw the result into this file, as SVG
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
    /// Measure nothing, and show what `--json` wrote. Of several files, a later one's rows win
    #[arg(long, value_name = "FILE", conflicts_with = "rows")]
    from: Vec<PathBuf>,
}

#[derive(Args, Clone, Serialize, Deserialize)]
struct Sizes {
    /// Minions in a swarm, on one cluster or in each branch
    #[arg(long, value_name = "N", default_value_t = 10_000, value_parser = value_parser!(u32).range(2..=100_000))]
    minions: u32,
    /// Minions that are processes of their own
    #[arg(long, value_name = "N", default_value_t = 20, value_parser = value_parser!(u32).range(1..=200))]
    real_minions: u32,
    /// Branches, for `tiers`. Each takes about 2 GiB with 10,000 minions
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = value_parser!(u32).range(1..=10))]
    branches: u32,
    /// Files, for `recurse`
    #[arg(long, value_name = "N", default_value_t = 5000, value_parser = value_parser!(u32).range(1..=500_000))]
    #[serde(default)]
    files: u32,
    /// Events in the ledger, for `replay`
    #[arg(long, value_name = "N", default_value_t = 1_000_000)]
    events: u32,
    /// Samples of a quick row. A slow one, such as a fleet's start, takes a third as many
    #[arg(long, value_name = "N", default_value_t = 9, value_parser = value_parser!(u32).range(1..=1000))]
    repeats: u32,
    /// How long the soak lasts
    #[arg(long, value_name = "SECONDS", default_value_t = 7200)]
    soak_seconds: u64,
    /// The least time from the start of one round of the soak to that of the next
    #[arg(long, value_name = "SECONDS", default_value_t = 0)]
    #[serde(default)]
    soak_round_seconds: u64,
    /// The time from one killed master of the soak to the next
    #[arg(long, value_name = "SECONDS", default_value_t = 600)]
    #[serde(default)]
    soak_kill_seconds: u64,
    /// How long the fleet is starved
    #[arg(long, value_name = "SECONDS", default_value_t = 300)]
    #[serde(default)]
    starved_seconds: u64,
    /// The share of one core that a starved fleet gets
    #[arg(long, value_name = "PERCENT", default_value_t = half(), value_parser = value_parser!(u32).range(1..))]
    #[serde(default = "half")]
    starved_percent: u32,
    /// The masters' `heartbeat_interval` under a swarm [default: theirs]
    #[arg(long, value_name = "SECONDS")]
    heartbeat_interval: Option<u32>,
}

const fn half() -> u32 {
    50
}

impl Sizes {
    fn slow_repeats(&self) -> u32 {
        self.repeats.div_ceil(3)
    }
}

/// What a scene works with.
struct Bench<'a> {
    programs: &'a Path,
    options: &'a Options,
    sizes: &'a Sizes,
    /// The swarms' primes, which all scenes share.
    keys_dir: PathBuf,
    sheet: Sheet,
}

/// Plays in a folder of its own, and records these series.
type Scene = (
    fn(&Bench, &Path) -> anyhow::Result<()>,
    &'static [&'static str],
);

const SCENES: &[Scene] = &[
    (
        small::brine,
        &[
            "ping-few",
            "accept",
            "minion-memory",
            "master-memory",
            "highstate",
            "recurse",
        ],
    ),
    (states::edit, &["edit", "ping deep"]),
    (states::pillar, &["pillar"]),
    (election::brine, &["election", "silence"]),
    (election::etcd, &["etcd election", "etcd silence"]),
    (
        floor::play,
        &[
            "floor connect",
            "floor ping",
            "floor memory",
            "floor ping-cpu",
            "floor login-cpu",
        ],
    ),
    (
        large::play,
        &[
            "list",
            "accept-all",
            "audit",
            "audited ping",
            "ping-cpu",
            "login-cpu",
            "states",
            "starved",
            "starved-logins",
            "ping",
            "memory",
            "idle",
            "idle-swarm",
            "rotate",
            "start",
            "cmd",
            "soak",
            "soak-memory",
            "failover",
            "delete-all",
        ],
    ),
    (tiers::play, &["tiers"]),
    (held::rollouts, &["rollout", "batch run"]),
    (
        held::reactions,
        &["reactions", "sent-events", "sending events"],
    ),
    (held::brine, &["react"]),
    (salt::react, &["salt react"]),
    (ledger::play, &["replay"]),
    (
        salt::fleet,
        &[
            "salt ping-few",
            "salt accept",
            "salt minion-memory",
            "salt master-memory",
            "salt highstate",
            "salt recurse",
            "salt pillar",
        ],
    ),
    (salt::list, &["salt list"]),
];

pub(crate) fn run(programs: &Path, options: &Options) -> anyhow::Result<()> {
    let report = if options.from.is_empty() {
        measure(programs, options)?
    } else {
        Report::read(&options.from)?
    };
    save(&report, options)?;
    write!(stdout(), "{}", table::render(&report)).context("cannot write the output")?;
    let failed = report.failures();
    ensure!(
        failed.is_empty(),
        "could not measure: {}",
        failed.join(", ")
    );
    Ok(())
}

fn measure(programs: &Path, options: &Options) -> anyhow::Result<Report> {
    raise_open_file_limit()?;
    let folder = tempfile::Builder::new().prefix("brine-bench-").tempdir()?;
    let is_chosen = |name: &str| match options.rows.as_slice() {
        [] => !name.starts_with("soak") && !name.starts_with("starved"),
        named => named.iter().any(|row| row == name),
    };
    let rows = ROWS.iter().filter(|row| is_chosen(row.name)).collect();
    let bench = Bench {
        programs,
        options,
        sizes: &options.sizes,
        keys_dir: folder.path().join("keys"),
        sheet: Sheet::new(rows, !options.no_baselines),
    };
    // Saved before the first scene too, so that a bad path shows now and not in an hour.
    save(&bench.sheet.report(bench.sizes), options)?;
    for (play, series) in SCENES
        .iter()
        .filter(|(_, series)| bench.sheet.wants_any(series))
    {
        let stage = tempfile::tempdir_in(folder.path())?;
        if let Err(error) = play(&bench, stage.path()) {
            check_interrupt()?;
            bench.sheet.give_up(series, &error);
        }
        save(&bench.sheet.report(bench.sizes), options)?;
    }
    Ok(bench.sheet.report(bench.sizes))
}

fn save(report: &Report, options: &Options) -> anyhow::Result<()> {
    let json = serde_json::to_string_pretty(report)? + "\n";
    for (path, content) in [(&options.json, json), (&options.chart, chart::draw(report))] {
        if let Some(path) = path {
            fs::write(path, content).with_context(|| format!("cannot write {}", path.display()))?;
        }
    }
    Ok(())
}

/// A baseline that is missing is no failure of the run.
#[derive(Debug, thiserror::Error)]
#[error("{0} is not installed")]
struct NotInstalled(&'static str);

fn find_program(name: &'static str, folder: Option<&Path>) -> Result<PathBuf, NotInstalled> {
    let folders = match folder {
        Some(folder) => vec![folder.to_owned()],
        None => env::split_paths(&env::var_os("PATH").unwrap_or_default())
            .chain(["/usr/sbin".into()])
            .collect(),
    };
    let mut programs = folders
        .iter()
        .flat_map(|folder| std::path::absolute(folder.join(name)));
    programs
        .find(|program| program.is_file())
        .ok_or(NotInstalled(name))
}

/// In seconds.
fn time(work: impl FnOnce() -> anyhow::Result<()>) -> anyhow::Result<f64> {
    let start = Instant::now();
    work()?;
    Ok(start.elapsed().as_secs_f64())
}

fn rest(span: Duration) -> anyhow::Result<()> {
    let start = Instant::now();
    poll(
        "a pause",
        span + PATIENCE,
        span.min(Duration::from_millis(50)),
        || (start.elapsed() >= span).then_some(()),
    )
}

/// What a command prints, if it succeeds.
fn output(mut command: Command) -> anyhow::Result<String> {
    let ran = Ran::from(
        command
            .output()
            .with_context(|| format!("cannot run {}", command.get_program().display()))?,
    );
    ensure!(
        ran.code == Some(0),
        "{} failed: {}",
        command.get_program().display(),
        ran.stderr.lines().last().unwrap_or_default()
    );
    Ok(ran.stdout)
}

/// Runs a job, and fails unless just so many minions answer `True`.
fn expect_answers(command: Command, minions: u32) -> anyhow::Result<()> {
    let answered = count_answers(&output(command)?);
    ensure!(
        answered == minions as usize,
        "{answered} of {minions} minions answered"
    );
    Ok(())
}

fn count_answers(printed: &str) -> usize {
    printed.lines().filter(|line| *line == "    True").count()
}
