//! One seeded round of each drill.

use std::fs;
use std::process::Command;

use brine_lab::Ran;
use serde_json::Value;

use crate::Result;
use crate::lab::programs;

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
    let (ran, report) = drill(name, &[])?;
    assert_eq!((ran.code, &report["passed"]), (Some(0), &Value::Bool(true)));
    for promise in ALWAYS.iter().chain(promises) {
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
    assert!(has_failed_over(&passes("leader-kill", &["durable"])?));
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
    assert_eq!(
        (ran.code, standing(&report, "linearizable")),
        (Some(1), Some("violated"))
    );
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
fn uplink_cut() -> Result {
    passes("uplink-cut", &["kept"]).map(drop)
}

#[test]
fn syndic_kill() -> Result {
    passes("syndic-kill", &["no_failed_command"]).map(drop)
}

#[test]
fn chaos() -> Result {
    passes("chaos", &["durable", "kept"]).map(drop)
}
