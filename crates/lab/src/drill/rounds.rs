//! One round of each drill. It begins and ends with a fleet that is whole.

use std::time::Duration;

use brine_checker::Expectation::{Calm, NoFailedCommand, SteadyLeader};
use brine_checker::{Harm, Outcome, Promise};
use rand::RngExt;
use rand::seq::SliceRandom;

use super::faults::{FaultKind, Reach};
use super::operator::Order;
use super::root;
use super::testbed::Testbed;
use crate::{Condition, Line, wait_until};

/// Seconds of undisturbed work before a fault, so that there is something to lose.
pub(super) const WARM_UP: f64 = 1.5;

/// The site of each master of five, and of the steady minion that starts at it.
const SITES: [&[usize]; 3] = [&[0, 1], &[2, 3], &[4]];
const SITE_DELAY: Duration = Duration::from_millis(75);

/// Seconds. It is longer than a command waits for a silent master, and than a job's default ttl.
const PAUSE: f64 = 7.0;
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(5);

const STORM_ROTATIONS: usize = 20;

/// Keeps a fault on one master until the others serve every minion, and a second more.
fn lose(testbed: &mut Testbed, master: usize, kind: FaultKind) -> anyhow::Result<()> {
    let fault = testbed.inject(kind, &[testbed.name(master)])?;
    testbed.carry_on_without(&[master])?;
    testbed.hold(1.0)?;
    testbed.heal(fault)?;
    testbed.recover()
}

fn lose_leader(testbed: &mut Testbed, kind: FaultKind) -> anyhow::Result<()> {
    testbed.hold(WARM_UP)?;
    let leader = testbed.leader()?;
    testbed.start_job(leader)?;
    lose(testbed, leader, kind)?;
    testbed.hold(1.0)
}

pub(super) fn leader_kill(testbed: &mut Testbed) -> anyhow::Result<()> {
    lose_leader(testbed, FaultKind::Kill)
}

pub(super) fn leader_pause(testbed: &mut Testbed) -> anyhow::Result<()> {
    testbed.hold(WARM_UP)?;
    let leader = testbed.leader()?;
    let fault = testbed.inject(FaultKind::Pause, &[testbed.name(leader)])?;
    testbed.hold(PAUSE)?;
    testbed.carry_on_without(&[leader])?;
    testbed.heal(fault)?;

    // The other masters must not add the pause to the age of the next job that this one publishes.
    let (operator, woke) = (&testbed.operator, testbed.operator.now());
    let order = Order {
        targets: Some(testbed.daemons.steady()),
        work: Some("true".into()),
        timeout: Some(DEFAULT_TIMEOUT),
    };
    let outcomes = operator.publish(leader, order).outcomes;
    if let Some(outcomes) = outcomes.filter(|_| !operator.has_stalled_since(woke)) {
        let is_missed = outcomes.values().any(|one| *one == Outcome::Offline);
        operator.probe(
            Promise::Once,
            "a job at a master that has just woken",
            || {
                anyhow::ensure!(!is_missed, "minions in reach did not get it: {outcomes:?}");
                Ok(())
            },
        )?;
    }
    testbed.recover()?;
    testbed.hold(1.0)
}

fn follower(testbed: &mut Testbed) -> anyhow::Result<usize> {
    let followers = testbed.all_but(&[testbed.leader()?]);
    Ok(followers[testbed.rng.random_range(0..followers.len())])
}

pub(super) fn partition(testbed: &mut Testbed) -> anyhow::Result<()> {
    testbed.hold(WARM_UP)?;
    // The old leader's election timer has long run out when it returns. It must cause no election.
    let leader = testbed.leader()?;
    let silence = FaultKind::Cut(Condition::Silence, Reach::Everyone);
    let fault = testbed.inject(silence, &[testbed.name(leader)])?;
    testbed.carry_on_without(&[leader])?;
    testbed.expecting(&[SteadyLeader], |testbed| {
        testbed.hold(2.0)?;
        testbed.heal(fault)?;
        testbed.recover()?;
        testbed.hold(2.0)
    })?;

    let one_way = FaultKind::Cut(Condition::OneWay, Reach::Everyone);
    lose(testbed, testbed.leader()?, one_way)?;

    let victim = follower(testbed)?;
    testbed.expecting(&[SteadyLeader], |testbed| {
        for condition in [Condition::Reset, Condition::Silence, Condition::Reset] {
            let flap = FaultKind::Cut(condition, Reach::Masters);
            let fault = testbed.inject(flap, &[testbed.name(victim)])?;
            let seconds = testbed.rng.random_range(0.5..2.5);
            testbed.hold(seconds)?;
            testbed.heal(fault)?;
            testbed.hold(0.3)?;
        }
        testbed.recover()
    })
}

pub(super) fn datacenter_loss(testbed: &mut Testbed) -> anyhow::Result<()> {
    let (masters, minions) = (testbed.daemons.masters(), testbed.daemons.steady());
    let hosts_at = |site: &[usize]| -> Vec<String> {
        let pairs = site.iter().map(|n| [&masters[*n], &minions[*n]]);
        pairs.flatten().cloned().collect()
    };
    if testbed.round == 0 {
        for (near, far) in [(0, 1), (0, 2), (1, 2)] {
            let distance = Condition::Slow(Line::delayed(SITE_DELAY));
            testbed.impose(distance, &hosts_at(SITES[near]), &hosts_at(SITES[far]))?;
        }
    }
    testbed.narrate("three sites, with a round trip of 150 ms between any two")?;
    testbed.expecting(&[Calm, SteadyLeader, NoFailedCommand], |testbed| {
        testbed.hold(6.0)?;
        testbed.finish_commands();
        Ok(())
    })?;

    // Cut before killing, so that no peer sees a connection close, as when a site loses power.
    let leader = testbed.leader()?;
    let site = (SITES.into_iter().find(|site| site.contains(&leader))).unwrap_or_default();
    let lost: Vec<_> = site.iter().map(|master| testbed.name(*master)).collect();
    let cut = testbed.inject(FaultKind::Cut(Condition::Silence, Reach::Everyone), &lost)?;
    let dead = testbed.inject(FaultKind::Kill, &lost)?;
    testbed.carry_on_without(site)?;
    testbed.heal(cut)?;
    testbed.heal(dead)?;
    testbed.recover()
}

pub(super) fn power_cut(testbed: &mut Testbed) -> anyhow::Result<()> {
    // The last thing that the masters do is to report a change as done. The followers have had no
    // time to sync more of it than they had to, and must then remember it without the leader.
    testbed.hold(WARM_UP)?;
    let leader = testbed.leader()?;
    let mut followers = testbed.daemons.masters();
    let name = followers.remove(leader);
    let slow = testbed.inject(FaultKind::SlowDisk, &followers)?;
    testbed.operator.rotate(leader);
    let mut dark = testbed.inject(FaultKind::PowerCut, &testbed.daemons.masters())?;
    let late = testbed.split_off(&mut dark, &name);
    testbed.heal(slow)?;
    testbed.heal(dark)?;
    testbed.carry_on_without(&[leader])?;
    testbed.heal(late)?;
    testbed.recover()?;

    let seconds = WARM_UP + testbed.rng.random_range(0.0..1.0);
    testbed.hold(seconds)?;
    let all: Vec<_> = testbed
        .daemons
        .iter_mut()
        .map(|one| one.name.clone())
        .collect();
    let dark = testbed.inject(FaultKind::PowerCut, &all)?;
    testbed.heal(dark)?;
    testbed.recover()?;
    testbed.hold(1.0)
}

pub(super) fn wiped_disk(testbed: &mut Testbed) -> anyhow::Result<()> {
    testbed.hold(WARM_UP)?;
    let victim = follower(testbed)?;
    lose(testbed, victim, FaultKind::Wipe)?;
    lose_leader(testbed, FaultKind::Wipe)
}

pub(super) fn bus_crash(testbed: &mut Testbed) -> anyhow::Result<()> {
    let one = vec![testbed.name(testbed.leader()?)];
    testbed.expecting(&[SteadyLeader], |testbed| {
        for victims in [one, testbed.daemons.masters()] {
            testbed.hold(WARM_UP)?;
            let fault = testbed.inject(FaultKind::BusCrash, &victims)?;
            testbed.heal(fault)?;
            testbed.recover()?;
        }
        testbed.hold(1.0)
    })
}

pub(super) fn rotation_storm(testbed: &mut Testbed) -> anyhow::Result<()> {
    testbed.expecting(&[Calm, NoFailedCommand], |testbed| {
        testbed.hold(WARM_UP)?;
        let what = format!("storm: {STORM_ROTATIONS} rotations at each master");
        let fault = testbed.open_fault("storm", what, &[], Harm::Hinders)?;
        let operator = &testbed.operator;
        testbed
            .at_every_master(|master| (0..STORM_ROTATIONS).for_each(|_| operator.rotate(master)));
        testbed.close_fault(fault);
        testbed.recover()?;
        testbed.hold(WARM_UP)?;
        testbed.finish_commands();
        Ok(())
    })
}

pub(super) fn rotate_root(testbed: &mut Testbed) -> anyhow::Result<()> {
    let old = root::identity(testbed);
    for step in [root::PREPARE, root::SWITCH, root::FINISH] {
        root::take_step(testbed, step)?;
        lose_leader(testbed, FaultKind::Kill)?;
    }
    let new = root::identity(testbed);
    anyhow::ensure!(
        new.is_string() && new != old,
        "the cluster's identity is {new}, and was {old}"
    );
    Ok(())
}

pub(super) fn rolling_restart(testbed: &mut Testbed) -> anyhow::Result<()> {
    testbed.expecting(&[NoFailedCommand], |testbed| {
        testbed.hold(WARM_UP)?;
        for master in testbed.all() {
            restart(testbed, master, true)?;
        }
        // Without a drain, SIGTERM alone has to hand over.
        restart(testbed, testbed.leader()?, false)?;
        testbed.finish_commands();
        Ok(())
    })
}

/// Stops a master with SIGTERM and starts it again. No command begins at that master meanwhile, but
/// one is waiting there for a job.
pub(super) fn restart(
    testbed: &mut Testbed,
    master: usize,
    is_drained: bool,
) -> anyhow::Result<()> {
    let (operator, name) = (testbed.operator.clone(), testbed.name(master));
    let kind = if is_drained {
        "drain, restart"
    } else {
        "restart"
    };
    let what = format!("{kind}: {name}");
    let fault = testbed.open_fault(kind, what, std::slice::from_ref(&name), Harm::Disables)?;
    if is_drained {
        operator.must_operate(master, "drain")?;
    }
    let maintenance = operator.desks[master].in_use.write();
    testbed.start_job(master)?;
    testbed.stop(&name)?;
    testbed.hold(0.5)?;
    testbed.daemons.launch(&name)?;
    operator.probe(Promise::Recovers, &format!("starting {name}"), || {
        wait_until("it to serve", || {
            operator.run(master, "brine-key", &["-L"]).code == Some(0)
        })
    })?;
    drop(maintenance);
    if is_drained {
        operator.must_operate(master, "undrain")?;
    }
    testbed.close_fault(fault);
    testbed.recover()
}

pub(super) fn uplink_cut(testbed: &mut Testbed) -> anyhow::Result<()> {
    // Seconds. The first is long enough for both ends to give the link up.
    for (condition, seconds) in [(Condition::Silence, 6.0), (Condition::Reset, 3.0)] {
        testbed.hold(WARM_UP)?;
        testbed.start_job(0)?;
        let cut = FaultKind::Cut(condition, Reach::Masters);
        let fault = testbed.inject(cut, &testbed.daemons.branch_masters())?;
        testbed.hold(seconds)?;
        testbed.heal(fault)?;
        testbed.recover()?;
    }
    Ok(())
}

pub(super) fn syndic_kill(testbed: &mut Testbed) -> anyhow::Result<()> {
    let mut syndics = testbed.daemons.syndics();
    syndics.shuffle(&mut testbed.rng);
    testbed.expecting(&[NoFailedCommand], |testbed| {
        testbed.hold(WARM_UP)?;
        testbed.start_job(0)?;
        let first = testbed.inject(FaultKind::Kill, &syndics[..1])?;
        testbed.carry_on_without(&[])?;
        testbed.start_job(1)?;
        let rest = testbed.inject(FaultKind::Kill, &syndics[1..])?;
        testbed.hold(2.5)?;
        testbed.heal(first)?;
        testbed.heal(rest)?;
        testbed.recover()?;
        testbed.finish_commands();
        Ok(())
    })
}
