//! Rounds of jobs and deletes, and now and then a killed master, to see that nothing is missed and memory levels off.

use std::time::{Duration, Instant};

use super::crowd::{Crowd, PREFIX, TIMEOUT};
use super::{Bench, count_answers, usage};
use crate::swarm;
use crate::wait::{check_interrupt, poll};

const MEMORY_SAMPLES: u32 = 30;

/// One minion in a hundred runs a command in each round.
const COMMAND_SHARE: u32 = 100;

const PAUSE_POLL: Duration = Duration::from_millis(100);

#[derive(Default)]
struct Tally {
    jobs: usize,
    due: usize,
    missed: usize,
}

impl Tally {
    fn run(&mut self, crowd: &Crowd, args: &[&str], targets: usize) -> anyhow::Result<()> {
        let ran = crowd.master().run("brine", args)?;
        self.jobs += 1;
        self.due += targets;
        let missed = targets.abs_diff(count_answers(&ran.stdout));
        self.missed += missed;
        if missed > 0 {
            eprintln!(
                "Job {} missed {missed} of {targets} returns. {:.500}",
                self.jobs, ran.stderr
            );
        }
        Ok(())
    }
}

/// The hundredth of the minions whose turn it is.
fn some(crowd: &Crowd, round: u32) -> Vec<String> {
    let first = round % COMMAND_SHARE.min(crowd.size());
    let numbers = crowd
        .numbers
        .clone()
        .skip(first as usize)
        .step_by(COMMAND_SHARE as usize);
    numbers.map(|number| swarm::id(PREFIX, number)).collect()
}

/// A command is published while the master's minions look for another. Only it has a timeout that covers their move.
fn lose_master(
    crowd: &mut Crowd,
    victim: usize,
    ids: &[String],
    tally: &mut Tally,
) -> anyhow::Result<()> {
    crowd.fleet.masters[victim].kill();
    tally.run(
        crowd,
        &[TIMEOUT, "-L", &ids.join(","), "cmd.run", "echo True"],
        ids.len(),
    )?;
    crowd.wait_for_connected(crowd.size())?;
    crowd.fleet.masters[victim].start()?;
    crowd
        .fleet
        .wait_for_keys(victim, "minions", crowd.size() as usize)
}

pub(super) fn play(bench: &Bench, crowd: &mut Crowd) -> anyhow::Result<()> {
    let (start, span) = (
        Instant::now(),
        Duration::from_secs(bench.sizes.soak_seconds),
    );
    let (mut tally, mut next_sample) = (Tally::default(), Duration::ZERO);
    let (all, mut rounds, mut kills) = (crowd.size() as usize, 0, 0);
    while rounds == 0 || start.elapsed() < span {
        check_interrupt()?;
        let (some, began) = (some(crowd, rounds), Instant::now());
        if start.elapsed() >= Duration::from_secs(bench.sizes.soak_kill_seconds) * kills {
            lose_master(
                crowd,
                kills as usize % crowd.fleet.masters.len(),
                &some,
                &mut tally,
            )?;
            kills += 1;
        }
        tally.run(crowd, &["*", "test.ping"], all)?;
        tally.run(
            crowd,
            &["-L", &some.join(","), "cmd.run", "echo True"],
            some.len(),
        )?;
        crowd.key(&["-d", &some[0]])?;
        tally.run(crowd, &["*", "test.ping"], all - 1)?;
        crowd.readmit(&some[0])?;
        rounds += 1;
        if start.elapsed() >= next_sample {
            bench
                .sheet
                .record("soak-memory", usage::memory(&crowd.master_pids())?);
            next_sample += span / MEMORY_SAMPLES;
        }
        let round = Duration::from_secs(bench.sizes.soak_round_seconds);
        poll("the next round", round, PAUSE_POLL, || {
            (began.elapsed() >= round).then_some(())
        })?;
    }
    let Tally { jobs, due, missed } = tally;
    bench.sheet.say(&format!(
        "{jobs} jobs, {rounds} deletes and {kills} kills; {due} returns were due"
    ));
    bench.sheet.record("soak", missed as f64);
    anyhow::ensure!(missed == 0, "{missed} of {due} returns were missed");
    Ok(())
}
