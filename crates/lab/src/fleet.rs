//! Masters and minions that belong together.

use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};

use anyhow::Context;
use serde_json::Value;

use crate::{Daemon, wait_for};

/// Each fleet has a random `127.x.y.0/24`, in which its masters use the default ports.
pub struct Fleet {
    pub masters: Vec<Daemon>,
    pub minions: Vec<Daemon>,
    programs: PathBuf,
    root: PathBuf,
    subnet: [u8; 3],
    secret: String,
}

impl Fleet {
    /// `programs` holds Brine's commands, and `root` will hold a folder for each daemon.
    pub fn new(programs: &Path, root: &Path) -> Self {
        Self {
            masters: Vec::new(),
            minions: Vec::new(),
            programs: programs.to_owned(),
            root: root.to_owned(),
            subnet: [127, rand::random_range(1..=254), rand::random()],
            secret: hex::encode(rand::random::<[u8; 32]>()),
        }
    }

    /// For daemons in network namespaces, whose addresses are `10.x.y.0/24`.
    pub(crate) fn off_loopback(mut self) -> Self {
        self.subnet[0] = 10;
        self
    }

    /// Daemons that are added from now on take their programs from this folder.
    pub fn use_programs(&mut self, programs: &Path) {
        self.programs = programs.to_owned();
    }

    /// The address of the master at this index, or a spare one of the fleet's.
    pub fn address(&self, master: usize) -> Ipv4Addr {
        let [a, b, c] = self.subnet;
        Ipv4Addr::new(a, b, c, master as u8 + 1)
    }

    /// The three lines that make a cluster of the first `size` masters.
    pub fn cluster_options(&self, size: usize) -> String {
        self.options_for_peers(&Vec::from_iter((0..size).map(|peer| self.address(peer))))
    }

    pub(crate) fn options_for_peers(&self, peers: &[Ipv4Addr]) -> String {
        let secret = &self.secret;
        format!("cluster_id: lab\ncluster_peers: {peers:?}\ncluster_secret: \"{secret}\"\n")
    }

    /// Configures a master, and leaves starting it to the caller.
    pub fn add_master(&mut self, options: &str) -> anyhow::Result<&mut Daemon> {
        let master = self.configure_master(self.masters.len(), options)?;
        Ok(self.masters.push_mut(master))
    }

    /// A master at the address `index`, which is not added to the fleet.
    pub(crate) fn configure_master(&self, index: usize, options: &str) -> anyhow::Result<Daemon> {
        let name = format!("master{}", index + 1);
        let config = format!("interface: {}\n{options}", self.address(index));
        Daemon::new(
            &self.programs,
            "master",
            self.root.join(&name),
            &name,
            &config,
        )
    }

    /// Configures a minion that knows one master, and leaves starting it to the caller.
    pub fn add_minion(
        &mut self,
        id: &str,
        master: usize,
        options: &str,
    ) -> anyhow::Result<&mut Daemon> {
        let config = format!(
            "id: {}\nmaster: {}\n{options}",
            Value::from(id),
            self.address(master)
        );
        let dir = self.root.join(format!("minion{}", self.minions.len() + 1));
        let minion = Daemon::new(&self.programs, "minion", dir, id, &config)?;
        Ok(self.minions.push_mut(minion))
    }

    /// Starts a cluster, and waits until all its masters serve.
    pub fn start_cluster(&mut self, size: usize, options: &str) -> anyhow::Result<()> {
        let options = self.cluster_options(size) + options;
        for _ in 0..size {
            self.add_master(&options)?.start()?;
        }
        (0..size).try_for_each(|master| self.wait_for_keys(master, "minions", 0))
    }

    /// Starts minions, spread over the masters, and waits until their keys are pending.
    pub fn start_minions(&mut self, ids: &[&str], options: &str) -> anyhow::Result<()> {
        for id in ids {
            self.add_minion(id, self.minions.len() % self.masters.len(), options)?
                .start()?;
        }
        self.wait_for_keys(0, "minions_pre", ids.len())
    }

    /// Waits until a master lists at least `count` keys in a state. A daemon that exits
    /// meanwhile fails the wait, with the last line of its log.
    pub fn wait_for_keys(
        &mut self,
        master: usize,
        state: &str,
        count: usize,
    ) -> anyhow::Result<()> {
        wait_for(&format!("{count} keys in {state}"), || {
            for daemon in self.masters.iter_mut().chain(&mut self.minions) {
                if let Some(status) = daemon.exit_status() {
                    let said = daemon
                        .console()
                        .lines()
                        .last()
                        .unwrap_or_default()
                        .to_owned();
                    return Some(Err(anyhow::anyhow!(
                        "{} ended with {status}: {said}",
                        daemon.name
                    )));
                }
            }
            let keys = self.masters[master].query("brine-key", &["-L"]);
            (keys[state].as_array()?.len() >= count).then_some(Ok(()))
        })?
    }

    /// The index of the leader, once the master at `asked` knows one.
    pub fn leader(&self, asked: usize) -> anyhow::Result<usize> {
        let leader = wait_for("a leader", || {
            self.masters[asked].status()["leader"]
                .as_str()?
                .parse::<Ipv4Addr>()
                .ok()
        })?;
        (0..self.masters.len())
            .find(|master| self.address(*master) == leader)
            .context("the leader is a stranger")
    }
}
