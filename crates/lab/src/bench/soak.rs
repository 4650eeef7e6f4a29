//! Jobs and deletes without a pause, to see that nothing is missed and memory levels off.

use std::time::{Duration, Instant};

use super::crowd::{Crowd, PREFIX, TIMEOUT};
use super::{Bench, count_answers, usage};
use crate::swarm;
use crate::wait::check_interrupt;

const MEMORY_SAMPLES: u32 = 30;

/// One minion in a hundred runs a command in each round.
const COMMAND_SHARE: u32 = 100;

pub(super) fn play(bench: &Bench, crowd: &Crowd) -> anyhow::Result<()> {
    let (start, span) = (
        Instant::now(),
        Duration::from_secs(bench.sizes.soak_seconds),
    );
    let (mut expected, mut missed, mut next_sample) = (0, 0, Duration::ZERO);
    let mut job = |args: &[&str], targets: usize| {
        let ran = crowd.master().run("brine", &[&[TIMEOUT], args].concat())?;
        expected += targets;
        missed += targets.abs_diff(count_answers(&ran.stdout));
        anyhow::Ok(())
    };
    let (all, mut rounds) = (crowd.size() as usize, 0);
    while rounds == 0 || start.elapsed() < span {
        check_interrupt()?;
        let first = rounds % COMMAND_SHARE.min(crowd.size());
        let some = crowd
            .numbers
            .clone()
            .skip(first as usize)
            .step_by(COMMAND_SHARE as usize);
        let some: Vec<_> = some.map(|number| swarm::id(PREFIX, number)).collect();
        job(&["*", "test.ping"], all)?;
        job(&["-L", &some.join(","), "cmd.run", "echo True"], some.len())?;
        crowd.key(&["-d", &some[0]])?;
        job(&["*", "test.ping"], all - 1)?;
        crowd.readmit(&some[0])?;
        rounds += 1;
        if start.elapsed() >= next_sample {
            bench
                .sheet
                .record("soak-memory", usage::memory(&crowd.master_pids())?);
            next_sample += span / MEMORY_SAMPLES;
        }
    }
    bench.sheet.say(&format!(
        "{} jobs and {rounds} deletes; {expected} returns were due",
        3 * rounds
    ));
    bench.sheet.record("soak", missed as f64);
    anyhow::ensure!(missed == 0, "{missed} of {expected} returns were missed");
    Ok(())
}
