//! Functions whose point is the running minion.

use std::fs;

use brine_lab::wait_until;
use serde_json::json;

use crate::Result;
use crate::lab::{Lab, PATIENT};

#[test]
fn a_job_can_be_killed_while_it_holds_the_only_slot() -> Result {
    let mut lab = Lab::start(1, &["web1"])?;
    lab.minions[0].configure("process_count_max: 1")?;
    lab.minions[0].start()?;
    lab.ping(0, &["web1"])?;
    let jid = lab.publish(0, &["web1", "cmd.run", &lab.held_command("held")])?;
    lab.wait_for_starts("held", 1)?;

    let found = lab.job(0, &[PATIENT, "web1", "saltutil.find_job", &jid])?;
    assert_eq!(found.json()["web1"]["fun"], "cmd.run");
    let killed = lab.job(0, &[PATIENT, "web1", "saltutil.kill_job", &jid])?;
    assert_eq!(killed.code, Some(0), "{killed:?}");
    let ended = json!({"web1": "ERROR: the job was ended by SIGKILL"});
    Ok(wait_until("the job's end", || {
        lab.look_up(0, &jid) == ended
    })?)
}

#[test]
fn a_grain_set_by_brine_call_reaches_the_running_minion() -> Result {
    let lab = Lab::start(1, &["web1"])?;
    let get = || lab.job(0, &[PATIENT, "web1", "grains.get", "role"]);
    assert_eq!(get()?.json(), json!({"web1": ""}));
    lab.minions[0].run("brine-call", &["grains.setval", "role", "web"])?;
    assert_eq!(get()?.json(), json!({"web1": "web"}));
    Ok(())
}

#[test]
fn a_state_run_is_alone_on_its_host_and_ends_where_it_is_killed() -> Result {
    let mut lab = Lab::start(1, &["web1"])?;
    let (tree, made) = (lab.file("tree"), lab.file("made"));
    fs::create_dir(&tree)?;
    let held = json!({"early": "test.succeed_with_changes", "held": {"cmd.run": [{"name": lab.held_command("held")}]}});
    fs::write(tree.join("held.sls"), held.to_string())?;
    let file = "  file.managed:\n    - contents: {{ pillar.word }}";
    let last = format!("include: [held]\n{}:\n{file}", made.display());
    fs::write(tree.join("last.sls"), last)?;
    lab.minions[0].configure(&format!("file_roots: {{base: [{}]}}", tree.display()))?;
    lab.minions[0].start()?;
    lab.ping(0, &["web1"])?;

    let apply = ["web1", "state.apply", "last", "pillar={word: hush}"];
    let jid = lab.publish(0, &apply)?;
    lab.wait_for_starts("held", 1)?;
    let listed = lab.masters[0].run("brine-run", &["jobs.list_job", &jid])?;
    assert!(listed.stdout.contains("[not shown]"), "{listed:?}");
    assert!(!listed.stdout.contains("hush"), "{listed:?}");

    let second = lab.minions[0].run("brine-call", &apply[1..])?;
    assert_eq!(second.code, Some(1));
    assert!(second.stdout.contains(&jid), "{second:?}");

    lab.job(0, &[PATIENT, "web1", "saltutil.kill_job", &jid])?;
    wait_until("the run's end", || {
        lab.minions[0].query("brine-call", &["state.running"]) == json!({"local": []})
    })?;
    assert!(!made.exists());
    wait_until("the run's return", || {
        lab.look_up(0, &jid)
            .to_string()
            .contains("Changed until then: early")
    })?;

    fs::write(lab.file("held.gate"), "")?;
    let applied = lab.job(0, &[&[PATIENT], &apply[..]].concat())?;
    assert_eq!(applied.code, Some(0), "{applied:?}");
    assert_eq!(fs::read_to_string(made)?, "hush\n");
    Ok(())
}
