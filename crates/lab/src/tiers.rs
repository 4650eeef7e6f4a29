//! Hangs one fleet below another.

use std::fs;

use anyhow::ensure;
use serde_json::Value;

use crate::{Daemon, Fleet, wait_until};

impl Fleet {
    /// Configures a syndic beside each master, for the branch `name` of `upper`, and leaves
    /// starting them to the caller. They know only the first upper master.
    pub fn syndics_below(
        &self,
        upper: &Fleet,
        name: &str,
        options: &str,
    ) -> anyhow::Result<Vec<Daemon>> {
        let config = format!(
            "syndic_master: {}\nsyndic_id: {}\n{options}",
            upper.address(0),
            Value::from(name)
        );
        let beside = |master: &Daemon| {
            fs::write(master.dir.join("master.d/syndic.conf"), &config)?;
            Ok(master.syndic())
        };
        self.masters.iter().map(beside).collect()
    }

    /// Waits until the branch is pending, and accepts it.
    pub fn accept_branch(&self, name: &str) -> anyhow::Result<()> {
        let master = &self.masters[0];
        wait_until(&format!("the key of the branch {name}"), || {
            master.query("brine-key", &["--as-syndic", "-l", "pre"])["minions_pre"]
                .as_array()
                .is_some_and(|names| names.contains(&name.into()))
        })?;
        let ran = master.run("brine-key", &["--as-syndic", "-y", "-a", name])?;
        ensure!(
            ran.code == Some(0),
            "cannot accept the branch {name}: {}",
            ran.stderr
        );
        Ok(())
    }

    /// Waits until a master has these many minions on its roster, in all tiers.
    pub fn wait_for_roster(&self, master: usize, minions: usize) -> anyhow::Result<()> {
        wait_until(&format!("{minions} minions on the roster"), || {
            self.masters[master]
                .query("brine", &["--preview-target", "*", "test.ping"])
                .as_array()
                .is_some_and(|ids| ids.len() == minions)
        })
    }
}
