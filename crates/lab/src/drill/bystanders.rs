//! A swarm beside a drill's own minions. It is load on the masters, and all of it must answer again after each fault.
//!
//! The checker follows the drill's own minions one by one, so it is told nothing of these.

use std::fs::File;
use std::time::Duration;

use anyhow::{Context, ensure};

use super::daemons::Daemons;
use super::operator::Operator;
use crate::process::Group;
use crate::wait::poll;

const PREFIX: &str = "swarm-";

/// A target for every minion but these.
pub(super) const ALL_OTHERS: &str = "not swarm-*";

/// For their first logins, and for them all to be served again.
const PATIENCE: Duration = Duration::from_mins(10);
const RECOVERY_LIMIT: Duration = Duration::from_mins(1);
const PAUSE: Duration = Duration::from_millis(500);

pub(super) fn has(id: &str) -> bool {
    id.starts_with(PREFIX)
}

pub(super) struct Bystanders {
    process: Group,
    count: usize,
}

impl Bystanders {
    /// Returns once they are accepted.
    pub(super) fn start(daemons: &mut Daemons, count: usize) -> anyhow::Result<Self> {
        let fronts = Vec::from_iter(
            (0..daemons.fleet.masters.len())
                .map(|master| format!("--master={}", daemons.front(master))),
        );
        // A minion that never runs lends the swarm a folder, and a place on the network.
        daemons.fleet.add_minion("swarm", 0, "")?;
        let mut host = daemons
            .fleet
            .minions
            .pop()
            .context("the swarm has no host")?;
        daemons.network.plug_in(&mut host, None)?;
        let mut command = host.command("brine-lab", &["swarm", &format!("--minions={count}")]);
        command
            .args(fronts)
            .arg("--keys-dir")
            .arg(&host.dir)
            .env("TMPDIR", &host.dir)
            .stderr(File::create(host.console_file())?);
        let mut swarm = Self {
            process: Group::start(&mut command)?,
            count,
        };
        let master = &daemons.fleet.masters[0];
        let pending = poll("the swarm's keys", PATIENCE, PAUSE, || {
            match swarm.process.0.try_wait() {
                Ok(None) => (master.query("brine-key", &["-l", "pre"])["minions_pre"]
                    .as_array()?
                    .len()
                    >= count)
                    .then_some(true),
                _ => Some(false),
            }
        });
        ensure!(
            pending?,
            "the swarm has ended: {}",
            host.console().lines().last().unwrap_or_default()
        );
        let ran = master.run("brine-key", &["-A", "-y"])?;
        ensure!(ran.code == Some(0), "{}", ran.stderr.trim());
        Ok(swarm)
    }

    pub(super) fn wait_until_in(&self, operator: &Operator) -> anyhow::Result<()> {
        self.wait(operator, 0, PATIENCE)
    }

    pub(super) fn wait_until_served(
        &self,
        operator: &Operator,
        master: usize,
    ) -> anyhow::Result<()> {
        self.wait(operator, master, RECOVERY_LIMIT)
    }

    /// Each ping must account for every one of them, whether it answers or not.
    fn wait(&self, operator: &Operator, master: usize, limit: Duration) -> anyhow::Result<()> {
        poll(
            &format!("all {} of the swarm to answer one ping", self.count),
            limit,
            PAUSE,
            || {
                let ran = operator.run(
                    master,
                    "brine",
                    &["--static", "--out=json", &format!("{PREFIX}*"), "test.ping"],
                );
                let outcomes = ran.json().as_object().cloned()?;
                match outcomes.len() == self.count {
                    true => outcomes
                        .values()
                        .all(|value| *value == true)
                        .then_some(Ok(())),
                    false => Some(Err(anyhow::anyhow!(
                        "a ping has accounted for {} of {}",
                        outcomes.len(),
                        self.count
                    ))),
                }
            },
        )?
    }
}
