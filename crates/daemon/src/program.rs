//! What all programs do alike: shared options, usage errors, and how a failure ends them.

mod generate;

use std::env;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::error::ErrorKind;
use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches};

use crate::console;

pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// `EX_USAGE` of sysexits.h.
const USAGE: u8 = 64;

#[derive(Debug, Args)]
pub struct ConfigDir {
    /// The folder that holds the config files
    #[arg(short = 'c', long = "config-dir", value_name = "DIR", global = true)]
    #[arg(default_value = brine_config::DEFAULT_DIR)]
    pub path: PathBuf,
}

/// A command line that parses, but makes no sense.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct UsageError(pub String);

/// Reads the command line, runs `body`, and reports its error.
pub fn run<O: FromArgMatches>(
    command: Command,
    body: impl FnOnce(O, &ArgMatches) -> anyhow::Result<ExitCode>,
) -> ExitCode {
    let name = typed_name().unwrap_or_else(|| command.get_name().to_owned());

    let mut command = with_versions(command).args_override_self(true);
    if let Some(generated) = generate::if_asked(&command) {
        return generated.map_or_else(|error| fail(&name, &error), |()| ExitCode::SUCCESS);
    }
    let parsed = command
        .try_get_matches_from_mut(env::args_os())
        .and_then(|matches| {
            let options =
                O::from_arg_matches(&matches).map_err(|error| error.format(&mut command))?;
            Ok((options, matches))
        });
    let ran = parsed.map(|(options, matches)| body(options, &matches));
    match ran {
        Ok(Ok(code)) => code,
        Ok(Err(error)) => fail(&name, &error),
        // To clap, --help and --version are errors too.
        Err(message) => {
            let _ = message.print();
            if message.kind() == ErrorKind::DisplayVersion
                && !env::args_os().any(|word| word == "--version")
            {
                let _ = console::print(&platform());
            }
            ExitCode::from(if message.use_stderr() { USAGE } else { 0 })
        }
    }
}

fn fail(name: &str, error: &anyhow::Error) -> ExitCode {
    console::note(&format!("{name}: error: {error:#}"));
    ExitCode::from(if error.is::<UsageError>() { USAGE } else { 1 })
}

/// The name that the program was started by, which may be that of a link such as `salt`.
pub fn typed_name() -> Option<String> {
    let path = env::args_os().next()?;
    Some(Path::new(&path).file_name()?.to_str()?.to_owned())
}

fn with_versions(command: Command) -> Command {
    let flag = |name| Arg::new(name).long(name).action(ArgAction::Version);
    command
        .version(VERSION)
        .disable_version_flag(true)
        .next_help_heading(None)
        .arg(flag("version").help("Print the version"))
        .arg(
            flag("versions-report")
                .short('V')
                .help("Print the version and the platform"),
        )
}

fn platform() -> String {
    let kernel = std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
    let system = format!("{} {}", env::consts::OS, kernel.trim());
    format!(
        "system: {}\nmachine: {}\n",
        system.trim_end(),
        env::consts::ARCH
    )
}
