//! A cluster below a drill's top one, with a syndic beside each master.

use std::path::Path;

use super::daemons::prepare_for_jobs;
use crate::{Daemon, Fleet, Network};

/// The steady minions of each branch.
const MINIONS: usize = 2;

pub(super) struct BranchLayout {
    pub(super) name: &'static str,
    pub(super) masters: usize,
}

pub(super) struct Branch {
    pub(super) name: &'static str,
    pub(super) fleet: Fleet,
    pub(super) syndics: Vec<Daemon>,
}

impl Branch {
    /// Leaves starting its daemons to the caller.
    pub(super) fn configure(
        network: &mut Network,
        programs: &Path,
        root: &Path,
        &BranchLayout { name, masters }: &BranchLayout,
        master_options: &str,
        minion_options: &str,
    ) -> anyhow::Result<Self> {
        let mut fleet = network.fleet(programs, &root.join(name));
        let cluster = fleet.cluster_options(masters);
        let options = format!("{cluster}{master_options}syndic_id: {name}\n");
        for index in 0..masters {
            let address = fleet.address(index);
            let master = fleet.add_master(&options)?;
            master.name = format!("{name}-master{}", index + 1);
            network.plug_in(master, Some(address))?;
        }
        for index in 0..MINIONS {
            let id = format!("{name}{}", index + 1);
            let minion = fleet.add_minion(&id, index % masters, minion_options)?;
            prepare_for_jobs(minion);
            network.plug_in(minion, None)?;
        }
        Ok(Self {
            name,
            syndics: fleet.masters.iter().map(Daemon::syndic).collect(),
            fleet,
        })
    }

    pub(super) fn daemons(&mut self) -> impl Iterator<Item = &mut Daemon> {
        let members = self.fleet.masters.iter_mut().chain(&mut self.fleet.minions);
        members.chain(&mut self.syndics)
    }
}
