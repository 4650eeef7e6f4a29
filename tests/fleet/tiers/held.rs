//! Rollouts, cancels, events and lookups, across a link.

use brine_lab::wait_until;
use serde_json::json;

use super::{Branch, UPPER};
use crate::Result;
use crate::held::{ending, event_after, mark};
use crate::lab::{Lab, PATIENT, each};
use crate::revisions::run;

#[test]
fn a_branchs_events_come_up_and_rollouts_and_cancels_go_down() -> Result {
    let options = format!("{UPPER}reactor: [{{'syndic/eu/app/*': 'salt://answer.sls'}}]\n");
    let top = Lab::start_with(1, &options, &["web"])?;
    let master = &top.masters[0];
    let answer = format!(
        "x: {{local.cmd.run: [tgt: {{{{ data.id }}}}, arg: ['echo >> {}']]}}",
        top.file("answered").display()
    );
    master.serve(&[("salt/answer.sls", &answer)])?;
    let start = mark(master)?;
    let mut eu = Branch::start(&top, "eu", 1, &["db1", "db2"])?;
    top.wait_for_roster(0, 3)?;
    assert_eq!(
        event_after(master, &start, "brine/branch/eu/up")?["name"],
        "eu"
    );
    run(master, &["fileserver.update"])?;
    eu.job(0, &[PATIENT, "db1", "event.send", "app/up"])?;
    let event = event_after(master, &start, "syndic/eu/app/up")?;
    assert_eq!(
        (&event["id"], &event["branch"]),
        (&json!("eu/db1"), &json!("eu"))
    );
    top.wait_for_starts("answered", 1)?;

    let jid = top.publish(
        0,
        &[
            "-b3",
            "--group-by=branch",
            "--per-group=1",
            "*",
            "cmd.run",
            &top.held_command("held"),
        ],
    )?;
    top.wait_for_starts("held", 2)?;
    assert_eq!(
        run(master, &["jobs.list_job", &jid])?["Progress"]["at_work"],
        each(&["eu/db1", "web"], "the job")
    );
    top.release("held")?;
    assert_eq!(ending(master, &jid)?["passed"], 3);
    assert_eq!(
        run(master, &["jobs.lookup_jid", &jid, "branch=eu"])?,
        each(&["db1", "db2"], "done")
    );
    assert_eq!(
        run(master, &["manage.alived"])?,
        json!(["db1", "db2", "web"])
    );

    eu.minions[1].stop()?;
    let jid = top.publish(
        0,
        &["--ttl=3600", "db2", "cmd.run", &top.held_command("late")],
    )?;
    wait_until("the job to reach the branch", || {
        eu.look_up(0, &jid).get("db2").is_some()
    })?;
    assert_eq!(
        run(master, &["jobs.cancel", &jid])?,
        json!({"db2": "cancelled"})
    );
    eu.minions[1].start()?;
    assert_eq!(
        top.job(0, &[PATIENT, "db2", "cmd.run", "true"])?.code,
        Some(0)
    );
    assert_eq!((top.starts("late"), top.starts("answered")), (0, 1));
    Ok(())
}
