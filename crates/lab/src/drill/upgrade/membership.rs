//! Further masters that join the top cluster during the upgrade, or try to.

use anyhow::{Context, ensure};
use brine_checker::Promise;
use serde_json::Value;

use crate::drill::releases::Release;
use crate::drill::testbed::Testbed;
use crate::{Daemon, wait_until};

/// A master of the new release joins at the fleet's address `index`, votes, and is removed again.
/// Returns that address.
pub(super) fn join_and_remove(testbed: &mut Testbed, index: usize) -> anyhow::Result<String> {
    let (mut newcomer, address) = start(testbed, index, Release::New)?;
    let what = format!("a join and a removal of {}", newcomer.name);
    testbed.operator.probe(Promise::Upgradable, &what, || {
        wait_until("it to vote", || {
            role(testbed, &address) == Some("follower".into())
        })
        .with_context(|| last_line(&newcomer))?;
        testbed.hold(1.0)?;
        let line = format!("remove {address}");
        testbed.operator.must_operate(0, &line)?;
        newcomer.wait_for_exit().map(drop)
    })?;
    testbed.narrate(&format!("{} has joined, and is removed", newcomer.name))?;
    testbed.recover()?;
    Ok(address)
}

/// An empty master of the old release must not get into a cluster whose level it cannot follow.
pub(super) fn refuse_old_master(testbed: &mut Testbed, index: usize) -> anyhow::Result<()> {
    let (newcomer, address) = start(testbed, index, Release::Old)?;
    let what = format!("refusing a master of {}", Release::Old);
    testbed.operator.probe(Promise::Upgradable, &what, || {
        wait_until("its log to say that it needs an upgrade", || {
            newcomer.console().to_lowercase().contains("upgrade")
        })
        .with_context(|| last_line(&newcomer))?;
        ensure!(role(testbed, &address).is_none(), "it has become a member");
        Ok(())
    })?;
    testbed.narrate(&format!("{} is refused", newcomer.name))?;
    drop(newcomer);
    testbed.recover()
}

fn start(
    testbed: &mut Testbed,
    index: usize,
    release: Release,
) -> anyhow::Result<(Daemon, String)> {
    let mut newcomer = testbed.daemons.further_master(index)?;
    let folder = testbed.operator.programs.folder(release);
    newcomer.use_programs(folder).start()?;
    testbed.narrate(&format!("{} starts empty, on {release}", newcomer.name))?;
    Ok((newcomer, testbed.daemons.fleet.address(index).to_string()))
}

fn role(testbed: &Testbed, address: &str) -> Option<Value> {
    let (_, status) = testbed.operator.sample(0);
    let mut rows = status["masters"].as_array()?.iter();
    Some(rows.find(|row| row["address"] == address)?["role"].clone())
}

fn last_line(daemon: &Daemon) -> String {
    let console = daemon.console();
    let line = console.lines().last().unwrap_or_default();
    format!("{} last logged {line:?}", daemon.name)
}
