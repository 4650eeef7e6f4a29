//! Faults at random: first brief ones that overlap, with no regard for the quorum, and then lasting ones.

use std::time::Duration;

use rand::RngExt;

use super::faults::{ActiveFault, FaultKind, Reach, Rift};
use super::testbed::Testbed;
use super::{links, root};
use crate::{Condition, Line};

/// The brief faults in one round. Then all are healed, and the fleet has to recover.
const FAULTS: usize = 12;

/// Seconds from one fault to the next.
const SPACING: std::ops::Range<f64> = 0.2..1.6;

/// The most faults that last at one time.
const AT_ONCE: usize = 3;

const CUTS: [Condition; 6] = [
    Condition::Silence,
    Condition::Silence,
    Condition::OneWay,
    Condition::Firewall,
    Condition::LosesLarge,
    Condition::Reset,
];

const DELAYED: Line = Line::delayed(Duration::from_millis(200));

pub(super) fn round(testbed: &mut Testbed) -> anyhow::Result<()> {
    testbed.hold(1.0)?;
    // A disk is wiped only while the fleet is whole, as with another master down a majority is lost.
    // Nor can a master join during a rotation of the root key.
    if testbed.rng.random_ratio(1, 3) && !testbed.is_last_round() {
        brief_faults(testbed, true)?;
        return lasting_faults(testbed);
    }
    root::take_step(testbed, root::PREPARE)?;
    brief_faults(testbed, false)?;
    root::take_step(testbed, root::SWITCH)?;
    lasting_faults(testbed)?;
    // The minions that a finish strands would be missed in the next round.
    root::take_step(
        testbed,
        if testbed.is_last_round() {
            root::FINISH
        } else {
            root::ROLL_BACK
        },
    )
}

/// A partition, and at times slow links that a huge job fills. They last until Live can be judged.
fn lasting_faults(testbed: &mut Testbed) -> anyhow::Result<()> {
    let rifts = any_partition(testbed);
    let mut faults = vec![testbed.partition(&rifts)?];
    if testbed.rng.random_ratio(1, 3) {
        let master = any(testbed, testbed.daemons.masters());
        faults.push(links::slow_masters(testbed, &[master])?);
    }
    if testbed.rng.random_ratio(1, 3) {
        faults.push(links::slow_branch(testbed)?);
    }
    if testbed.rng.random_ratio(1, 3) {
        let master = any(testbed, testbed.all());
        faults.push(links::slow_minion(
            testbed,
            testbed.daemons.steady().remove(master),
        )?);
    }
    if faults.len() > 1 {
        let master = any(testbed, testbed.all());
        testbed.operator.publish_huge(master);
    }
    testbed.hold_until_served()?;
    faults.into_iter().try_for_each(|one| testbed.heal(one))?;
    testbed.recover()
}

/// Each pair of masters is whole, or has any cut in either direction. At least one is cut.
fn any_partition(testbed: &mut Testbed) -> Vec<Rift> {
    let (masters, mut rifts) = (testbed.all().len(), Vec::new());
    let share = testbed.rng.random_range(0.2..0.7);
    while rifts.is_empty() {
        for (a, b) in (0..masters).flat_map(|a| (0..a).map(move |b| (a, b))) {
            let (near, far) = any(testbed, vec![(a, b), (b, a)]);
            let cut = any(testbed, CUTS.into());
            rifts.extend(testbed.rng.random_bool(share).then_some((cut, near, far)));
        }
    }
    rifts
}

fn brief_faults(testbed: &mut Testbed, wipes: bool) -> anyhow::Result<()> {
    let mut active: Vec<ActiveFault> = Vec::new();
    for number in 0..FAULTS {
        let (kind, victims) = match number {
            0 if wipes => (
                FaultKind::Wipe,
                vec![any(testbed, testbed.daemons.masters())],
            ),
            _ => choose(testbed),
        };
        let mut excess = (active.len() + 1).saturating_sub(AT_ONCE);
        for fault in std::mem::take(&mut active) {
            let shares_victim = fault.victims.iter().any(|one| victims.contains(one));
            let is_in_the_way = shares_victim
                && (kind == fault.kind || kind.strikes_process() && fault.kind.strikes_process());
            if testbed.rng.random_ratio(1, 2) || is_in_the_way || excess > 0 {
                excess = excess.saturating_sub(1);
                testbed.heal(fault)?;
            } else {
                active.push(fault);
            }
        }
        let fault = testbed.inject(kind, &victims)?;
        match kind {
            FaultKind::BusCrash => testbed.heal(fault)?,
            _ => active.push(fault),
        }
        let seconds = testbed.rng.random_range(SPACING);
        testbed.hold(seconds)?;
    }
    active
        .into_iter()
        .try_for_each(|fault| testbed.heal(fault))?;
    testbed.recover()
}

fn choose(testbed: &mut Testbed) -> (FaultKind, Vec<String>) {
    let masters = testbed.daemons.masters();
    let minions = testbed
        .daemons
        .minions()
        .map(|one| one.name.clone())
        .collect();
    let relayed = testbed
        .daemons
        .fleet
        .minions
        .iter()
        .map(|one| one.name.clone())
        .collect();
    let (master, minion) = (any(testbed, masters.clone()), any(testbed, minions));
    let line = if testbed.daemons.network.can_delay() {
        DELAYED
    } else {
        Line::DISTANT
    };
    let conditions = [&CUTS[..], &[testbed.slow(line)]].concat();
    let (condition, other) = (any(testbed, conditions), any(testbed, testbed.all()));
    let reach = match any(
        testbed,
        vec![Reach::Everyone, Reach::Masters, Reach::Master(other)],
    ) {
        Reach::Master(_) if testbed.name(other) == master => Reach::Masters,
        reach => reach,
    };
    match testbed.rng.random_range(0..26) {
        0..3 => (FaultKind::Kill, vec![master]),
        3..5 => (FaultKind::Pause, vec![master]),
        5..7 => (FaultKind::PowerCut, vec![master]),
        7 => (FaultKind::PowerCut, masters),
        8..10 => (FaultKind::BusCrash, vec![master]),
        10..16 => (FaultKind::Cut(condition, reach), vec![master]),
        16 => (
            FaultKind::Cut(condition, Reach::Everyone),
            vec![any(testbed, relayed)],
        ),
        17 => (FaultKind::Pause, vec![minion]),
        18 => (FaultKind::Kill, vec![minion]),
        19 => (FaultKind::PowerCut, vec![minion]),
        20..22 => (FaultKind::SlowDisk, vec![master]),
        22 => (
            FaultKind::Kill,
            vec![any(testbed, testbed.daemons.syndics())],
        ),
        23 => (
            FaultKind::Kill,
            vec![any(testbed, testbed.daemons.branch_masters())],
        ),
        _ => (
            FaultKind::Cut(condition, Reach::Masters),
            testbed.daemons.branch_masters(),
        ),
    }
}

fn any<T>(testbed: &mut Testbed, mut choices: Vec<T>) -> T {
    choices.swap_remove(testbed.rng.random_range(0..choices.len()))
}
