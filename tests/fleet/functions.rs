//! Functions whose point is the running minion.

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
