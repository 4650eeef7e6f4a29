//! The upgrade drill: a fleet under load goes from the old release to this one, one daemon at a time.

mod checks;
mod membership;
mod restarts;

use brine_checker::Expectation::NoFailedCommand;

use self::restarts::{restart_below, restart_master, restart_minion};
use super::branch::BranchLayout;
use super::releases::Release::{New, Old};
use super::rounds::WARM_UP;
use super::states::States;
use super::testbed::Testbed;

/// It has three masters, so that it keeps its quorum while one of them restarts.
const UPGRADED_BRANCH: BranchLayout = BranchLayout {
    name: "eu",
    masters: 3,
};

/// Its master, its syndic and its first minion stay on the old release.
const OLD_BRANCH: BranchLayout = BranchLayout {
    name: "asia",
    masters: 1,
};

pub(super) const BRANCHES: &[BranchLayout] = &[UPGRADED_BRANCH, OLD_BRANCH];

/// One in the top cluster, and one in the old branch.
const OLD_MINIONS: [&str; 2] = ["web3", "asia1"];

/// The minion that is upgraded first, and steps back once.
const FIRST_MINION: &str = "web1";

pub(super) fn round(testbed: &mut Testbed) -> anyhow::Result<()> {
    testbed.expecting(&[NoFailedCommand], |testbed| {
        testbed.hold(WARM_UP)?;
        upgrade_and_step_back(testbed)?;
        upgrade_masters(testbed)?;
        upgrade_below(testbed)?;
        raise_the_level(testbed)?;
        testbed.finish_commands();
        Ok(())
    })
}

/// A new master leads the old ones through a change of members, and then becomes an old one again.
fn upgrade_and_step_back(testbed: &mut Testbed) -> anyhow::Result<()> {
    let first = testbed.all_but(&[testbed.leader()?])[0];
    restart_master(testbed, first, New, true)?;
    restart_minion(testbed, FIRST_MINION, New)?;
    lead(testbed, first)?;
    checks::mixed_cluster(testbed, &[first])?;
    membership::join_and_remove(testbed, 3)?;
    checks::logged(testbed, first, &[])?;
    testbed.hold(WARM_UP)?;

    restart_master(testbed, first, Old, false)?;
    restart_minion(testbed, FIRST_MINION, Old)?;
    checks::every_command(testbed)
}

/// The followers go first.
fn upgrade_masters(testbed: &mut Testbed) -> anyhow::Result<()> {
    let last = testbed.leader()?;
    let followers = testbed.all_but(&[last]);
    for &follower in &followers {
        restart_master(testbed, follower, New, true)?;
    }
    lead(testbed, last)?;
    checks::mixed_cluster(testbed, &followers)?;
    restart_master(testbed, last, New, false)
}

fn upgrade_below(testbed: &mut Testbed) -> anyhow::Result<()> {
    for daemon in testbed.daemons.of_branch(UPGRADED_BRANCH.name) {
        restart_below(testbed, &daemon, New)?;
    }
    for minion in [testbed.daemons.steady(), testbed.daemons.churned()].concat() {
        if !OLD_MINIONS.contains(&minion.as_str()) {
            restart_minion(testbed, &minion, New)?;
        }
    }
    Ok(())
}

fn raise_the_level(testbed: &mut Testbed) -> anyhow::Result<()> {
    checks::levels(testbed, &testbed.all(), 1)?;
    checks::raise(testbed)?;
    checks::levels(testbed, &testbed.all(), 2)?;
    checks::raise_branch(testbed, UPGRADED_BRANCH.name)?;

    let joined = membership::join_and_remove(testbed, 4)?;
    let events = [
        ("LevelRaised", None),
        ("MasterJoined", Some(joined.as_str())),
        ("MasterRemoved", Some(joined.as_str())),
    ];
    for master in testbed.all() {
        checks::logged(testbed, master, &events)?;
    }
    membership::refuse_old_master(testbed, 5)?;
    checks::every_command(testbed)?;
    testbed.hold(WARM_UP)?;
    let is_new =
        |id: &String| !OLD_MINIONS.contains(&id.as_str()) && !id.starts_with(OLD_BRANCH.name);
    let upgraded = Vec::from_iter(testbed.daemons.steady().into_iter().filter(is_new));
    States::new(&testbed.operator)?.check(testbed, &upgraded)?;
    checks::newly_read_only_function(testbed)
}

/// Makes this master the leader, unless it is.
fn lead(testbed: &Testbed, master: usize) -> anyhow::Result<()> {
    if testbed.leader()? != master {
        let line = format!("transfer-leader {}", testbed.daemons.front(master));
        testbed.operator.must_operate(master, &line)?;
        crate::wait_until("the leadership to move", || {
            testbed.leader().is_ok_and(|leader| leader == master)
        })?;
    }
    testbed.narrate(&format!("{} leads", testbed.name(master)))
}
