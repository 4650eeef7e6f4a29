//! The drills of links that work in part: in one direction, for small packets, or slowly.

use brine_checker::Expectation::SteadyLeader;

use super::faults::{ActiveFault, FaultKind, Reach, Rift};
use super::rounds::WARM_UP;
use super::testbed::Testbed;
use crate::Condition::{Firewall, LosesLarge, Silence};
use crate::Line;

/// Makes a partition of five masters from the leader and its followers.
type Shape = fn(usize, &[usize]) -> Vec<Rift>;

const SHAPES: [Shape; 3] = [
    // The leader's heartbeats get out, and no connection gets in.
    |leader, rest| rest.iter().map(|one| (Firewall, *one, leader)).collect(),
    // Its heartbeats get through, and its entries do not.
    |leader, rest| rest.iter().map(|one| (LosesLarge, leader, *one)).collect(),
    // Three reach each other. The leader reaches one of them, and the fifth.
    |leader, rest| {
        let pairs = [
            (leader, rest[1]),
            (leader, rest[2]),
            (rest[3], rest[0]),
            (rest[3], rest[1]),
            (rest[3], rest[2]),
        ];
        pairs.map(|(near, far)| (Silence, near, far)).into()
    },
];

pub(super) fn partial_partition(testbed: &mut Testbed) -> anyhow::Result<()> {
    testbed.hold(WARM_UP)?;
    for shape in SHAPES {
        let leader = testbed.leader()?;
        let fault = testbed.partition(&shape(leader, &testbed.all_but(&[leader])))?;
        testbed.hold_until_served()?;
        testbed.heal(fault)?;
        testbed.recover()?;
    }
    Ok(())
}

pub(super) fn slow_links(testbed: &mut Testbed) -> anyhow::Result<()> {
    testbed.hold(WARM_UP)?;
    let (masters, minion) = (
        testbed.daemons.masters(),
        testbed.daemons.steady().remove(0),
    );
    let faults = [
        slow_masters(testbed, &masters)?,
        slow_branch(testbed)?,
        slow_minion(testbed, minion)?,
    ];
    // The followers learn from the first heartbeats how slow the line has become.
    testbed.hold(3.0)?;
    testbed.expecting(&[SteadyLeader], |testbed| {
        testbed.operator.publish_huge(0);
        testbed.hold(10.0)?;
        testbed.hold_until_served()
    })?;
    faults.into_iter().try_for_each(|one| testbed.heal(one))?;
    testbed.recover()
}

/// Slows the lines from these masters to all others, and between them.
pub(super) fn slow_masters(
    testbed: &mut Testbed,
    masters: &[String],
) -> anyhow::Result<ActiveFault> {
    testbed.inject(
        FaultKind::Cut(testbed.slow(Line::DISTANT), Reach::Masters),
        masters,
    )
}

pub(super) fn slow_branch(testbed: &mut Testbed) -> anyhow::Result<ActiveFault> {
    slow_masters(testbed, &testbed.daemons.branch_masters())
}

pub(super) fn slow_minion(testbed: &mut Testbed, minion: String) -> anyhow::Result<ActiveFault> {
    testbed.inject(
        FaultKind::Cut(testbed.slow(Line::THIN), Reach::Masters),
        &[minion],
    )
}
