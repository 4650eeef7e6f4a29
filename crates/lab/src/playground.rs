//! A fleet that outlives the command which starts it.

mod console;

use std::ffi::OsStr;
use std::io::{Write, stdout};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::DirBuilderExt;
use std::path::{self, Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, ensure};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::{Daemon, Fleet, wait_until};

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

/// The most processes that `up` starts.
const MAX_DAEMONS: usize = 1000;

#[derive(Clone, Copy, clap::Args)]
pub(crate) struct Shape {
    /// The masters of the top cluster
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..=9))]
    masters: u8,
    /// The minions of each cluster
    #[arg(long, default_value_t = 4, value_parser = clap::value_parser!(u16).range(0..=500))]
    minions: u16,
    /// The branches below each cluster but the lowest
    #[arg(long, default_value_t = 0, value_parser = clap::value_parser!(u8).range(0..=26))]
    branches: u8,
    /// The tiers, with the top one
    #[arg(long, default_value_t = 2, requires = "branches", value_parser = clap::value_parser!(u8).range(2..=6))]
    tiers: u8,
    /// The masters of each branch, each with a syndic
    #[arg(long, default_value_t = 1, requires = "branches", value_parser = clap::value_parser!(u8).range(1..=9))]
    branch_masters: u8,
}

impl Shape {
    fn daemons(self) -> usize {
        let branches: usize = (1..self.tiers.into())
            .map(|tier| usize::from(self.branches).pow(tier))
            .sum();
        usize::from(self.masters)
            + (1 + branches) * usize::from(self.minions)
            + branches * 2 * usize::from(self.branch_masters)
    }
}

/// Starts the cluster at `path`, such as `a/b`, and all below it. Only the top's keys stay pending.
fn start(
    programs: &Path,
    folder: &Path,
    path: &str,
    shape: Shape,
    daemons: &mut Vec<Daemon>,
) -> anyhow::Result<Fleet> {
    let (mut fleet, is_top) = (Fleet::new(programs, &folder.join(path)), path.is_empty());
    let has_branches = shape.branches > 0 && path.matches('/').count() + 1 < shape.tiers.into();
    let masters = if is_top {
        shape.masters
    } else {
        shape.branch_masters
    };
    let users = if is_top { console::USERS } else { "" };
    fleet.start_cluster(
        masters.into(),
        &format!("order_masters: {has_branches}\n{users}"),
    )?;
    let ids: Vec<_> = (1..=shape.minions)
        .map(|number| format!("{}minion{number}", path.replace('/', "-")))
        .collect();
    fleet.start_minions(&ids.iter().map(String::as_str).collect::<Vec<_>>(), "")?;
    if !is_top {
        fleet.masters[0].run("brine-key", &["-A", "-y"])?;
    }
    for name in ('a'..='z').take(if has_branches {
        shape.branches.into()
    } else {
        0
    }) {
        let branch = start(programs, folder, &format!("{path}{name}/"), shape, daemons)?;
        for mut syndic in
            branch.syndics_below(&fleet, &name.to_string(), "syndic_manage_keys: True\n")?
        {
            syndic.start()?;
            daemons.push(syndic);
        }
        fleet.accept_branch(&name.to_string())?;
        daemons.extend(branch.masters.into_iter().chain(branch.minions));
    }
    Ok(fleet)
}

pub(crate) fn up(programs: &Path, folder: &Path, shape: Shape) -> anyhow::Result<()> {
    ensure!(
        shape.daemons() <= MAX_DAEMONS,
        "that takes {} processes, and the limit is {MAX_DAEMONS}",
        shape.daemons()
    );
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

    let mut daemons = Vec::new();
    let started = start(programs, folder, "", shape, &mut daemons).and_then(|top| {
        let console = console::start(&top, &mut daemons);
        daemons.extend(top.masters.into_iter().chain(top.minions));
        console
    });
    let console = match started {
        Ok(console) => console,
        Err(error) => {
            drop(daemons);
            fs::remove_dir_all(folder)?;
            return Err(error);
        }
    };

    let mut text = format!("{} processes are running in {shown}:\n\n", daemons.len());
    daemons.sort_by_key(|daemon| daemon.dir.parent().map(Path::to_owned));
    for daemon in &mut daemons {
        let dir = daemon.dir.strip_prefix(folder)?.display().to_string();
        text += &format!(
            "    {dir:<14} {:<18} pid {}\n",
            daemon.name,
            daemon.pid().unwrap_or_default()
        );
        daemon.detach();
    }
    let (masters, overview) = (
        shape.masters,
        if shape.branches > 0 { "tree" } else { "status" },
    );
    let quote = |path: &Path| shlex::try_quote(&path.to_string_lossy()).map(String::from);
    let (programs, folder) = (quote(programs)?, quote(folder)?);
    text += &format!(
        "\nThe keys of the top cluster's minions are pending. Try:\n\n    PATH={programs}:$PATH\n    cd {folder}\n    \
         brine-key -c master1 -A\n    brine -c master{masters} '*' test.ping\n    \
         brine-cluster -c master1 {overview}\n\n{console}\nEnd it with:\n\n    brine-lab -c {folder} down\n"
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

/// The daemons whose config is in `folder`. Unlike a list of pids, this finds one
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
            ["brine-api", "brine-master", "brine-minion", "brine-syndic"]
                .map(OsStr::new)
                .contains(&program)
                && config.starts_with(folder),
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
