//! `brine-lab swarm`: thousands of minions in one process, each with its own key and connections.

mod keys;
mod log;

use std::io::{Write, stdin, stdout};
use std::net::Ipv4Addr;
use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{fs, thread};

use anyhow::{Context as _, ensure};
use brine_config::MinionConfig;
use brine_minion::Diskless;
use brine_modules::Context;
use brine_os::process::raise_open_file_limit;
use brine_protocol::roster::Grains;
use brine_protocol::{Fingerprint, Map, MinionId, Value};
use clap::{Args, value_parser};
use serde_json::json;
use tokio::runtime::{Builder, Runtime};
use tokio::sync::Semaphore;

use self::keys::Primes;
use crate::playground;
use crate::wait::check_interrupt;

const MAX_MINIONS: i64 = 1_000_000;

/// How many jobs with side effects run at once, on all minions together.
const SLOTS: usize = 32;

/// Open files for the jobs' pipes, and for minions that hold a second connection for a moment.
pub(crate) const SPARE_FILES: u64 = 512;

const INTERRUPT_CHECK: Duration = Duration::from_millis(20);

const WARNING: &str = "\
WARNING: a swarm is for test clusters.
  Its keys share their primes, and are WORTHLESS AS SECRETS: whoever sees two of the public keys
  can log in as those minions, and read every job for '*'. Delete them after the test.
  Every job that targets its minions REALLY RUNS on this host, as this user, once for each.";

#[derive(Args)]
#[command(after_help = WARNING)]
pub(crate) struct Options {
    /// A master, as HOST or HOST:PORT. Name several to spread the minions over them
    #[arg(long, value_name = "ADDRESS", required = true)]
    master: Vec<String>,
    /// How many minions to run
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=MAX_MINIONS))]
    minions: u32,
    /// Ids are this and a number, such as swarm-00001
    #[arg(long, value_name = "P", default_value = "swarm")]
    prefix: String,
    /// The first number, for a swarm that takes several processes
    #[arg(long, value_name = "N", default_value_t = 1)]
    #[arg(value_parser = value_parser!(u32).range(1..=MAX_MINIONS))]
    first: u32,
    /// Obey only this cluster [default: the first that answers]
    #[arg(long, value_name = "FINGERPRINT")]
    master_finger: Option<Fingerprint>,
    /// Where each prefix's primes are kept, so that its ids get the same keys again [default:
    /// ~/.cache/brine/swarm]
    #[arg(long, value_name = "DIR")]
    keys_dir: Option<PathBuf>,
    /// Once the keys are made, print `ready`, and start at the next line of input
    #[arg(long)]
    on_cue: bool,
}

pub(crate) fn id(prefix: &str, number: u32) -> String {
    format!("{prefix}-{number:05}")
}

pub(crate) fn run(options: &Options) -> anyhow::Result<()> {
    let Options {
        minions,
        prefix,
        first,
        ..
    } = options;
    let last = first + minions - 1;
    id(prefix, last)
        .parse::<MinionId>()
        .context("cannot use this --prefix")?;
    let room = raise_open_file_limit()?.saturating_sub(SPARE_FILES);
    ensure!(
        u64::from(*minions) <= room,
        "the limit on open files leaves room for {room} minions in one process; raise it \
         (`ulimit -n`), or run several swarms, each with its own --first"
    );
    let folder = tempfile::Builder::new().prefix("brine-swarm-").tempdir()?;
    let config = configure(options, folder.path())?;
    eprintln!("{WARNING}");
    log::start();

    let keys_dir = match &options.keys_dir {
        Some(named) => named.clone(),
        None => playground::folder(None)
            .ok()
            .context("name a folder with --keys-dir")?
            .with_file_name("swarm"),
    };
    eprintln!(
        "Making the keys of {} to {}.",
        id(prefix, *first),
        id(prefix, last)
    );
    let primes = Primes::load(&keys_dir, prefix, last)?;
    let runtimes = runtimes()?;
    let host_grains = runtimes[0].block_on(Context::new(&config).grains());
    let slots = Arc::new(Semaphore::new(SLOTS));
    let swarm = in_parallel(*first..last + 1, |number| {
        let mut config = config.clone();
        config.id = id(prefix, number).parse()?;
        config.grains = own_grains(prefix, number);
        // Each fetches its own files, and its state runs wait for no other's.
        config.daemon.cachedir.push(number.to_string());
        let mut grains = host_grains.clone();
        grains.extend(config.grains.clone());
        Ok(Diskless {
            config,
            key: primes.key(number)?,
            grains: Grains::new(&grains),
            pin_file: folder.path().join("master.pub"),
            slots: slots.clone(),
        })
    })?;

    if options.on_cue {
        writeln!(stdout(), "ready")?;
        let cue = thread::spawn(|| {
            stdin()
                .read_line(&mut String::new())
                .is_ok_and(|read| read > 0)
        });
        sleep_until(|| cue.is_finished())?;
        ensure!(
            cue.join().is_ok_and(|came| came),
            "the input ended without a cue"
        );
    }
    eprintln!(
        "Running {minions} minions until Ctrl-C. `brine-cluster status` counts those that are in."
    );
    for (minion, runtime) in swarm.into_iter().zip(runtimes.iter().cycle()) {
        runtime.spawn(async {
            if let Err(error) = minion.run().await {
                tracing::error!("{error:#}");
            }
        });
    }
    // A signal is the usual way to end.
    drop(sleep_until(|| false));
    Ok(())
}

/// Runs until a signal arrives, and then returns an error.
fn sleep_until(holds: impl Fn() -> bool) -> anyhow::Result<()> {
    while !holds() {
        check_interrupt()?;
        thread::sleep(INTERRUPT_CHECK);
    }
    Ok(())
}

fn configure(options: &Options, folder: &Path) -> anyhow::Result<MinionConfig> {
    let mut config = format!(
        "root_dir: .\nid: swarm\nrejected_retry: True\nmaster: {}\n",
        json!(options.master)
    );
    config.extend(
        options
            .master_finger
            .map(|finger| format!("master_finger: \"{finger}\"\n")),
    );
    fs::write(folder.join("minion"), config)?;
    Ok(MinionConfig::load(folder)
        .context("cannot use this --master")?
        .config)
}

/// Laid over this host's grains, so that grain targets have something to choose by.
fn own_grains(prefix: &str, number: u32) -> Map<String, Value> {
    let pick = |values: &[&str]| json!(values[number as usize % values.len()]);
    let address = Ipv4Addr::from_bits(Ipv4Addr::new(10, 0, 0, 0).to_bits() + number);
    let names = ["id", "host", "localhost", "nodename", "fqdn"]
        .map(|name| (name, json!(id(prefix, number))));
    let others = [
        ("swarm", json!(prefix)),
        ("role", pick(&["web", "db", "cache", "queue", "batch"])),
        ("datacenter", pick(&["us", "eu", "ap"])),
        ("ipv4", json!([address, Ipv4Addr::LOCALHOST])),
    ];
    names
        .into_iter()
        .chain(others)
        .map(|(name, value)| (name.to_owned(), value))
        .collect()
}

/// One for each core. A task stays on its thread, and few wake at a time, so that a minion's steps
/// follow each other while its memory is in the cache, as they do in a process of its own.
pub(crate) fn runtimes() -> std::io::Result<Vec<Runtime>> {
    let runtime = |_| {
        Builder::new_multi_thread()
            .worker_threads(1)
            .max_io_events_per_tick(16)
            .event_interval(256)
            .enable_all()
            .build()
    };
    (0..cores()).map(runtime).collect()
}

fn cores() -> usize {
    thread::available_parallelism().map_or(1, NonZero::get)
}

/// Makes one thing for each number, on all cores, in no order.
fn in_parallel<T: Send>(
    numbers: std::ops::Range<u32>,
    make: impl Fn(u32) -> anyhow::Result<T> + Sync,
) -> anyhow::Result<Vec<T>> {
    let cores = cores();
    let share = |core| -> anyhow::Result<Vec<T>> {
        let own = numbers.clone().skip(core).step_by(cores);
        own.map(|number| check_interrupt().and_then(|()| make(number)))
            .collect()
    };
    thread::scope(|scope| {
        let threads: Vec<_> = (0..cores)
            .map(|core| scope.spawn(move || share(core)))
            .collect();
        let mut all = Vec::new();
        for thread in threads {
            all.extend(thread.join().ok().context("a thread panicked")??);
        }
        Ok(all)
    })
}
