//! One seeded round of each drill, and the rehearsal for production.

use std::fs;
use std::io::{Write, stderr};
use std::process::Command;
use std::sync::LazyLock;
use std::thread;

use brine_lab::{Ran, wait_until};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};
use tokio::runtime::Builder;
use tokio::sync::Semaphore;

use crate::Result;
use crate::lab::{Lab, column, finish, logins, old_programs, programs};

/// Every drill puts these to the test, whatever its timing.
const ALWAYS: [&str; 7] = [
    "linearizable",
    "any_master",
    "once",
    "accounted",
    "confined",
    "recovers",
    "same_state",
];

/// What the drill printed, and its report.
fn drill(name: &str, options: &[&str]) -> Result<(Ran, Value)> {
    // A drill judges times. In a debug build it needs a core, or two if it has five masters.
    static CORES: LazyLock<Semaphore> = LazyLock::new(|| {
        Semaphore::new(thread::available_parallelism().map_or(2, |cores| cores.get().max(2)))
    });
    let has_five = ["datacenter-loss", "partial-partition"].contains(&name);
    let turn = CORES.acquire_many(if has_five { 2 } else { 1 });
    let _turn = Builder::new_current_thread().build()?.block_on(turn)?;
    let folder = tempfile::tempdir()?;
    let mut command = Command::new(programs().join("brine-lab"));
    command.args(["drill", name, "--seed=1"]).args(options);
    let ran: Ran = (command.current_dir(&folder).env("TMPDIR", folder.path()))
        .output()?
        .into();
    println!("{}{}", ran.stdout, ran.stderr);
    let read = |ending| fs::read_to_string(folder.path().join(format!("drill-{name}-1.{ending}")));
    assert!(read("html")?.contains(&format!("Drill {name}")));
    Ok((ran, serde_json::from_str(&read("json")?)?))
}

fn standing<'a>(report: &'a Value, promise: &str) -> Option<&'a str> {
    let mut checks = report["checks"].as_array()?.iter();
    checks.find(|check| check["promise"] == promise)?["standing"].as_str()
}

/// The drill passes, and has exercised these promises.
fn passes(name: &str, promises: &[&str]) -> Result<Value> {
    passes_with(name, &[], promises)
}

fn passes_with(name: &str, options: &[&str], promises: &[&str]) -> Result<Value> {
    let (ran, report) = drill(name, options)?;
    if ran.code != Some(0) {
        // Past the harness's capture, so that the cause stands beside the test's name in a log that is cut short.
        let causes = ran.stdout.lines().filter(|line| {
            line.starts_with("    - ") || line.contains("VIOLATED") || line.contains("FAILED")
        });
        for cause in causes.take(8).chain(ran.stderr.lines()) {
            writeln!(stderr(), "drill {name}: {cause:.500}")?;
        }
    }
    assert_eq!((ran.code, &report["passed"]), (Some(0), &Value::Bool(true)));
    // The upgrade drill does not judge these, which the old release does not promise.
    let newer = ["live", "on_record"].iter().filter(|_| name != "upgrade");
    let always = ALWAYS.iter().chain(&["one_revision", "secret"]);
    for promise in always.chain(promises).chain(newer) {
        assert_eq!(standing(&report, promise), Some("held"), "{promise}");
    }
    Ok(report)
}

/// Whether a master other than the first fault's victim came to lead.
fn has_failed_over(report: &Value) -> bool {
    let victims = report["history"]["faults"][0]["victims"]
        .as_array()
        .unwrap();
    let samples = report["history"]["samples"].as_array().unwrap();
    let mut leaders = samples.iter().map(|sample| &sample["leader"]);
    leaders.any(|leader| leader.is_string() && !victims.contains(leader))
}

#[test]
fn leader_kill() -> Result {
    assert!(has_failed_over(&passes_with(
        "leader-kill",
        &["--swarm=6"],
        &["durable"]
    )?));
    Ok(())
}

#[test]
fn leader_pause() -> Result {
    assert!(has_failed_over(&passes("leader-pause", &["durable"])?));
    Ok(())
}

#[test]
fn partition() -> Result {
    assert!(has_failed_over(&passes("partition", &["durable", "kept"])?));
    Ok(())
}

#[test]
fn partial_partition() -> Result {
    assert!(has_failed_over_at_all(&passes("partial-partition", &[])?));
    Ok(())
}

#[test]
fn as_root_partial_partition_on_the_kernels_network() -> Result {
    let report = passes_with("partial-partition", &["--network=kernel"], &[])?;
    assert!(has_failed_over_at_all(&report));
    Ok(())
}

/// Whether any master was seen to lead after another had.
fn has_failed_over_at_all(report: &Value) -> bool {
    let samples = report["history"]["samples"].as_array().unwrap();
    let mut leaders = samples.iter().filter_map(|one| one["leader"].as_str());
    let first = leaders.next();
    leaders.any(|leader| Some(leader) != first)
}

#[test]
fn rotate_root() -> Result {
    assert!(has_failed_over(&passes("rotate-root", &["durable"])?));
    Ok(())
}

#[test]
fn slow_links() -> Result {
    passes("slow-links", &["kept"]).map(drop)
}

#[test]
fn datacenter_loss() -> Result {
    let report = passes("datacenter-loss", &["durable", "no_failed_command"])?;
    assert!(has_failed_over(&report));
    Ok(())
}

#[test]
fn power_cut() -> Result {
    passes("power-cut", &["durable", "kept"]).map(drop)
}

#[test]
fn power_cut_fails_if_syncs_are_left_out() -> Result {
    let (ran, report) = drill("power-cut", &["--ignore-syncs"])?;
    // Either a change is lost, or a master notices what its disk has lost and refuses to start.
    let is_noticed = standing(&report, "linearizable") == Some("violated")
        || ran.stdout.contains("the ledger is unusable");
    assert!(ran.code == Some(1) && is_noticed, "{ran:?}");
    Ok(())
}

#[test]
fn wiped_disk() -> Result {
    passes("wiped-disk", &["durable", "kept"]).map(drop)
}

#[test]
fn bus_crash() -> Result {
    passes("bus-crash", &[]).map(drop)
}

#[test]
fn rotation_storm() -> Result {
    passes("rotation-storm", &["quiet_rotation", "no_failed_command"]).map(drop)
}

#[test]
fn rolling_restart() -> Result {
    passes("rolling-restart", &["no_failed_command"]).map(drop)
}

#[test]
fn uplink_cut() -> Result {
    passes("uplink-cut", &["kept"]).map(drop)
}

#[test]
fn syndic_kill() -> Result {
    passes("syndic-kill", &["no_failed_command"]).map(drop)
}

#[test]
fn chaos() -> Result {
    let probes = passes("chaos", &["durable"])?["history"]["probes"].to_string();
    assert_eq!(probes.matches(" revocations at master").count(), 3);
    // Before the rotation is finished, and after.
    assert_eq!(probes.matches(" join tokens at master").count(), 6);
    Ok(())
}

#[test]
fn upgrade() -> Result {
    let old = format!("--old={}", old_programs().display());
    let promises = ["upgradable", "no_failed_command", "durable", "kept"];
    let report = passes_with("upgrade", &[&old], &promises)?;
    let faults = report["history"]["faults"].as_array().unwrap();
    let restarts = |name| {
        faults
            .iter()
            .filter(|one| one["victims"] == json!([name]))
            .count()
    };
    // One master and one minion go up, back and up again.
    let mut of_masters = ["master1", "master2", "master3"].map(restarts);
    of_masters.sort_unstable();
    assert_eq!(of_masters, [1, 1, 3]);
    assert_eq!(["web1", "web2", "web3"].map(restarts), [3, 1, 0]);
    assert_eq!(
        ["eu-master3-syndic", "eu-master3", "eu2"].map(restarts),
        [1, 1, 1]
    );
    assert_eq!(
        ["asia-master1-syndic", "asia-master1", "asia1"].map(restarts),
        [0, 0, 0]
    );
    Ok(())
}

#[test]
fn the_upgrade_drill_refuses_to_start_without_the_old_release() -> Result {
    let folder = tempfile::tempdir()?;
    let this_release = format!("--old={}", programs().display());
    for (options, code, words) in [
        (&[][..], 64, "--old <DIR>"),
        (&["--old=."], 1, "cannot run "),
        (
            &[this_release.as_str()],
            1,
            "must hold the programs of 0.1.0",
        ),
    ] {
        let mut command = Command::new(programs().join("brine-lab"));
        command.args(["drill", "upgrade"]).args(options);
        let ran = Ran::from(command.current_dir(&folder).output()?);
        assert!(
            ran.code == Some(code) && ran.stderr.contains(words),
            "{ran:?}"
        );
    }
    Ok(())
}

fn rehearsal(lab: &Lab, options: &[&str]) -> Result<Command> {
    fs::create_dir_all(lab.file("reports"))?;
    let mut command = lab.masters[0].command("brine-cluster", &["drill"]);
    command.args(options).current_dir(lab.file("reports"));
    Ok(command)
}

/// The leader, and who is drained.
fn posture(lab: &Lab) -> (Value, Value) {
    let status = lab.masters[0].status();
    (status["leader"].clone(), column(&status, "drained"))
}

#[test]
fn a_rehearsal_asks_first_drains_every_master_and_puts_all_back() -> Result {
    let mut lab = Lab::start_with(3, "timeout: 60\n", &["web1", "web 2", "db1"])?;
    let (before, log) = (posture(&lab), lab.key(0, &["--log"])?);
    let unanswered = finish(rehearsal(&lab, &[])?.spawn()?)?;
    assert!(unanswered.code == Some(1) && unanswered.stdout.contains("Proceed?"));
    assert_eq!(lab.key(0, &["--log"])?, log);

    let ran = finish(rehearsal(&lab, &["-y", "--out=json"])?.spawn()?)?;
    let summary = ran.json();
    assert_eq!(ran.code, Some(0), "{ran:?}");
    assert_eq!(standing(&summary, "no_failed_command"), Some("held"));
    assert_eq!(standing(&summary, "durable"), Some("not_exercised"));
    let page = fs::read_to_string(
        lab.file("reports")
            .join(summary["report"].as_str().unwrap()),
    )?;
    for master in 0..3 {
        assert!(page.contains(&format!("drain: {}", lab.address(master))));
    }
    assert!(lab.minions.iter().all(|minion| logins(minion) > 1));
    assert_eq!(posture(&lab), before);

    lab.masters[2].kill();
    let refused = finish(rehearsal(&lab, &["-y"])?.spawn()?)?;
    assert!(
        refused.code == Some(1) && refused.stderr.contains("does not answer"),
        "{refused:?}"
    );
    Ok(())
}

#[test]
fn ctrl_c_during_a_rehearsal_puts_all_back() -> Result {
    let lab = Lab::start_with(3, "timeout: 60\n", &["web1"])?;
    let before = posture(&lab);
    let drill = rehearsal(&lab, &["-y"])?.spawn()?;
    let pid = Pid::from_raw(drill.id().try_into()?);
    // The report is made just before the first drain. A frozen minion then holds the drill up.
    wait_until("the drill to begin", || {
        fs::read_dir(lab.file("reports")).is_ok_and(|mut files| files.next().is_some())
    })?;
    lab.minions[0].signal(Signal::SIGSTOP)?;
    wait_until("a drain", || {
        lab.key(0, &["--log"])
            .is_ok_and(|log| log.contains("Drained"))
    })?;
    kill(pid, Signal::SIGINT)?;
    let ran = finish(drill)?;
    assert!(
        ran.code == Some(130) && ran.stdout.contains("INCOMPLETE"),
        "{ran:?}"
    );
    assert_eq!(posture(&lab), (before.0, json!([false, false, false])));
    Ok(())
}
