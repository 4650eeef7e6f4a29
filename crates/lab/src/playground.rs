//! A fleet that outlives the command which starts it.

use std::ffi::OsStr;
use std::io::{Write, stdout};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::DirBuilderExt;
use std::path::{self, Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, ensure};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::{Fleet, wait_until};

/// Shows that a folder is the lab's, and may be removed.
const MARK: &str = ".brine-lab";

pub(crate) fn folder(named: Option<PathBuf>) -> anyhow::Result<PathBuf> {
    let cache = || {
        env::var_os("XDG_CACHE_HOME")
            .map(PathBuf::from)
            .or_else(|| Some(env::home_dir()?.join(".cache")))
    };
    let folder = named
        .or_else(|| Some(cache()?.join("brine/lab")))
        .context("name a folder with -c")?;
    Ok(path::absolute(folder)?)
}

#[derive(Clone, Copy, clap::Args)]
pub(crate) struct Shape {
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..=9))]
    masters: u8,
    #[arg(long, default_value_t = 4, value_parser = clap::value_parser!(u16).range(0..=500))]
    minions: u16,
}

pub(crate) fn up(
    programs: &Path,
    folder: &Path,
    Shape { masters, minions }: Shape,
) -> anyhow::Result<()> {
    let shown = folder.display();
    ensure!(
        !folder.join(MARK).exists(),
        "there is a fleet in {shown} already; `brine-lab down` ends it"
    );
    let is_empty = fs::read_dir(folder).map_or(true, |mut files| files.next().is_none());
    ensure!(
        is_empty,
        "{shown} is not empty, and `brine-lab down` would remove it; name another folder"
    );
    fs::DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(folder)
        .with_context(|| format!("cannot create {shown}"))?;
    fs::write(folder.join(MARK), "")?;

    let mut fleet = Fleet::new(programs, folder);
    let ids: Vec<_> = (1..=minions)
        .map(|number| format!("minion{number}"))
        .collect();
    let ids: Vec<_> = ids.iter().map(String::as_str).collect();
    if let Err(error) = fleet
        .start_cluster(masters.into(), "")
        .and_then(|()| fleet.start_minions(&ids, ""))
    {
        drop(fleet);
        fs::remove_dir_all(folder)?;
        return Err(error);
    }

    let mut text = format!("{masters} masters and {minions} minions are running in {shown}:\n\n");
    for daemon in fleet.masters.iter_mut().chain(&mut fleet.minions) {
        text += &format!(
            "    {:<10} pid {}\n",
            daemon.name,
            daemon.pid().unwrap_or_default()
        );
        daemon.detach();
    }
    let quote = |path: &Path| shlex::try_quote(&path.to_string_lossy()).map(String::from);
    let (programs, folder) = (quote(programs)?, quote(folder)?);
    text += &format!(
        "\nThe keys are pending. Try:\n\n    PATH={programs}:$PATH\n    cd {folder}\n    \
         brine-key -c master1 -A\n    brine -c master{masters} '*' test.ping\n    \
         brine-cluster -c master1 status\n\nEnd it with:\n\n    brine-lab -c {folder} down\n"
    );
    Ok(stdout().write_all(text.as_bytes())?)
}

pub(crate) fn down(folder: &Path) -> anyhow::Result<()> {
    let shown = folder.display();
    if !folder.join(MARK).exists() {
        return Ok(writeln!(stdout(), "There is no fleet in {shown}.")?);
    }
    let folder = folder.canonicalize()?;
    let daemons = daemons_in(&folder)?;
    for pid in &daemons {
        // SIGKILL also ends one that was paused, and its data goes anyway. It may have just ended.
        let _ = kill(*pid, Signal::SIGKILL);
    }
    wait_until("the fleet to end", || {
        daemons_in(&folder).is_ok_and(|left| left.is_empty())
    })?;
    fs::remove_dir_all(&folder).with_context(|| format!("cannot remove {shown}"))?;
    Ok(writeln!(
        stdout(),
        "Ended {} processes, and removed {shown}.",
        daemons.len()
    )?)
}

/// The masters and minions whose config is in `folder`. Unlike a list of pids, this finds one
/// that the user restarted by hand, and never a stranger that was given an old pid.
fn daemons_in(folder: &Path) -> anyhow::Result<Vec<Pid>> {
    let belongs = |process: &Path| {
        let line = fs::read(process.join("cmdline")).ok()?;
        let mut words = line.split(|byte| *byte == 0).map(OsStr::from_bytes);
        let program = Path::new(words.next()?).file_name()?;
        let config = words
            .skip_while(|word| *word != "-c" && *word != "--config-dir")
            .nth(1)?;
        let config = process.join("cwd").join(config).canonicalize().ok()?;
        Some(
            (program == "brine-master" || program == "brine-minion")
                && config.parent() == Some(folder),
        )
    };
    let processes = fs::read_dir("/proc")?
        .flatten()
        .filter(|process| belongs(&process.path()) == Some(true));
    Ok(processes
        .filter_map(|process| process.file_name().to_str()?.parse().ok())
        .map(Pid::from_raw)
        .collect())
}
