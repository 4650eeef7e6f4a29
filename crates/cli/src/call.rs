//! `brine-call`: runs a function on this host.

use std::process::ExitCode;

use brine_config::MinionConfig;
use brine_modules::{Host, Reply};
use clap::Parser;

use crate::arguments::Words;
use crate::program::{self, Shared};

/// Runs a function on this host, with the minion's config
#[derive(Debug, Parser)]
#[command(name = "brine-call")]
struct Options {
    #[command(flatten)]
    words: Words,
    /// Use no master, as is always the case
    #[arg(long = "local")]
    _local: bool,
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
    let Reply { value, retcode } =
        brine_modules::run(&Host::new(&config), &options.words.into_call(), None).await;
    let style = options.shared.style.failed(retcode != 0);
    style.print_under("local", value)?;
    Ok(exit_code(retcode, options.retcode_passthrough).into())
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
