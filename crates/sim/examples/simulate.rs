//! `simulate SEED` replays one run and prints its trace. `simulate FIRST..END` runs a range of seeds
//! and prints what happened in them. A second argument names a fault to plant.

use std::process::ExitCode;

use brine_sim::{Options, Plant, Seen};

fn main() -> ExitCode {
    let mut arguments = std::env::args().skip(1);
    let seeds = arguments.next().unwrap_or_default();
    let numbers: Result<Vec<u64>, _> = seeds.split("..").map(str::parse).collect();
    let is_named = |name: String| {
        Plant::ALL
            .into_iter()
            .find(|plant| format!("{plant:?}") == name)
    };
    let plant = arguments.next().map(is_named);
    let has_passed = match (numbers.as_deref(), plant) {
        (Ok(&[seed]), None | Some(Some(_))) => replay(seed, plant.flatten()),
        (Ok(&[first, end]), None | Some(Some(_))) => sweep(first, end, plant.flatten()),
        _ => {
            eprintln!("usage: simulate SEED|FIRST..END [one of {:?}]", Plant::ALL);
            return ExitCode::from(2);
        }
    };
    ExitCode::from(u8::from(!has_passed))
}

fn replay(seed: u64, plant: Option<Plant>) -> bool {
    let run = brine_sim::run(seed, Options { trace: true, plant });
    println!("{run}");
    run.violation.is_none()
}

fn sweep(first: u64, end: u64, plant: Option<Plant>) -> bool {
    let sweep = brine_sim::sweep(
        first..end,
        Options {
            trace: false,
            plant,
        },
    );
    sweep.failures.iter().for_each(|run| println!("{run}"));
    for (title, kinds) in [
        ("faults of machines", Seen::MACHINE_FAULTS),
        ("faults of messages and disks", Seen::MESSAGE_FAULTS),
    ] {
        println!("{title}: {}", sweep.counts.of(kinds));
        kinds
            .iter()
            .for_each(|kind| println!("  {kind:?}: {}", sweep.counts.of(&[*kind])));
    }
    println!("what else happened:");
    Seen::OTHERS
        .iter()
        .for_each(|kind| println!("  {kind:?}: {}", sweep.counts.of(&[*kind])));
    println!(
        "{} of {} seeds broke a promise, in {} steps and {} s of virtual time",
        sweep.failures.len(),
        end.saturating_sub(first),
        sweep.steps,
        sweep.virtual_time.as_secs()
    );
    sweep.failures.is_empty()
}
