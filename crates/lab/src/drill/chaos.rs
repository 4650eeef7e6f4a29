//! Faults at random, overlapping, with no regard for the quorum.

use std::time::Duration;

use rand::RngExt;

use super::harm::{Harm, Reach, Wound};
use super::stage::Stage;
use crate::Condition;

/// In a round. Then all is mended, and the fleet has to recover.
const FAULTS: usize = 12;

/// Seconds from one fault to the next.
const SPACING: std::ops::Range<f64> = 0.2..1.6;

/// The most faults that last at one time.
const AT_ONCE: usize = 3;

const CONDITIONS: [Condition; 6] = [
    Condition::Silence,
    Condition::Silence,
    Condition::OneWay,
    Condition::Firewall,
    Condition::Reset,
    Condition::Delay(Duration::from_millis(200)),
];

pub(super) fn round(stage: &mut Stage) -> anyhow::Result<()> {
    stage.hold(1.0)?;
    let mut wounds: Vec<Wound> = Vec::new();
    for fault in 0..FAULTS {
        let (harm, victims) = match fault {
            // Only a whole fleet can spare a disk: a second loss would be that of a majority.
            0 if stage.rng.random_ratio(1, 3) => {
                (Harm::Wipe, vec![any(stage, stage.troupe.masters())])
            }
            _ => choose(stage),
        };
        let mut excess = (wounds.len() + 1).saturating_sub(AT_ONCE);
        for wound in std::mem::take(&mut wounds) {
            let shares_victim = wound.victims.iter().any(|one| victims.contains(one));
            let is_in_the_way = shares_victim
                && (harm == wound.harm || harm.strikes_process() && wound.harm.strikes_process());
            if stage.rng.random_ratio(1, 2) || is_in_the_way || excess > 0 {
                excess = excess.saturating_sub(1);
                stage.mend(wound)?;
            } else {
                wounds.push(wound);
            }
        }
        let wound = stage.inflict(harm, &victims)?;
        match harm {
            Harm::BusCrash => stage.mend(wound)?,
            _ => wounds.push(wound),
        }
        let seconds = stage.rng.random_range(SPACING);
        stage.hold(seconds)?;
    }
    wounds.into_iter().try_for_each(|wound| stage.mend(wound))?;
    stage.recover()
}

fn choose(stage: &mut Stage) -> (Harm, Vec<String>) {
    let masters = stage.troupe.masters();
    let minions = stage.troupe.minions().map(|one| one.name.clone()).collect();
    let relayed = stage
        .troupe
        .fleet
        .minions
        .iter()
        .map(|one| one.name.clone())
        .collect();
    let (master, minion) = (any(stage, masters.clone()), any(stage, minions));
    let (condition, other) = (any(stage, CONDITIONS.into()), any(stage, stage.all()));
    let reach = match any(
        stage,
        vec![Reach::Everyone, Reach::Masters, Reach::Master(other)],
    ) {
        Reach::Master(_) if stage.name(other) == master => Reach::Masters,
        reach => reach,
    };
    match stage.rng.random_range(0..26) {
        0..3 => (Harm::Kill, vec![master]),
        3..5 => (Harm::Pause, vec![master]),
        5..7 => (Harm::PowerCut, vec![master]),
        7 => (Harm::PowerCut, masters),
        8..10 => (Harm::BusCrash, vec![master]),
        10..16 => (Harm::Cut(condition, reach), vec![master]),
        16 => (
            Harm::Cut(condition, Reach::Everyone),
            vec![any(stage, relayed)],
        ),
        17 => (Harm::Pause, vec![minion]),
        18 => (Harm::Kill, vec![minion]),
        19 => (Harm::PowerCut, vec![minion]),
        20..22 => (Harm::SlowDisk, vec![master]),
        22 => (Harm::Kill, vec![any(stage, stage.troupe.syndics())]),
        23 => (Harm::Kill, vec![any(stage, stage.troupe.branch_masters())]),
        _ => (
            Harm::Cut(condition, Reach::Masters),
            stage.troupe.branch_masters(),
        ),
    }
}

fn any<T>(stage: &mut Stage, mut choices: Vec<T>) -> T {
    choices.swap_remove(stage.rng.random_range(0..choices.len()))
}
