//! Branches below branches.

mod batches;
mod faults;
mod held;
mod keys;
mod revisions;
mod trust;

use std::ops::{Deref, DerefMut};

use brine_lab::{Daemon, Ran, wait_until};
use serde_json::{Value, json};

use crate::Result;
use crate::lab::{Lab, PATIENT, cause, each};

const UPPER: &str = "order_masters: True\n";

/// A cluster with a syndic beside each master.
struct Branch {
    syndics: Vec<Daemon>,
    lab: Lab,
}

impl Branch {
    /// Its key is left pending.
    fn offer(upper: &Lab, name: &str, lab: Lab, options: &str) -> Result<Self> {
        let mut syndics = lab.syndics_below(upper, name, options)?;
        syndics.iter_mut().try_for_each(Daemon::start)?;
        Ok(Self { syndics, lab })
    }

    /// Accepted, with all its syndics linked.
    fn start(upper: &Lab, name: &str, masters: usize, minions: &[&str]) -> Result<Self> {
        let branch = Self::offer(
            upper,
            name,
            Lab::start_with(masters, UPPER, minions)?,
            "syndic_manage_keys: True\n",
        )?;
        upper.accept_branch(name)?;
        wait_for_syndics(upper, 0, name, masters)?;
        Ok(branch)
    }
}

impl Deref for Branch {
    type Target = Lab;

    fn deref(&self) -> &Lab {
        &self.lab
    }
}

impl DerefMut for Branch {
    fn deref_mut(&mut self) -> &mut Lab {
        &mut self.lab
    }
}

/// The test harness shows this only for a test that fails.
impl Drop for Branch {
    fn drop(&mut self) {
        for syndic in &self.syndics {
            println!("--- {}\n{}", syndic.name, syndic.console());
        }
    }
}

fn tree(lab: &Lab, master: usize) -> Value {
    lab.masters[master].query("brine-cluster", &["tree"])
}

fn branch_in(tree: &Value, name: &str) -> Value {
    let mut branches = tree["branches"].as_array().into_iter().flatten();
    branches
        .find(|branch| branch["name"] == name)
        .cloned()
        .unwrap_or_default()
}

fn wait_for_syndics(upper: &Lab, master: usize, name: &str, count: usize) -> Result {
    Ok(wait_until(&format!("{count} syndics of {name}"), || {
        branch_in(&tree(upper, master), name)["syndics"]
            .as_array()
            .map(Vec::len)
            == Some(count)
    })?)
}

/// Each minion's cause, or its return.
fn causes(ran: &Ran) -> Value {
    let outcomes = ran.json();
    let shown = outcomes.as_object().into_iter().flatten();
    shown
        .map(|(id, shown)| (id.clone(), cause(shown).map_or(shown.clone(), Value::from)))
        .collect()
}

#[test]
fn three_tiers_are_one_fleet() -> Result {
    let top = Lab::start_with(1, UPPER, &["hq"])?;
    let mut eu = Branch::start(&top, "eu", 3, &["gateway"])?;
    let mut rack = Branch::start(&eu, "rack7", 1, &["leaf1", "leaf2", "spare"])?;
    top.wait_for_roster(0, 5)?;
    top.ping(0, &["gateway", "hq", "leaf1", "leaf2", "spare"])?;

    // Only grandchildren. With this timeout, a command that did not end at the last return would fail the test.
    rack.job(0, &[PATIENT, "leaf*", "grains.setval", "role", "leaf"])?;
    wait_until("the grain at the top", || {
        top.masters[0].query(
            "brine",
            &["--preview-target", "-G", "role:leaf", "test.ping"],
        ) == json!(["leaf1", "leaf2"])
    })?;
    for target in [
        &["leaf*"][..],
        &["-L", "leaf1,eu/rack7/leaf2"],
        &["-G", "role:leaf"],
        &["-C", "G@branch:eu/rack7 and not spare"],
    ] {
        let ran = top.job(
            0,
            &[&["--timeout=9999"], target, &["cmd.run", "echo hi"]].concat(),
        )?;
        assert_eq!(
            (ran.json(), ran.code),
            (each(&["leaf1", "leaf2"], "hi"), Some(0)),
            "{ran:?}"
        );
    }
    assert_eq!(
        top.job(0, &[PATIENT, "-G", "branch:eu", "test.ping"])?
            .json(),
        each(&["gateway", "leaf1", "leaf2", "spare"], true)
    );
    assert_eq!(
        top.job(0, &[PATIENT, "leaf1", "cmd.run", "exit 3"])?.code,
        Some(1)
    );
    let large = top
        .job(0, &[PATIENT, "leaf1", "cmd.run", "seq 1000000"])?
        .json();
    assert!(
        large["leaf1"]
            .as_str()
            .unwrap()
            .lines()
            .map(|line| line.parse().ok())
            .eq((1..=1_000_000).map(Some))
    );

    // A middle master and a middle syndic die during a job.
    let jid = top.publish(0, &["leaf*", "cmd.run", &top.held_command("job")])?;
    top.wait_for_starts("job", 2)?;
    eu.masters[0].kill();
    eu.syndics[1].kill();
    top.release("job")?;
    wait_until("the returns", || {
        top.look_up(0, &jid) == each(&["leaf1", "leaf2"], "done")
    })?;
    assert_eq!(
        (rack.look_up(0, &jid), top.starts("job")),
        (each(&["leaf1", "leaf2"], "done"), 2)
    );

    rack.minions[2].kill();
    rack.wait_for_attached(0, json!([2]))?;
    let below = branch_in(&branch_in(&tree(&top, 0), "eu"), "rack7");
    assert_eq!(
        [
            &below["path"],
            &below["link"],
            &below["minions_up"],
            &below["minions_total"]
        ],
        [&json!("eu/rack7"), &json!("up"), &json!(2), &json!(3)]
    );
    let ran = top.job(0, &["-t4", "spare", "test.ping"])?;
    assert_eq!(
        (causes(&ran), ran.code),
        (json!({ "spare": "offline" }), Some(1))
    );

    rack.syndics[0].kill();
    wait_for_syndics(&eu, 1, "rack7", 0)?;
    let ran = top.job(0, &["-t4", "leaf1", "cmd.run", "true"])?;
    assert!(
        ran.stdout
            .contains("offline: the branch eu/rack7 is unreachable"),
        "{ran:?}"
    );
    Ok(())
}

#[test]
fn a_name_may_stand_in_several_clusters_and_for_a_branch_too() -> Result {
    let top = Lab::start_with(1, UPPER, &["eu", "web1"])?;
    let eu = Branch::start(&top, "eu", 1, &["web1", "db1"])?;
    let _us = Branch::start(&top, "us", 1, &["web1"])?;
    top.ping(0, &["db1", "eu", "eu/web1", "us/web1", "web1"])?;
    assert_eq!(
        top.job(0, &[PATIENT, "us/web1", "test.ping"])?.json(),
        json!({ "us/web1": true })
    );
    assert_eq!(
        top.job(0, &[PATIENT, "/web1", "test.ping"])?.json(),
        json!({ "web1": true })
    );
    assert_eq!(top.job(0, &["us", "test.ping"])?.code, Some(2));
    eu.ping(0, &["db1", "web1"])?;

    assert_eq!(top.keys(0)["minions"], json!(["eu", "eu/", "us", "web1"]));
    top.key(0, &["-d", "eu"])?;
    top.ping(0, &["db1", "eu/web1", "us/web1", "web1"])
}
