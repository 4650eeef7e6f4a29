//! Local fleets of real processes, for the demo, for play, for drills and for the end-to-end tests.
//!
//! The lab knows the programs only as their users do: by config files, commands and output.
//! Only the swarm is made of the minion's own code.

mod bench;
mod daemon;
mod demo;
mod disk;
mod drill;
mod fleet;
mod network;
mod playground;
mod process;
mod swarm;
mod tiers;
mod wait;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

pub use self::daemon::{Daemon, Ran};
pub use self::fleet::Fleet;
pub use self::network::{Condition, Line, Network, Rule};
pub use self::wait::{wait_for, wait_until};

/// `EX_USAGE`, as in every Brine command.
const USAGE: u8 = 64;

/// Runs fleets of real masters and minions on loopback, without root
#[derive(Parser)]
#[command(name = "brine-lab", version)]
struct Arguments {
    /// The folder of the fleet that `up` starts and `down` ends [default: ~/.cache/brine/lab]
    #[arg(short = 'c', long, global = true, value_name = "DIR")]
    dir: Option<PathBuf>,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Shows keys, jobs, failover and rotation on a fleet of its own, and checks each result
    Demo,
    /// Starts a fleet and leaves it running
    Up(playground::Shape),
    /// Ends that fleet and removes its folder
    Down,
    /// Injects faults into a fleet of its own under load, and judges what happened
    Drill(drill::Options),
    /// Runs thousands of minions in one process, with keys that are worthless as secrets
    Swarm(swarm::Options),
    /// Measures speed and memory beside Salt, etcd and the bare bus
    Bench(bench::Options),
}

pub fn main() -> ExitCode {
    let arguments = match Arguments::try_parse() {
        Ok(arguments) => arguments,
        Err(error) => {
            drop(error.print());
            return ExitCode::from(if error.use_stderr() { USAGE } else { 0 });
        }
    };
    match run(arguments) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("brine-lab: error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(Arguments { dir, command }: Arguments) -> anyhow::Result<()> {
    wait::stop_on_signals()?;
    let programs = std::env::current_exe()?.with_file_name("");
    match command {
        Command::Demo => demo::run(&programs),
        Command::Up(shape) => playground::up(&programs, &playground::folder(dir)?, shape),
        Command::Drill(options) => drill::run(&programs, &options),
        Command::Swarm(options) => swarm::run(&options),
        Command::Bench(options) => bench::run(&programs, &options),
        Command::Down => playground::down(&playground::folder(dir)?),
    }
}
