//! `brine-call`: runs a function on this host.

use std::pin::pin;
use std::process::{self, ExitCode};

use brine_config::MinionConfig;
use brine_modules::{Context, Reply};
use brine_os::process::StopSignals;
use brine_protocol::{Call, Value};
use clap::Parser;

use crate::arguments::{OptionalWords, needed_unless};
use crate::program::{self, CANCELLED, Shared};

/// Runs a function on this host, with the minion's config
#[derive(Debug, Parser)]
#[command(name = "brine-call", mut_args = needed_unless(&["grains", "doc"]))]
struct Options {
    #[command(flatten)]
    words: OptionalWords,
    /// Print every grain
    #[arg(short, long, conflicts_with_all = ["function", "doc"])]
    grains: bool,
    /// Print the manual of a module or function, or of all
    #[arg(short, long, visible_alias = "documentation")]
    doc: bool,
    /// Read the host's own files and pillar, and not those of its masters
    #[arg(long)]
    local: bool,
    /// Exit with the function's retcode
    #[arg(long)]
    retcode_passthrough: bool,
    #[command(flatten)]
    shared: Shared,
}

pub fn main() -> ExitCode {
    program::command(run)
}

async fn run(options: Options) -> anyhow::Result<ExitCode> {
    let config = MinionConfig::load_local(&options.shared.config_dir.path)?.config;
    let call = match options.words.0 {
        _ if options.doc => Call::from_list("sys.doc", &options.words.to_names()),
        Some(call) => call,
        None => Call::from_list("grains.items", &[]),
    };
    let context = match options.local {
        true => Context::new(&config),
        false => Context::new(&config).with_masters_of_config(),
    };
    let (Reply { value, retcode }, was_stopped) = run_until_stopped(&context, &call).await?;
    let style = options
        .shared
        .style
        .for_function(&call.function)
        .failed(retcode != 0);
    match value.as_object().filter(|_| options.doc) {
        Some(manuals) if manuals.is_empty() => anyhow::bail!("there is no such module or function"),
        Some(manuals) if !style.is_chosen() => {
            let spaced = |manual: &Value| format!("{}\n\n", manual.as_str().unwrap_or_default());
            style.print(
                &manuals
                    .iter()
                    .map(|(name, manual)| (name, spaced(manual)))
                    .collect(),
            )?;
        }
        _ => style.print_under("local", value)?,
    }
    if was_stopped {
        // Exit at once: returning would wait for any thread that is stuck in the kernel.
        process::exit(CANCELLED.into());
    }
    Ok(exit_code(retcode, options.retcode_passthrough).into())
}

/// A command has its own process group, which a terminal's Ctrl-C does not reach by itself.
async fn run_until_stopped(context: &Context, call: &Call) -> anyhow::Result<(Reply, bool)> {
    let mut stop = StopSignals::listen()?;
    let mut work = pin!(brine_modules::run(context, call));
    tokio::select! {
        // The call must have begun, to be among those that are ended.
        biased;
        reply = &mut work => return Ok((reply, false)),
        () = stop.received() => context.end_all(),
    }
    Ok((work.await, true))
}

fn exit_code(retcode: i32, passthrough: bool) -> u8 {
    match u8::try_from(retcode) {
        Ok(code) if code == 0 || passthrough => code,
        _ => 1,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_never_wraps_round_to_success() {
        let retcodes = [0, 7, 255, 256, -9];
        assert_eq!(
            retcodes.map(|retcode| exit_code(retcode, true)),
            [0, 7, 255, 1, 1]
        );
        assert_eq!(
            retcodes.map(|retcode| exit_code(retcode, false)),
            [0, 1, 1, 1, 1]
        );
    }
}
