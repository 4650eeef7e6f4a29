//! One round of each drill. It begins and ends with a fleet that is whole.

use std::time::Duration;

use brine_checker::Expectation::{Calm, NoFailedCommand, SteadyLeader};
use brine_checker::{Outcome, Promise};
use rand::RngExt;
use rand::seq::SliceRandom;

use super::harm::{Harm, Reach};
use super::operator::Order;
use super::stage::Stage;
use crate::{Condition, Rule, wait_until};

/// Seconds of undisturbed work before a fault, so that there is something to lose.
const WARM_UP: f64 = 1.5;

/// The site of each master of five, and of the steady minion that starts at it.
const SITES: [&[usize]; 3] = [&[0, 1], &[2, 3], &[4]];
const SITE_DELAY: Duration = Duration::from_millis(75);

/// Seconds. It is longer than a command's patience with its master, and than a job's default ttl.
const PAUSE: f64 = 7.0;
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(5);

const STORM_ROTATIONS: usize = 20;

/// Harms one master for as long as the others need to carry on, and a second more.
fn lose(stage: &mut Stage, master: usize, harm: Harm) -> anyhow::Result<()> {
    let wound = stage.inflict(harm, &[stage.name(master)])?;
    stage.carry_on_without(&[master])?;
    stage.hold(1.0)?;
    stage.mend(wound)?;
    stage.recover()
}

fn lose_leader(stage: &mut Stage, harm: Harm) -> anyhow::Result<()> {
    stage.hold(WARM_UP)?;
    let leader = stage.leader()?;
    stage.start_job(leader)?;
    lose(stage, leader, harm)?;
    stage.hold(1.0)
}

pub(super) fn leader_kill(stage: &mut Stage) -> anyhow::Result<()> {
    lose_leader(stage, Harm::Kill)
}

pub(super) fn leader_pause(stage: &mut Stage) -> anyhow::Result<()> {
    stage.hold(WARM_UP)?;
    let leader = stage.leader()?;
    let wound = stage.inflict(Harm::Pause, &[stage.name(leader)])?;
    stage.hold(PAUSE)?;
    stage.carry_on_without(&[leader])?;
    stage.mend(wound)?;

    // The others must not add the length of the pause to the age of the sleeper's next job.
    let (operator, woke) = (&stage.operator, stage.operator.now());
    let order = Order {
        targets: Some(stage.troupe.steady()),
        work: Some("true".into()),
        timeout: Some(DEFAULT_TIMEOUT),
    };
    let outcomes = operator.publish(leader, order).outcomes;
    if let Some(outcomes) = outcomes.filter(|_| !stage.watch.has_stalled_since(woke)) {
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
    stage.recover()?;
    stage.hold(1.0)
}

fn follower(stage: &mut Stage) -> anyhow::Result<usize> {
    let followers = stage.all_but(&[stage.leader()?]);
    Ok(followers[stage.rng.random_range(0..followers.len())])
}

pub(super) fn partition(stage: &mut Stage) -> anyhow::Result<()> {
    stage.hold(WARM_UP)?;
    // The old leader has long wanted an election when it comes back.
    let leader = stage.leader()?;
    let silence = Harm::Cut(Condition::Silence, Reach::Everyone);
    let wound = stage.inflict(silence, &[stage.name(leader)])?;
    stage.carry_on_without(&[leader])?;
    stage.expecting(&[SteadyLeader], |stage| {
        stage.hold(2.0)?;
        stage.mend(wound)?;
        stage.recover()?;
        stage.hold(2.0)
    })?;

    let one_way = Harm::Cut(Condition::OneWay, Reach::Everyone);
    lose(stage, stage.leader()?, one_way)?;

    let victim = follower(stage)?;
    stage.expecting(&[SteadyLeader], |stage| {
        for condition in [Condition::Reset, Condition::Silence, Condition::Reset] {
            let flap = Harm::Cut(condition, Reach::Masters);
            let wound = stage.inflict(flap, &[stage.name(victim)])?;
            let seconds = stage.rng.random_range(0.5..2.5);
            stage.hold(seconds)?;
            stage.mend(wound)?;
            stage.hold(0.3)?;
        }
        stage.recover()
    })
}

pub(super) fn datacenter_loss(stage: &mut Stage) -> anyhow::Result<()> {
    let (masters, minions) = (stage.troupe.masters(), stage.troupe.steady());
    let hosts_at = |site: &[usize]| -> Vec<String> {
        let pairs = site.iter().map(|n| [&masters[*n], &minions[*n]]);
        pairs.flatten().cloned().collect()
    };
    if stage.round == 0 {
        for (near, far) in [(0, 1), (0, 2), (1, 2)] {
            let [near, far] = [near, far].map(|site| stage.troupe.hosts(&hosts_at(SITES[site])));
            stage.troupe.network.impose(Rule {
                near,
                far,
                condition: Condition::Delay(SITE_DELAY),
            });
        }
    }
    stage.narrate("three sites, with a round trip of 150 ms between any two")?;
    stage.expecting(&[Calm, SteadyLeader, NoFailedCommand], |stage| {
        stage.hold(6.0)?;
        stage.finish_commands();
        Ok(())
    })?;

    // The cut comes first: a site that goes dark does not hang up.
    let leader = stage.leader()?;
    let site = (SITES.into_iter().find(|site| site.contains(&leader))).unwrap_or_default();
    let lost: Vec<_> = site.iter().map(|master| stage.name(*master)).collect();
    let cut = stage.inflict(Harm::Cut(Condition::Silence, Reach::Everyone), &lost)?;
    let dead = stage.inflict(Harm::Kill, &lost)?;
    stage.carry_on_without(site)?;
    stage.mend(cut)?;
    stage.mend(dead)?;
    stage.recover()
}

pub(super) fn power_cut(stage: &mut Stage) -> anyhow::Result<()> {
    // The last thing that the masters do is to report a change as done. The followers have had no
    // time to sync more of it than they had to, and must then remember it without the leader.
    stage.hold(WARM_UP)?;
    let leader = stage.leader()?;
    let mut followers = stage.troupe.masters();
    let name = followers.remove(leader);
    let slow = stage.inflict(Harm::SlowDisk, &followers)?;
    stage.operator.rotate(leader);
    let mut dark = stage.inflict(Harm::PowerCut, &stage.troupe.masters())?;
    let late = dark.split_off(&name);
    stage.mend(slow)?;
    stage.mend(dark)?;
    stage.carry_on_without(&[leader])?;
    stage.mend(late)?;
    stage.recover()?;

    let seconds = WARM_UP + stage.rng.random_range(0.0..1.0);
    stage.hold(seconds)?;
    let all: Vec<_> = stage.troupe.daemons().map(|one| one.name.clone()).collect();
    let dark = stage.inflict(Harm::PowerCut, &all)?;
    stage.mend(dark)?;
    stage.recover()?;
    stage.hold(1.0)
}

pub(super) fn wiped_disk(stage: &mut Stage) -> anyhow::Result<()> {
    stage.hold(WARM_UP)?;
    let victim = follower(stage)?;
    lose(stage, victim, Harm::Wipe)?;
    lose_leader(stage, Harm::Wipe)
}

pub(super) fn bus_crash(stage: &mut Stage) -> anyhow::Result<()> {
    let one = vec![stage.name(stage.leader()?)];
    stage.expecting(&[SteadyLeader], |stage| {
        for victims in [one, stage.troupe.masters()] {
            stage.hold(WARM_UP)?;
            let wound = stage.inflict(Harm::BusCrash, &victims)?;
            stage.mend(wound)?;
            stage.recover()?;
        }
        stage.hold(1.0)
    })
}

pub(super) fn rotation_storm(stage: &mut Stage) -> anyhow::Result<()> {
    stage.expecting(&[Calm, NoFailedCommand], |stage| {
        stage.hold(WARM_UP)?;
        let what = format!("storm: {STORM_ROTATIONS} rotations at each master");
        let fault = stage.open_fault("storm", what, &[])?;
        let operator = &stage.operator;
        stage.at_every_master(|master| (0..STORM_ROTATIONS).for_each(|_| operator.rotate(master)));
        stage.close_fault(fault);
        stage.recover()?;
        stage.hold(WARM_UP)?;
        stage.finish_commands();
        Ok(())
    })
}

pub(super) fn rolling_restart(stage: &mut Stage) -> anyhow::Result<()> {
    stage.expecting(&[NoFailedCommand], |stage| {
        stage.hold(WARM_UP)?;
        for master in stage.all() {
            restart(stage, master, true)?;
        }
        // Without a drain, SIGTERM alone has to hand over.
        restart(stage, stage.leader()?, false)?;
        stage.finish_commands();
        Ok(())
    })
}

/// No command is begun at the master meanwhile, but one is waiting there for a job.
fn restart(stage: &mut Stage, master: usize, is_drained: bool) -> anyhow::Result<()> {
    let (operator, name) = (stage.operator.clone(), stage.name(master));
    let step = |action: &str| {
        let what = format!("{action} at {name}");
        operator.probe(Promise::NoFailedCommand, &what, || {
            operator.operate(master, action)
        })
    };
    let kind = if is_drained {
        "drain, restart"
    } else {
        "restart"
    };
    let fault = stage.open_fault(kind, format!("{kind}: {name}"), std::slice::from_ref(&name))?;
    if is_drained {
        step("drain")?;
    }
    let maintenance = operator.desks[master].in_use.write();
    stage.start_job(master)?;
    operator.probe(Promise::Recovers, &format!("stopping {name}"), || {
        let status = stage.troupe.daemon(&name)?.stop()?;
        anyhow::ensure!(status.success(), "it ended with {status}");
        Ok(())
    })?;
    stage.hold(0.5)?;
    stage.troupe.launch(&name)?;
    operator.probe(Promise::Recovers, &format!("starting {name}"), || {
        wait_until("it to serve", || {
            operator.run(master, "brine-key", &["-L"]).code == Some(0)
        })
    })?;
    drop(maintenance);
    if is_drained {
        step("undrain")?;
    }
    stage.close_fault(fault);
    stage.recover()
}

pub(super) fn uplink_cut(stage: &mut Stage) -> anyhow::Result<()> {
    // Seconds. The first is long enough for both ends to give the link up.
    for (condition, seconds) in [(Condition::Silence, 6.0), (Condition::Reset, 3.0)] {
        stage.hold(WARM_UP)?;
        stage.start_job(0)?;
        let cut = Harm::Cut(condition, Reach::Masters);
        let wound = stage.inflict(cut, &stage.troupe.branch_masters())?;
        stage.hold(seconds)?;
        stage.mend(wound)?;
        stage.recover()?;
    }
    Ok(())
}

pub(super) fn syndic_kill(stage: &mut Stage) -> anyhow::Result<()> {
    let mut syndics = stage.troupe.syndics();
    syndics.shuffle(&mut stage.rng);
    stage.expecting(&[NoFailedCommand], |stage| {
        stage.hold(WARM_UP)?;
        stage.start_job(0)?;
        let first = stage.inflict(Harm::Kill, &syndics[..1])?;
        stage.carry_on_without(&[])?;
        stage.start_job(1)?;
        let rest = stage.inflict(Harm::Kill, &syndics[1..])?;
        stage.hold(2.5)?;
        stage.mend(first)?;
        stage.mend(rest)?;
        stage.recover()?;
        stage.finish_commands();
        Ok(())
    })
}
