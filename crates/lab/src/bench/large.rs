//! A swarm on three masters.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};

use super::crowd::{Crowd, PREFIX};
use super::usage;
use super::{Bench, expect_answers, output, rest, salt, soak, starve, states, time};
use crate::process::Group;
use crate::swarm;

/// Two rounds of heartbeats.
const IDLE: Duration = Duration::from_secs(10);

/// The pause between jobs, so that one job's remaining work is not timed with the next.
pub(super) const BREATHER: Duration = Duration::from_millis(500);

pub(super) fn play(bench: &Bench, folder: &Path) -> anyhow::Result<()> {
    let (sheet, sizes, all) = (&bench.sheet, bench.sizes, bench.sizes.minions);
    sheet.say("A swarm on three masters");
    let mut crowd = Crowd::gather(bench, folder, 3, 1..all + 1)?;
    sheet.record("accept-all", time(|| crowd.key(&["-A"]))?);
    crowd.wait_for_connected(all)?;
    crowd.settle()?;
    crowd.ping(all)?;

    time_pings(bench, ["ping", "ping-cpu"], &crowd.master_pids(), || {
        crowd.ping(all)
    })?;
    sheet.repeat("memory", 1, || {
        Ok(usage::memory(&crowd.master_pids())? / f64::from(all))
    })?;
    sheet.repeat("audit", sizes.repeats, || {
        put_on_record(&crowd)?;
        rest(BREATHER)?;
        sheet.record("audited ping", time(|| crowd.ping(all))?);
        rest(BREATHER)?;
        time(|| put_on_record(&crowd))
    })?;
    sheet.repeat("list", sizes.repeats, || {
        time(|| salt::expect_keys(crowd.master().command("brine-key", &["-L"]), all))
    })?;
    if sheet.wants_any(&["idle", "idle-swarm"]) {
        idle(bench, &crowd)?;
    }
    sheet.repeat("rotate", sizes.repeats, || rotate(&crowd))?;

    let rounds = if sheet.wants_any(&["start", "login-cpu", "failover"]) {
        sizes.slow_repeats()
    } else {
        1
    };
    for round in 1..=rounds {
        // A failover leaves the minions on two masters, and only a start spreads them again.
        if sheet.wants_any(&["start", "login-cpu"]) || round > 1 {
            let (seconds, cpu) =
                start(&mut crowd).inspect_err(|error| sheet.fail("start", error))?;
            sheet.record("start", seconds);
            sheet.record("login-cpu", cpu / f64::from(all));
        }
        // These come after the last start, as a new swarm has no journal and would run them again.
        if round == rounds {
            sheet.repeat("cmd", sizes.slow_repeats(), || {
                let job = ["--timeout=120", "*", "cmd.run", "echo True"];
                time(|| expect_answers(crowd.master().command("brine", &job), all))
            })?;
            sheet.repeat("states", sizes.slow_repeats(), || states::at_size(&crowd))?;
            if sheet.wants_any(&["starved", "starved-logins"]) {
                starve::play(bench, &crowd).inspect_err(|error| sheet.fail("starved", error))?;
            }
            if sheet.wants_any(&["soak", "soak-memory"]) {
                soak::play(bench, &mut crowd).inspect_err(|error| sheet.fail("soak", error))?;
            }
        }
        sheet.repeat("failover", 1, || fail_over(&mut crowd))?;
    }
    sheet.repeat("delete-all", 1, || time(|| crowd.key(&["-D"])))
}

/// `series` are those of the time, and of the servers' CPU. That includes what they do in the pause after a ping.
pub(super) fn time_pings(
    bench: &Bench,
    series: [&'static str; 2],
    servers: &[u32],
    ping: impl Fn() -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let sheet = &bench.sheet;
    rest(BREATHER)?;
    for _ in (0..bench.sizes.repeats).filter(|_| sheet.wants_any(&series)) {
        let timed = usage::time_and_cpu(servers, || {
            sheet.record(series[0], time(&ping)?);
            rest(BREATHER)
        });
        let (_, cpu) = timed
            .inspect_err(|error| series.into_iter().for_each(|name| sheet.fail(name, error)))?;
        sheet.record(series[1], cpu);
    }
    Ok(())
}

/// A search first seals all that is new. This one then has nothing to read.
fn put_on_record(crowd: &Crowd) -> anyhow::Result<()> {
    output(
        crowd
            .master()
            .command("brine-run", &["audit.search", "since=2999-01-01"]),
    )
    .map(drop)
}

fn idle(bench: &Bench, crowd: &Crowd) -> anyhow::Result<()> {
    let (masters, swarms) = (
        crowd.master_pids(),
        Vec::from_iter(crowd.swarms.iter().map(Group::pid)),
    );
    let used = || anyhow::Ok([usage::cpu_seconds(&masters)?, usage::cpu_seconds(&swarms)?]);
    let (start, before) = (Instant::now(), used()?);
    rest(IDLE)?;
    for (name, (before, after)) in ["idle", "idle-swarm"]
        .into_iter()
        .zip(before.into_iter().zip(used()?))
    {
        bench
            .sheet
            .record(name, (after - before) / start.elapsed().as_secs_f64());
    }
    Ok(())
}

fn rotate(crowd: &Crowd) -> anyhow::Result<f64> {
    rest(BREATHER)?;
    let victim = swarm::id(PREFIX, rand::random_range(crowd.numbers.clone()));
    let (logins, epochs) = (crowd.logins(), crowd.figures("aes_epoch"));
    let seconds = time(|| {
        crowd.key(&["-d", &victim])?;
        crowd.ping(crowd.size() - 1)
    })?;
    ensure!(
        crowd.figures("aes_epoch") > epochs,
        "the AES key did not rotate"
    );
    ensure!(
        logins >= crowd.size() as usize,
        "the masters' logs do not show the logins"
    );
    ensure!(
        crowd.logins() == logins,
        "the rotation made minions log in again"
    );
    crowd.readmit(&victim)?;
    Ok(seconds)
}

/// The seconds until all answer, and the servers' CPU seconds until all are connected.
fn start(crowd: &mut Crowd) -> anyhow::Result<(f64, f64)> {
    crowd.prepare_swarms()?;
    crowd.wait_for_connected(0)?;
    let term = |crowd: &Crowd| {
        crowd.master().status()["term"]
            .as_u64()
            .context("no master gave its status")
    };
    let before = term(crowd)?;
    let (seconds, cpu) = usage::time_and_cpu(&crowd.master_pids(), || {
        crowd.cue()?;
        crowd.wait_for_connected(crowd.size())
    })?;
    let seconds = seconds + time(|| crowd.ping(crowd.size()))?;
    ensure!(term(crowd)? == before, "there was an election");
    Ok((seconds, cpu))
}

/// Kills the leader, as its loss costs an election too.
fn fail_over(crowd: &mut Crowd) -> anyhow::Result<f64> {
    crowd.settle()?;
    rest(BREATHER)?;
    let leader = crowd.fleet.leader(0)?;
    let seconds = time(|| {
        crowd.fleet.masters[leader].kill();
        all_answer(crowd)
    })?;
    crowd.fleet.masters[leader].start()?;
    crowd
        .fleet
        .wait_for_keys(leader, "minions", crowd.size() as usize)?;
    Ok(seconds)
}

fn all_answer(crowd: &Crowd) -> anyhow::Result<()> {
    crowd.wait_for_connected(crowd.size())?;
    crowd.ping(crowd.size())
}
