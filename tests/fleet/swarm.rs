//! The swarm and the benchmarks, at a size that proves nothing of speed.

use std::fs;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use brine_lab::Ran;
use serde_json::{Value, json};

use crate::Result;
use crate::lab::{Lab, PATIENT, each, programs};
use crate::revisions::{apply, write_words};

struct Swarm(Child);

impl Swarm {
    fn start(lab: &Lab, folder: &Path, minions: usize) -> Result<Self> {
        let mut command = brine_lab(folder);
        command.args([
            "swarm",
            &format!("--minions={minions}"),
            "--prefix=ant",
            &format!("--master={}", lab.address(0)),
        ]);
        Ok(Self(command.stderr(Stdio::null()).spawn()?))
    }
}

impl Drop for Swarm {
    fn drop(&mut self) {
        drop(self.0.kill());
        drop(self.0.wait());
    }
}

fn brine_lab(folder: &Path) -> Command {
    let mut command = Command::new(programs().join("brine-lab"));
    command
        .env("XDG_CACHE_HOME", folder)
        .env("TMPDIR", folder)
        .current_dir(folder);
    command
}

#[test]
fn a_swarm_runs_jobs_and_keeps_its_keys() -> Result {
    let (mut lab, folder) = (Lab::start(1, &[])?, tempfile::tempdir()?);
    let swarm = Swarm::start(&lab, folder.path(), 6)?;
    lab.wait_for_keys(0, "minions_pre", 6)?;
    lab.key(0, &["-A"])?;
    drop(swarm);

    let _swarm = Swarm::start(&lab, folder.path(), 6)?;
    let ids = [
        "ant-00001",
        "ant-00002",
        "ant-00003",
        "ant-00004",
        "ant-00005",
        "ant-00006",
    ];
    lab.ping(0, &ids)?;
    // Large enough to travel in chunks.
    let job = [
        PATIENT,
        "--static",
        "-G",
        "role:db",
        "cmd.run",
        "printf %300000s x",
    ];
    let text = format!("{}x", " ".repeat(299_999));
    assert!(lab.masters[0].query("brine", &job) == json!({"ant-00001": text, "ant-00006": text}));

    // All at once, from one master.
    write_words(&lab.masters[0], "one")?;
    assert_eq!(apply(&lab, 0, &["queue=True"])?, each(&ids, "one:one"));
    Ok(())
}

/// A master whose marks did not come back would stop after 2,048 orders.
#[test]
fn a_bus_carries_more_orders_than_it_is_given_ahead() -> Result {
    let (mut lab, folder) = (Lab::start(1, &[])?, tempfile::tempdir()?);
    let _swarm = Swarm::start(&lab, folder.path(), 100)?;
    lab.wait_for_keys(0, "minions_pre", 100)?;
    lab.key(0, &["-A"])?;
    let ids = Vec::from_iter((1..=100).map(|number| format!("ant-{number:05}")));
    let ids = Vec::from_iter(ids.iter().map(String::as_str));
    (0..21).try_for_each(|_| lab.ping(0, &ids))
}

#[test]
fn a_tiny_bench_measures_its_rows_and_names_a_missing_baseline() -> Result {
    let folder = tempfile::tempdir()?;
    let rows = "ping-few accept list highstate recurse edit pillar ping ping-cpu rotate login-cpu failover memory tiers cmd states delete-all replay soak starved rollout reactions sent-events audit react";
    let sizes = "--minions=6 --real-minions=2 --branches=2 --files=3 --events=24 --repeats=1 --soak-seconds=0 --starved-seconds=0";
    let mut bench = brine_lab(folder.path());
    bench
        .arg("bench")
        .args(rows.split(' '))
        .args(sizes.split(' '));
    let ran = Ran::from(
        bench
            .args(["--salt=.", "--json=all.json", "--chart=all.svg"])
            .output()?,
    );
    assert_eq!(ran.code, Some(0), "{}", ran.stderr);

    let report: Value = serde_json::from_slice(&fs::read(folder.path().join("all.json"))?)?;
    let lines = report["rows"].as_array().ok_or("no rows")?;
    let measured = lines
        .iter()
        .filter(|line| line["brine"]["median"].is_number());
    assert!(measured.map(|line| &line["name"]).eq(rows.split(' ')));
    assert_eq!(lines[0]["target"]["is_met"], Value::Null);
    assert!(
        ran.stdout
            .contains("ping-few: salt-master is not installed")
    );
    assert!(lines[7]["target"]["ratio"].is_number());
    assert!(fs::read_to_string(folder.path().join("all.svg"))?.contains("6 on three masters"));

    let again = Ran::from(
        brine_lab(folder.path())
            .args(["bench", "--from=all.json"])
            .output()?,
    );
    assert_eq!(again.stdout, ran.stdout);
    Ok(())
}
