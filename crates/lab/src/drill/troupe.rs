//! The daemons of one drill, with their network and their disks.

use std::collections::HashMap;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};

use super::watch::runs_file;
use crate::disk::Disk;
use crate::{Daemon, Fleet, Network};

/// Minions whose keys the workload changes.
const CHURNED: usize = 3;

/// Where a daemon keeps what it needs after a restart.
const STORED: [&str; 3] = ["etc", "var/lib", "var/cache"];

/// A small log, so that masters that were away catch up by snapshot.
const MASTER: &str = "cluster_snapshot_entries: 32\n";
const MINION: &str = "rejected_retry: True\n";

const QUICK_MASTER: &str = "heartbeat_interval: 1\n";
const QUICK_MINION: &str = "acceptance_wait_time: 0.5\n";

#[derive(Clone, Copy)]
pub(super) struct Layout {
    /// There are as many steady minions, one starting at each.
    pub(super) masters: usize,
    /// Whether minions notice a silent master, and try again, sooner than by default.
    pub(super) is_quick: bool,
    /// Whether the workload waits for its jobs for so long that all should return.
    pub(super) is_patient: bool,
    pub(super) loses_power: bool,
}

pub(super) struct Troupe {
    pub(super) fleet: Fleet,
    pub(super) network: Network,
    pub(super) disks: HashMap<String, Disk>,
}

impl Troupe {
    /// Returns once every minion is accepted.
    pub(super) fn start(programs: &Path, root: &Path, layout: &Layout) -> anyhow::Result<Self> {
        let (mut fleet, network) = (Fleet::new(programs, root), Network::new()?);
        let quick = |options| if layout.is_quick { options } else { "" };
        let options = [MASTER, quick(QUICK_MASTER)].concat();
        network.add_cluster(&mut fleet, layout.masters, &options)?;
        let steady = (1..=layout.masters).map(|n| format!("web{n}"));
        let churned = (1..=CHURNED).map(|n| format!("temp{n}"));
        let options = [MINION, quick(QUICK_MINION)].concat();
        for (index, id) in steady.chain(churned).enumerate() {
            let master = Network::FRONT + index % layout.masters;
            equip(fleet.add_minion(&id, master, &options)?, &id);
        }

        let daemons = || fleet.masters.iter().chain(&fleet.minions);
        let disk = |one: &Daemon| Disk::new(STORED.map(|folder| one.dir.join(folder)).into());
        let powered = daemons().filter(|_| layout.loses_power);
        let mut troupe = Self {
            disks: powered.map(|one| (one.name.clone(), disk(one))).collect(),
            fleet,
            network,
        };
        for master in troupe.masters() {
            troupe.launch(&master)?;
        }
        (0..layout.masters).try_for_each(|n| troupe.fleet.wait_for_keys(n, "minions", 0))?;
        for minion in names(&troupe.fleet.minions) {
            troupe.launch(&minion)?;
        }
        accept_all(&mut troupe.fleet)?;
        Ok(troupe)
    }

    pub(super) fn masters(&self) -> Vec<String> {
        names(&self.fleet.masters)
    }

    pub(super) fn steady(&self) -> Vec<String> {
        names(&self.fleet.minions[..self.fleet.masters.len()])
    }

    pub(super) fn churned(&self) -> Vec<String> {
        names(&self.fleet.minions[self.fleet.masters.len()..])
    }

    /// With the names under which commands show them.
    pub(super) fn minions(&self) -> impl Iterator<Item = (String, &Daemon)> {
        self.fleet.minions.iter().map(|one| (one.name.clone(), one))
    }

    pub(super) fn front(&self, master: usize) -> Ipv4Addr {
        self.fleet.address(Network::FRONT + master)
    }

    pub(super) fn daemons(&mut self) -> impl Iterator<Item = &mut Daemon> {
        self.fleet.masters.iter_mut().chain(&mut self.fleet.minions)
    }

    pub(super) fn daemon(&mut self, name: &str) -> anyhow::Result<&mut Daemon> {
        let found = self.daemons().find(|daemon| daemon.name == name);
        found.with_context(|| format!("this drill has no {name}"))
    }

    pub(super) fn disk(&self, name: &str) -> anyhow::Result<&Disk> {
        let disk = self.disks.get(name);
        disk.with_context(|| format!("the syncs of {name} are not watched"))
    }

    pub(super) fn hosts(&mut self, names: &[String]) -> Vec<PathBuf> {
        let named = self.daemons().filter(|one| names.contains(&one.name));
        named.map(|daemon| daemon.dir.clone()).collect()
    }

    pub(super) fn launch(&mut self, name: &str) -> anyhow::Result<()> {
        let (disk, daemon) = (self.disks.get(name).cloned(), self.daemon(name)?);
        match disk {
            Some(disk) => disk.watch(|| daemon.start())?,
            None => daemon.start(),
        }
    }

    /// No daemon may end by itself.
    pub(super) fn check_alive(&mut self) -> anyhow::Result<()> {
        for daemon in self.daemons() {
            if let Some(status) = daemon.exit_status() {
                let console = daemon.console();
                let said = console.lines().last().unwrap_or_default();
                anyhow::bail!("{} ended with {status}: {said}", daemon.name);
            }
        }
        Ok(())
    }
}

fn names(daemons: &[Daemon]) -> Vec<String> {
    daemons.iter().map(|daemon| daemon.name.clone()).collect()
}

/// Tells a minion's jobs where to leave their trace, and how to sign.
fn equip(minion: &mut Daemon, name: &str) {
    minion.env = vec![
        ("DRILL_RUNS", runs_file(minion).into()),
        ("DRILL_MINION", name.into()),
    ];
}

fn accept_all(fleet: &mut Fleet) -> anyhow::Result<()> {
    fleet.wait_for_keys(0, "minions_pre", fleet.minions.len())?;
    let ran = fleet.masters[0].run("brine-key", &["-A", "-y"])?;
    ensure!(ran.code == Some(0), "{}", ran.stderr.trim());
    Ok(())
}
