//! A network between daemons that can be slowed and cut: by relays on loopback, which need no root,
//! or by the kernel.
//!
//! A host is a config folder, so a master's commands and its syndic share its fate.

mod callers;
mod filter;
mod kernel;
mod passage;
mod relay;

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use self::kernel::Kernel;
use self::relay::Relays;
use crate::{Daemon, Fleet};

/// `publish_port`, `ret_port` and `cluster_pool_port`.
const PORTS: [u16; 3] = [4505, 4506, 4520];

/// The most bytes of a packet that passes where large ones are lost.
const SMALL_PACKET: usize = 1200;

/// The relay of the master at index `n` has the fleet's address `FRONT + n`.
const FRONT: usize = 100;

/// What stands between any of the hosts `near` and any of the hosts `far`.
#[derive(Clone, Debug)]
pub struct Rule {
    pub near: Vec<PathBuf>,
    pub far: Vec<PathBuf>,
    pub condition: Condition,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Condition {
    Slow(Line),
    /// Nothing arrives, not even a hang-up. As with TCP, it does once the cut has healed.
    Silence,
    /// As `Silence`, but only for what `near` sends.
    OneWay,
    /// As `Silence`, but only for the connections that `near` opens.
    Firewall,
    /// As `Silence`, but only for large packets, as on a path with a wrong MTU.
    LosesLarge,
    Reset,
}

/// What each direction between two hosts is like.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Line {
    pub delay: Duration,
    pub kbits_per_second: Option<u32>,
    pub loss_percent: u32,
}

impl Line {
    pub const fn delayed(delay: Duration) -> Self {
        Self {
            delay,
            kbits_per_second: None,
            loss_percent: 0,
        }
    }

    /// The worst line between masters, or between tiers, that Brine is made for.
    pub const DISTANT: Self = Self {
        delay: Duration::from_millis(150),
        kbits_per_second: Some(1000),
        loss_percent: 2,
    };

    /// The same for a minion.
    pub const THIN: Self = Self {
        kbits_per_second: Some(128),
        ..Self::delayed(Duration::ZERO)
    };
}

type Rules = BTreeMap<usize, Rule>;

enum Medium {
    Relays(Relays),
    Kernel(Kernel),
}

/// The network of one fleet and its branches. It ends when it is dropped.
pub struct Network {
    medium: Medium,
    rules: Rules,
    rules_made: usize,
}

impl Network {
    pub fn of_relays() -> anyhow::Result<Self> {
        Ok(Self::on(Medium::Relays(Relays::new()?)))
    }

    /// Gives each host a network namespace. That needs root, `ip`, `tc` and `nft`.
    pub fn of_kernel() -> anyhow::Result<Self> {
        Ok(Self::on(Medium::Kernel(Kernel::new()?)))
    }

    fn on(medium: Medium) -> Self {
        Self {
            medium,
            rules: Rules::new(),
            rules_made: 0,
        }
    }

    /// An empty fleet, with addresses that suit this network.
    pub(crate) fn fleet(&self, programs: &Path, root: &Path) -> Fleet {
        let fleet = Fleet::new(programs, root);
        match self.medium {
            Medium::Relays(_) => fleet,
            Medium::Kernel(_) => fleet.off_loopback(),
        }
    }

    /// The index of the fleet's address at which others reach a master of [`Self::add_cluster`].
    pub fn front(&self, master: usize) -> usize {
        match self.medium {
            Medium::Relays(_) => FRONT + master,
            Medium::Kernel(_) => master,
        }
    }

    /// Not every kernel has netem, so the kernel's network does without it.
    pub(crate) fn can_delay(&self) -> bool {
        matches!(self.medium, Medium::Relays(_))
    }

    /// Configures a cluster whose masters are reached only through this network, and leaves
    /// starting it to the caller.
    pub fn add_cluster(
        &mut self,
        fleet: &mut Fleet,
        size: usize,
        options: &str,
    ) -> anyhow::Result<()> {
        let fronts = Vec::from_iter((0..size).map(|master| fleet.address(self.front(master))));
        let cluster = fleet.options_for_peers(&fronts);
        for (index, front) in fronts.iter().enumerate() {
            let back = fleet.address(index);
            let master =
                fleet.add_master(&format!("{cluster}cluster_address: {front}\n{options}"))?;
            match &mut self.medium {
                Medium::Relays(relays) => relays.stand_before(&master.dir, *front, back)?,
                Medium::Kernel(kernel) => kernel.plug_in(master, Some(back))?,
            }
        }
        Ok(())
    }

    /// Connects any other daemon, before it starts. A minion has no `address`.
    pub(crate) fn plug_in(
        &mut self,
        daemon: &mut Daemon,
        address: Option<Ipv4Addr>,
    ) -> anyhow::Result<()> {
        match &mut self.medium {
            Medium::Relays(_) => Ok(()),
            Medium::Kernel(kernel) => kernel.plug_in(daemon, address),
        }
    }

    /// Returns the number by which to lift it.
    pub fn impose(&mut self, rule: Rule) -> anyhow::Result<usize> {
        self.rules_made += 1;
        self.rules.insert(self.rules_made, rule);
        self.apply()?;
        Ok(self.rules_made)
    }

    pub fn lift(&mut self, rule: usize) -> anyhow::Result<()> {
        self.rules.remove(&rule);
        self.apply()
    }

    fn apply(&self) -> anyhow::Result<()> {
        match &self.medium {
            Medium::Relays(relays) => {
                relays.apply(&self.rules);
                Ok(())
            }
            Medium::Kernel(kernel) => kernel.apply(&self.rules),
        }
    }
}
