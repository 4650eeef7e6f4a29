//! Jobs while the masters, their buses and the swarm share a part of one core.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::ensure;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::crowd::{Crowd, PREFIX};
use super::usage;
use super::{Bench, count_answers};
use crate::process::Group;
use crate::swarm;
use crate::wait::check_interrupt;

/// The processes run for this long, and are then stopped until they are within their share. A cgroup's
/// quota does the same, but needs root.
const SLICE: Duration = Duration::from_millis(25);

/// A job ends at its last return. One that has not come by then counts as missed.
const TIMEOUT: &str = "--timeout=120";

fn hold_back(roots: &[u32], cores: f64, is_over: &AtomicBool) -> anyhow::Result<()> {
    let (pids, start, before) = (
        usage::with_descendants(roots),
        Instant::now(),
        usage::cpu_seconds(roots)?,
    );
    // A job's shell may have ended since.
    let signal = |signal| {
        pids.iter()
            .for_each(|pid| _ = kill(Pid::from_raw(pid.cast_signed()), signal))
    };
    while !is_over.load(Ordering::Relaxed) {
        thread::sleep(SLICE);
        let owed = Duration::from_secs_f64((usage::cpu_seconds(roots)? - before).max(0.0) / cores);
        if let Some(pause) = owed.checked_sub(start.elapsed()) {
            signal(Signal::SIGSTOP);
            thread::sleep(pause);
            signal(Signal::SIGCONT);
        }
    }
    Ok(())
}

/// Pings all and runs a command on a hundredth, without a pause. It gives the returns that were due, and those missed.
fn run_jobs(bench: &Bench, crowd: &Crowd) -> anyhow::Result<(usize, usize)> {
    let some = Vec::from_iter(
        crowd
            .numbers
            .clone()
            .step_by(100)
            .map(|number| swarm::id(PREFIX, number)),
    );
    let (start, list, mut due, mut missed) = (Instant::now(), some.join(","), 0, 0);
    while due == 0 || start.elapsed().as_secs() < bench.sizes.starved_seconds {
        for (job, targets) in [
            (&[TIMEOUT, "*", "test.ping"][..], crowd.size() as usize),
            (&[TIMEOUT, "-L", &list, "cmd.run", "echo True"], some.len()),
        ] {
            check_interrupt()?;
            due += targets;
            missed += targets.abs_diff(count_answers(&crowd.master().run("brine", job)?.stdout));
        }
    }
    Ok((due, missed))
}

pub(super) fn play(bench: &Bench, crowd: &Crowd) -> anyhow::Result<()> {
    let mut roots = crowd.master_pids();
    roots.extend(crowd.swarms.iter().map(Group::pid));
    let (is_over, logins) = (AtomicBool::new(false), crowd.logins());
    let cores = f64::from(bench.sizes.starved_percent) / 100.0;
    let (due, missed) = thread::scope(|scope| {
        let holder = scope.spawn(|| hold_back(&roots, cores, &is_over));
        let counts = run_jobs(bench, crowd);
        is_over.store(true, Ordering::Relaxed);
        holder
            .join()
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            .and(counts)
    })?;
    bench.sheet.say(&format!("{due} returns were due"));
    bench.sheet.record("starved", missed as f64);
    bench
        .sheet
        .record("starved-logins", (crowd.logins() - logins) as f64);
    ensure!(missed == 0, "{missed} of {due} returns were missed");
    Ok(())
}
