//! Rollouts and reactions.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::crowd::{Crowd, PREFIX, TIMEOUT};
use super::large::BREATHER;
use super::{Bench, PATIENCE, expect_answers, output, rest, time};
use crate::process::Group;
use crate::wait::poll;
use crate::{Fleet, swarm};

pub(super) const MINION: &str = "minion1";
/// Events are sent in bursts of this many, one in each period.
const BURST: (usize, Duration) = (100, Duration::from_millis(100));

/// Answers the event `bench`, and the return of `test.echo`, with a ping of that minion.
const ANSWER: &str = "{% if tag == 'bench' or data.fun == 'test.echo' %}
answer: {local.test.ping: [tgt: '{{ data.id }}', tgt_type: list]}
{% endif %}";

/// Writes a reactor file for these tags, and returns the option that names it.
fn reactor(folder: &Path, tags: &[&str], text: &str) -> anyhow::Result<String> {
    let file = folder.join("reaction.sls");
    fs::write(&file, text)?;
    Ok(format!(
        "reactor: {}\n",
        Value::from_iter(tags.iter().map(|&tag| json!({tag: [file]})))
    ))
}

pub(super) fn reactions(bench: &Bench, folder: &Path) -> anyhow::Result<()> {
    bench.sheet.say("Reactions, with a swarm on three masters");
    let crowd = gather(
        bench,
        folder,
        &reactor(folder, &["bench", "salt/job/*/ret/*"], ANSWER)?,
    )?;
    for (row, function) in [("reactions", "test.echo"), ("sent-events", "event.send")] {
        bench.sheet.repeat(row, bench.sizes.slow_repeats(), || {
            flood(bench, &crowd, folder, function)
        })?;
    }
    Ok(())
}

fn gather<'a>(bench: &'a Bench, folder: &Path, options: &str) -> anyhow::Result<Crowd<'a>> {
    let all = bench.sizes.minions;
    let crowd = Crowd::gather_with(bench, folder, 3, options, 1..all + 1)?;
    crowd.key(&["-A"])?;
    crowd.wait_for_connected(all)?;
    crowd.ping(all)?;
    Ok(crowd)
}

pub(super) fn rollouts(bench: &Bench, folder: &Path) -> anyhow::Result<()> {
    let (sheet, all) = (&bench.sheet, bench.sizes.minions);
    sheet.say("Rollouts, with a swarm on three masters");
    let crowd = gather(bench, folder, "")?;
    let (master, job) = (crowd.master(), [TIMEOUT, "-b5%", "*", "test.ping"]);
    for _ in 0..bench.sizes.slow_repeats() {
        sheet.repeat("batch run", 1, || {
            rest(BREATHER)?;
            time(|| expect_answers(master.command("brine", &job), all))
        })?;
        sheet.repeat("rollout", 1, || {
            rest(BREATHER)?;
            time(|| {
                let said = output(master.command("brine", &[&["--async"], &job[1..]].concat()))?;
                let jid = said.split_whitespace().last().unwrap_or_default();
                expect_answers(master.command("brine-run", &["jobs.attach", jid]), all)
            })
        })?;
    }
    Ok(())
}

/// Each minion runs the function, and so causes one event. It fails unless each gets exactly one reaction.
fn flood(bench: &Bench, crowd: &Crowd, folder: &Path, function: &str) -> anyhow::Result<f64> {
    rest(BREATHER)?;
    let ids = Vec::from_iter(
        crowd
            .numbers
            .clone()
            .map(|number| swarm::id(PREFIX, number)),
    );
    let (master, heard, bursts) = (crowd.master(), folder.join("heard"), ids.chunks(BURST.0));
    let count = format!("count={}", ids.len() + bursts.len());
    let mut listen = master.command(
        "brine-run",
        &["-linfo", "state.event", "salt/job/*/new", &count],
    );
    let mut listener = Group::start(listen.stdout(File::create(&heard)?))?;
    let mut said = BufReader::new(
        listener
            .0
            .stderr
            .take()
            .context("the listener has no output")?,
    )
    .lines();
    ensure!(
        said.any(|line| line.is_ok_and(|line| line.contains("listening"))),
        "the listener has ended"
    );

    let (start, mut senders) = (Instant::now(), Vec::new());
    for (burst, number) in bursts.zip(1..) {
        senders.push(
            master
                .command(
                    "brine",
                    &["--async", "-L", &burst.join(","), function, "bench"],
                )
                .spawn()?,
        );
        std::thread::sleep((BURST.1 * number).saturating_sub(start.elapsed()));
    }
    bench
        .sheet
        .record("sending events", start.elapsed().as_secs_f64());
    for sender in senders {
        let ran = sender.wait_with_output()?;
        ensure!(
            ran.status.success(),
            "{}",
            String::from_utf8_lossy(&ran.stderr)
        );
    }
    poll("every reaction", PATIENCE, Duration::from_millis(5), || {
        listener.0.try_wait().ok()?
    })?;
    let seconds = start.elapsed().as_secs_f64();
    let target = |line: &str| {
        let job: Value = serde_json::from_str(line.split_once('\t')?.1).ok()?;
        (job["fun"] == "test.ping").then(|| job["minions"].to_string())
    };
    let reached = BTreeSet::from_iter(fs::read_to_string(heard)?.lines().filter_map(target)).len();
    ensure!(
        reached == ids.len(),
        "{reached} of {} events had a reaction",
        ids.len()
    );
    Ok(seconds)
}

/// The options of a master whose reaction writes down when it ran, and the event's own time.
pub(super) fn timed_reactor(folder: &Path) -> anyhow::Result<String> {
    let times = folder.join("times");
    let command = format!(
        "echo $(date -u +%FT%T.%NZ) {{{{ data._stamp }}}} > {}",
        shlex::try_quote(&times.to_string_lossy())?
    );
    let text = format!(
        "note:\n  local.cmd.run: [tgt: {MINION}, arg: [{}]]\n",
        json!(command)
    );
    Ok(reactor(folder, &["bench"], &text)? + "auto_accept: True\n")
}

pub(super) fn brine(bench: &Bench, folder: &Path) -> anyhow::Result<()> {
    bench.sheet.say("Brine's reactor");
    let mut fleet = Fleet::new(bench.programs, folder);
    fleet.add_master(&timed_reactor(folder)?)?.start()?;
    fleet.add_minion(MINION, 0, "")?.start()?;
    time_reactions(bench, folder, "react", &|args| {
        fleet.masters[0].command("brine", args)
    })
}

/// From the master's stamp on the event, so the start of the command that sends it does not count.
pub(super) fn time_reactions(
    bench: &Bench,
    folder: &Path,
    series: &'static str,
    job: &dyn Fn(&[&str]) -> Command,
) -> anyhow::Result<()> {
    poll("an answer", PATIENCE, BREATHER, || {
        expect_answers(job(&[MINION, "test.ping"]), 1).ok()
    })?;
    let (file, send) = (folder.join("times"), || {
        job(&[TIMEOUT, MINION, "event.send", "bench"])
    });
    let read = || {
        let text = fs::read_to_string(&file).ok()?;
        let (ran, stamp) = text.strip_suffix('\n')?.split_once(' ')?;
        // Salt's stamp may name its zone, which is UTC.
        let stamp = format!("{}Z", stamp.trim_end_matches("+00:00"));
        Some(
            ran.parse::<Timestamp>()
                .ok()?
                .duration_since(stamp.parse().ok()?)
                .as_secs_f64(),
        )
    };
    let take = || {
        rest(BREATHER)?;
        fs::write(&file, "")?;
        expect_answers(send(), 1)?;
        poll("the reaction", PATIENCE, Duration::from_millis(20), read)
    };
    // The first loads what a reactor needs.
    take()?;
    bench.sheet.repeat(series, bench.sizes.repeats, take)
}
