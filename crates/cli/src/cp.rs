//! `brine-cp`: copies files to minions.

mod parcel;
mod plan;
mod transfer;

use std::cell::Cell;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use brine_client::job::Sender;
use brine_client::seconds;
use brine_os::process::StopSignals;
use clap::{Arg, Parser};

use self::transfer::Transfer;
use crate::console;
use crate::job::{self, Targeting};
use crate::program::{self, Shared, UsageError};

/// How long a chunk may take to reach a minion, unless `-t` says.
const CHUNK_TIMEOUT: Duration = Duration::from_secs(20);

/// Copies files and folders to the minions that match a target
#[derive(Debug, Parser)]
#[command(name = "brine-cp", mut_args = yield_short_flag)]
struct Options {
    #[command(flatten)]
    target: Targeting,
    /// The files and folders to copy, and last the absolute path on the minions
    #[arg(value_name = "PATH", required = true)]
    paths: Vec<String>,
    /// How long to wait for a minion [default: the master's `timeout`, then 20 for each chunk]
    #[arg(short, long, value_name = "SECONDS", value_parser = seconds::timeout)]
    timeout: Option<Duration>,
    /// Give every file this mode, in octal, or with `source` that of its source [default: a file that exists keeps its own]
    #[arg(long, value_name = "MODE", value_parser = mode)]
    mode: Option<String>,
    /// Has no effect: every copy is in chunks
    #[arg(short = 'C', long)]
    chunked: bool,
    /// Has no effect: nothing is compressed
    #[arg(short, long)]
    no_compression: bool,
    /// Copy without a quorum, to the minions that this master last knew as accepted
    #[arg(long)]
    allow_stale: bool,
    #[command(flatten)]
    shared: Shared,
}

/// To `salt-cp`, `-C` is `--chunked`.
fn yield_short_flag(arg: Arg) -> Arg {
    if arg.get_id() == "compound" {
        arg.short(None)
    } else {
        arg
    }
}

fn mode(text: &str) -> Result<String, &'static str> {
    let is_octal =
        u32::from_str_radix(text, 8).is_ok_and(|bits| bits <= 0o7777) && !text.starts_with('+');
    (is_octal || text == transfer::SOURCE)
        .then(|| text.to_owned())
        .ok_or("expected a mode such as 0644, or source")
}

pub fn main() -> ExitCode {
    program::command(async |options| job::explain_target(run(options).await, true))
}

async fn run(options: Options) -> anyhow::Result<ExitCode> {
    let Some((dest, sources @ [_, ..])) = options.paths.split_last() else {
        return Err(UsageError("name at least one source, and then the destination".into()).into());
    };
    let items = plan::of(&sources.iter().map(PathBuf::from).collect::<Vec<_>>(), dest)?;
    let master = program::connect(&options.shared.config_dir.path)?;
    let sender = Sender::new(&master, options.timeout, options.allow_stale);
    let Some(attendance) = sender.ping_targets(&options.target.to_target()).await? else {
        return job::no_match();
    };
    let timeout = options
        .timeout
        .unwrap_or(master.timeout().max(CHUNK_TIMEOUT));
    let mut transfer = Transfer::new(
        Sender::new(&master, Some(timeout), options.allow_stale),
        attendance,
        options.mode.clone(),
    );

    let mut signals = StopSignals::listen()?;
    let is_cancelled = Cell::new(false);
    // Wait for the chunk that is on its way: an abort could overtake it.
    let told_twice = async {
        signals.received().await;
        is_cancelled.set(true);
        console::note(
            "Stopping, and removing the partial file from the minions. Ctrl-C again leaves it there.",
        );
        signals.received().await;
    };
    let copied = tokio::select! {
        copied = transfer.copy_all(&items, &is_cancelled) => copied,
        () = told_twice => Ok(()),
    };
    let (results, all_succeeded) = transfer.finish();
    options
        .shared
        .style
        .failed(!all_succeeded)
        .print(&results)?;
    if is_cancelled.get() {
        return Ok(ExitCode::from(program::CANCELLED));
    }
    copied?;
    if !all_succeeded {
        console::note("ERROR: Not every minion got every file");
    }
    Ok(ExitCode::from(u8::from(!all_succeeded)))
}
