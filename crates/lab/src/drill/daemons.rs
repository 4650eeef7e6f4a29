//! The daemons of one drill, with their network and their disks.

use std::collections::HashMap;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};

use super::branch::{Branch, BranchLayout};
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
    /// The top cluster's masters. One steady minion starts at each.
    pub(super) masters: usize,
    /// Whether minions notice a silent master, and try again, sooner than by default.
    pub(super) is_quick: bool,
    /// Whether the workload waits for its jobs for so long that all should return.
    pub(super) is_patient: bool,
    pub(super) loses_power: bool,
    pub(super) branches: &'static [BranchLayout],
    /// Whether the fleet starts on the programs that `--old` names.
    pub(super) starts_old: bool,
    /// Whether the workload issues and revokes certificates and join tokens too.
    pub(super) has_credentials: bool,
    /// Whether it needs a network that can delay packets.
    pub(super) needs_delay: bool,
    /// Whether the seed or `--masters` decides between three masters and five.
    pub(super) has_any_size: bool,
    /// How many simulated minions stand by.
    pub(super) swarm: usize,
}

pub(super) struct Daemons {
    pub(super) fleet: Fleet,
    branches: Vec<Branch>,
    /// The options of the top cluster's masters, without those that name the cluster.
    master_options: String,
    pub(super) network: Network,
    pub(super) disks: HashMap<String, Disk>,
}

impl Daemons {
    /// Returns once every minion is accepted.
    pub(super) fn start(
        programs: &Path,
        root: &Path,
        layout: &Layout,
        mut network: Network,
    ) -> anyhow::Result<Self> {
        let mut fleet = network.fleet(programs, root);
        let quick = |options| if layout.is_quick { options } else { "" };
        let master = [MASTER, quick(QUICK_MASTER)].concat();
        let minion = [MINION, quick(QUICK_MINION)].concat();
        let ca = if layout.has_credentials {
            "ca_port: 8140\n"
        } else {
            ""
        };
        let has_branches = !layout.branches.is_empty();
        let automation = if layout.starts_old {
            String::new()
        } else {
            super::held::options(root)?
        };
        let master_options = format!("{master}{ca}{automation}order_masters: {has_branches}\n");
        network.add_cluster(&mut fleet, layout.masters, &master_options)?;
        let steady = (1..=layout.masters).map(|n| format!("web{n}"));
        let churned = (1..=CHURNED).map(|n| format!("temp{n}"));
        for (index, id) in steady.chain(churned).enumerate() {
            let minion = fleet.add_minion(&id, network.front(index % layout.masters), &minion)?;
            prepare_for_jobs(minion);
            network.plug_in(minion, None)?;
        }

        let upper = fleet.address(network.front(0));
        let lower_master = format!("{master}{}syndic_master: {upper}\n", quick(QUICK_MINION));
        let branch = |layout| {
            Branch::configure(&mut network, programs, root, layout, &lower_master, &minion)
        };
        let mut daemons = Self {
            branches: layout
                .branches
                .iter()
                .map(branch)
                .collect::<Result<_, _>>()?,
            disks: HashMap::new(),
            fleet,
            master_options,
            network,
        };
        if layout.loses_power {
            let disk = |one: &Daemon| Disk::new(STORED.map(|folder| one.dir.join(folder)).into());
            let powered = daemons.fleet.masters.iter().chain(daemons.minions());
            daemons.disks = powered.map(|one| (one.name.clone(), disk(one))).collect();
        }
        daemons.enrol()?;
        Ok(daemons)
    }

    fn enrol(&mut self) -> anyhow::Result<()> {
        for master in [self.masters(), self.branch_masters()].concat() {
            self.launch(&master)?;
        }
        let below = self.branches.iter_mut().map(|branch| &mut branch.fleet);
        for fleet in [&mut self.fleet].into_iter().chain(below) {
            (0..fleet.masters.len()).try_for_each(|n| fleet.wait_for_keys(n, "minions", 0))?;
        }
        for minion in [self.steady(), self.churned()].concat() {
            self.launch(&minion)?;
        }
        accept_all(&mut self.fleet)?;
        for branch in &mut self.branches {
            accept_all(&mut branch.fleet)?;
            branch.syndics.iter_mut().try_for_each(Daemon::start)?;
            self.fleet.accept_branch(branch.name)?;
        }
        let minions = self.minions().count();
        (0..self.fleet.masters.len()).try_for_each(|n| self.fleet.wait_for_roster(n, minions))
    }

    /// Configures a master that can join the top cluster from the fleet's address `index`. It has no
    /// relay, and the caller starts it and owns it.
    pub(super) fn further_master(&mut self, index: usize) -> anyhow::Result<Daemon> {
        let members = (0..self.fleet.masters.len()).map(|master| self.front(master));
        let peers = Vec::from_iter(members.chain([self.fleet.address(index)]));
        let options = self.fleet.options_for_peers(&peers) + &self.master_options;
        let mut master = self.fleet.configure_master(index, &options)?;
        (self.network).plug_in(&mut master, Some(self.fleet.address(index)))?;
        Ok(master)
    }

    pub(super) fn branch_masters(&self) -> Vec<String> {
        names(self.branches.iter().flat_map(|one| &one.fleet.masters))
    }

    pub(super) fn syndics(&self) -> Vec<String> {
        names(self.branches.iter().flat_map(|one| &one.syndics))
    }

    /// The minions of all branches.
    pub(super) fn below(&self) -> Vec<String> {
        names(self.branches.iter().flat_map(|one| &one.fleet.minions))
    }

    /// One branch's syndics, and then its masters.
    pub(super) fn of_branch(&self, name: &str) -> Vec<String> {
        let named = self.branches.iter().filter(|one| one.name == name);
        names(named.flat_map(|one| one.syndics.iter().chain(&one.fleet.masters)))
    }

    pub(super) fn first_master_of(&self, name: &str) -> anyhow::Result<&Daemon> {
        let branch = self.branches.iter().find(|one| one.name == name);
        let master = branch.and_then(|branch| branch.fleet.masters.first());
        master.with_context(|| format!("this drill has no branch {name}"))
    }

    pub(super) fn masters(&self) -> Vec<String> {
        names(&self.fleet.masters)
    }

    pub(super) fn steady(&self) -> Vec<String> {
        let own = names(&self.fleet.minions[..self.fleet.masters.len()]);
        [own, self.below()].concat()
    }

    pub(super) fn churned(&self) -> Vec<String> {
        names(&self.fleet.minions[self.fleet.masters.len()..])
    }

    pub(super) fn minions(&self) -> impl Iterator<Item = &Daemon> {
        let below = self.branches.iter().flat_map(|one| &one.fleet.minions);
        self.fleet.minions.iter().chain(below)
    }

    pub(super) fn front(&self, master: usize) -> Ipv4Addr {
        self.fleet.address(self.network.front(master))
    }

    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = &mut Daemon> {
        let top = self.fleet.masters.iter_mut().chain(&mut self.fleet.minions);
        top.chain(self.branches.iter_mut().flat_map(Branch::daemons))
    }

    pub(super) fn named(&mut self, name: &str) -> anyhow::Result<&mut Daemon> {
        let found = self.iter_mut().find(|daemon| daemon.name == name);
        found.with_context(|| format!("this drill has no {name}"))
    }

    pub(super) fn disk(&self, name: &str) -> anyhow::Result<&Disk> {
        let disk = self.disks.get(name);
        disk.with_context(|| format!("the syncs of {name} are not watched"))
    }

    pub(super) fn hosts(&mut self, names: &[String]) -> Vec<PathBuf> {
        let named = self.iter_mut().filter(|one| names.contains(&one.name));
        named.map(|daemon| daemon.dir.clone()).collect()
    }

    pub(super) fn launch(&mut self, name: &str) -> anyhow::Result<()> {
        let (disk, daemon) = (self.disks.get(name).cloned(), self.named(name)?);
        match disk {
            Some(disk) => disk.watch(|| daemon.start())?,
            None => daemon.start(),
        }
    }

    /// Fails if a daemon has ended by itself.
    pub(super) fn check_alive(&mut self) -> anyhow::Result<()> {
        for daemon in self.iter_mut() {
            if let Some(status) = daemon.exit_status() {
                let console = daemon.console();
                let said = console.lines().last().unwrap_or_default();
                anyhow::bail!("{} ended with {status}: {said}", daemon.name);
            }
        }
        Ok(())
    }
}

fn names<'a>(daemons: impl IntoIterator<Item = &'a Daemon>) -> Vec<String> {
    daemons
        .into_iter()
        .map(|daemon| daemon.name.clone())
        .collect()
}

/// Tells a minion's jobs which file records their start, and which name to put in their return.
pub(super) fn prepare_for_jobs(minion: &mut Daemon) {
    minion.env = vec![
        ("DRILL_RUNS", runs_file(minion).into()),
        ("DRILL_MINION", minion.name.clone().into()),
    ];
}

fn accept_all(fleet: &mut Fleet) -> anyhow::Result<()> {
    fleet.wait_for_keys(0, "minions_pre", fleet.minions.len())?;
    let ran = fleet.masters[0].run("brine-key", &["-A", "-y"])?;
    ensure!(ran.code == Some(0), "{}", ran.stderr.trim());
    Ok(())
}
