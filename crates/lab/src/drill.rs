//! `brine-lab drill`: faults under load, a history of all that was seen, and a verdict on it.

mod answers;
mod audit;
mod branch;
mod bystanders;
mod catalog;
mod certificates;
mod chaos;
mod daemons;
mod faults;
mod final_checks;
mod held;
mod links;
mod looks;
mod operator;
mod releases;
mod root;
mod rounds;
mod states;
mod testbed;
mod tokens;
mod upgrade;
mod watch;
mod workload;

use std::fs;
use std::io::{Write, stdout};
use std::path::{Path, PathBuf};

use anyhow::Context;
use brine_checker::Report;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{ArgGroup, Args, ValueEnum};

use self::catalog::{DRILLS, Drill};
use self::daemons::Layout;
use self::releases::Programs;
use self::testbed::Testbed;
use crate::Network;
use crate::disk::Disk;
use crate::wait::check_interrupt;

#[derive(Args)]
#[command(group(ArgGroup::new("which").required(true).args(["name", "all", "list"])))]
pub(crate) struct Options {
    /// The drill to run
    #[arg(value_parser = PossibleValuesParser::new(DRILLS.iter().map(|drill| drill.name)))]
    name: Option<String>,
    /// Run every drill
    #[arg(long)]
    all: bool,
    /// Say what each drill does
    #[arg(long)]
    list: bool,
    /// Decides the faults and the commands, though not their timing [default: random]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// How often to repeat the faults, on one fleet
    #[arg(long, value_name = "N", default_value_t = 1)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// What carries the daemons' connections
    #[arg(long, value_enum, default_value_t = Medium::Relay)]
    network: Medium,
    /// The masters of the chaos drill [default: 3 with an odd seed, and 5 with an even one]
    #[arg(long, value_name = "N")]
    #[arg(value_parser = PossibleValuesParser::new(["3", "5"]).try_map(|n| n.parse::<usize>()))]
    masters: Option<usize>,
    /// Add so many simulated minions, which must all answer again after each fault. Thousands need --network kernel
    #[arg(long, value_name = "N", default_value_t = 0, conflicts_with = "old")]
    swarm: usize,
    /// Make the disks ignore every sync, to see that a power cut then fails the drill
    #[arg(long)]
    ignore_syncs: bool,
    /// The folder of release 0.1.0's programs, on which the upgrade drill starts
    #[arg(long, value_name = "DIR", required_if_eq("name", "upgrade"))]
    old: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Medium {
    /// TCP relays on loopback
    Relay,
    /// Network namespaces, nftables and tc, which need root
    Kernel,
}

pub(crate) fn run(programs: &Path, options: &Options) -> anyhow::Result<()> {
    if options.list {
        let line = |drill: &Drill| format!("{:<17} {}", drill.name, drill.about);
        return DRILLS.iter().try_for_each(|drill| say(&line(drill)));
    }
    let seed = (options.seed).unwrap_or_else(|| rand::random_range(0..1_000_000));
    let mut failed = Vec::new();
    // Checked before the first drill, which under `--all` is long before the upgrade.
    let both = options
        .old
        .as_deref()
        .map(|old| Programs::of_both_releases(programs, old));
    let both = both.transpose()?;
    let is_chosen = |drill: &&Drill| options.all || options.name.as_deref() == Some(drill.name);
    for drill in DRILLS.iter().filter(is_chosen) {
        if drill.layout.needs_delay && options.network == Medium::Kernel {
            let why = "it needs delays, which only --network relay has";
            anyhow::ensure!(options.all, "cannot run {}, as {why}", drill.name);
            say(&format!("# {} is left out, as {why}", drill.name))?;
            continue;
        }
        let programs = match (&both, drill.layout.starts_old) {
            (Some(both), true) => both.clone(),
            (None, true) => {
                say(&format!("# {} is left out, as it needs --old", drill.name))?;
                continue;
            }
            (_, false) => Programs::of_one_release(programs),
        };
        if !perform(programs, drill, seed, options)? {
            failed.push(drill.name);
        }
    }
    anyhow::ensure!(failed.is_empty(), "failed: {}", failed.join(", "));
    Ok(())
}

/// Returns whether the drill passed.
fn perform(
    programs: Programs,
    drill: &Drill,
    seed: u64,
    options: &Options,
) -> anyhow::Result<bool> {
    anyhow::ensure!(
        !options.ignore_syncs || options.all || drill.layout.loses_power,
        "--ignore-syncs is for a drill with power cuts, which {} is not",
        drill.name
    );
    let is_named = !options.all;
    anyhow::ensure!(
        !(is_named && options.old.is_some() && !drill.layout.starts_old),
        "--old is for the upgrade drill, and not for {}",
        drill.name
    );
    anyhow::ensure!(
        !(is_named && options.rounds > 1 && drill.layout.starts_old),
        "the upgrade drill has one round, as a cluster's level cannot be lowered again"
    );
    anyhow::ensure!(
        !(is_named && options.masters.is_some() && !drill.layout.has_any_size),
        "--masters is for the chaos drill, and not for {}",
        drill.name
    );
    let masters = match drill.layout.has_any_size {
        true => (options.masters).unwrap_or(if seed.is_multiple_of(2) { 5 } else { 3 }),
        false => drill.layout.masters,
    };
    let layout = Layout {
        masters,
        swarm: options.swarm,
        ..drill.layout
    };
    let network = match options.network {
        Medium::Relay => Network::of_relays()?,
        Medium::Kernel => Network::of_kernel()?,
    };
    say(&format!("# {}, seed {seed}: {}", drill.name, drill.about))?;
    // Fail now if the reports cannot be written, and not after an hour of faults.
    tempfile::tempfile_in(".").context("cannot write reports into the current folder")?;
    let folder = tempfile::Builder::new().prefix("brine-drill-").tempdir()?;
    let mut testbed = match Testbed::set_up(programs, folder.path(), &layout, network, seed) {
        Ok(testbed) => testbed,
        Err(error) => {
            check_interrupt()?;
            let kept = folder.keep();
            let advice = format!(
                "cannot start the drill's fleet, whose logs stay in {}",
                kept.display()
            );
            return Err(error.context(advice));
        }
    };
    if options.ignore_syncs {
        testbed.daemons.disks.values().for_each(Disk::ignore_syncs);
    }
    let rounds = if drill.layout.starts_old {
        1
    } else {
        options.rounds
    };
    let outcome = testbed.run(drill.round, rounds);
    let mut history = testbed.finish();
    (history.drill, history.seed) = (drill.name.into(), Some(seed));
    history.broke_off = outcome.err().map(|error| format!("{error:#}"));

    let report = Report::judge(history);
    let stem = format!("drill-{}-{seed}", drill.name);
    // A seed that is run again replaces its reports here, so the logs get a copy.
    let kept = (!report.passed).then(|| folder.keep());
    for (ending, content) in [("json", report.json()?), ("html", report.html())] {
        let name = format!("{stem}.{ending}");
        for file in kept
            .iter()
            .map(|kept| kept.join(&name))
            .chain([name.clone().into()])
        {
            fs::write(&file, &content)
                .with_context(|| format!("cannot write {}", file.display()))?;
        }
    }
    if let Some(kept) = kept {
        say(&format!("The logs and stores stay in {}", kept.display()))?;
    }
    say(&format!(
        "\n{}Reports: {stem}.html, {stem}.json\n",
        report.text()
    ))?;
    check_interrupt()?;
    Ok(report.passed)
}

fn say(line: &str) -> anyhow::Result<()> {
    writeln!(stdout(), "{line}").context("cannot write the output")
}
