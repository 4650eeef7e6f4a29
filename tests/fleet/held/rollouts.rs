//! Rollouts, cancels, and finding jobs again.

use brine_lab::wait_until;
use serde_json::json;

use super::{add_function, add_hold, ending, fake_reboots, lines, progress, reboot};
use crate::Result;
use crate::lab::{Lab, PATIENT, cause, each};
use crate::revisions::run;

#[test]
fn a_rollout_keeps_its_window_through_the_loss_of_its_leader_and_a_pause() -> Result {
    let mut lab = Lab::start(3, &["a", "b", "c", "d"])?;
    add_hold(&lab)?;
    let leader = lab.leader(0)?;
    let other = (leader + 1) % 3;
    let jid = lab.publish(leader, &["-b2", "*", "work.hold"])?;
    lab.wait_for_starts("held", 2)?;
    lab.masters[leader].kill();
    lab.release("b")?;
    lab.wait_for_starts("held", 3)?;
    let master = &lab.masters[other];
    let active = run(master, &["jobs.active"])?;
    assert_eq!(
        active[&jid]["Progress"]["at_work"],
        each(&["a", "c"], "the job"),
        "{active}"
    );

    run(master, &["jobs.pause", &jid])?;
    ["a", "c", "d"]
        .into_iter()
        .try_for_each(|id| lab.release(id))?;
    wait_until("three to pass", || progress(master, &jid)["passed"] == 3)?;
    let paused = progress(master, &jid);
    assert_eq!(
        (&paused["state"], &paused["waiting"]),
        (&json!("paused"), &json!(1))
    );
    run(master, &["jobs.resume", &jid])?;
    let attached = master.run("brine-run", &["jobs.attach", &jid])?;
    assert!(
        attached.code == Some(0) && attached.stderr.contains("is finished: 4 passed."),
        "{attached:?}"
    );
    assert_eq!(lines(&lab, "held")[2..], ["c", "d"]);
    assert_eq!(
        run(master, &["jobs.exit_success", &jid])?,
        each(&["a", "b", "c", "d"], true)
    );
    Ok(())
}

#[test]
fn gates_halt_a_rollout_and_wait_for_a_reboot_and_a_health_check() -> Result {
    let mut lab = Lab::start(1, &["a", "b", "c"])?;
    for (gate, started) in [("--canary=1", 1), ("--max-failures=2", 2)] {
        let size = if started == 1 { "-b3" } else { "-b1" };
        let jid = lab.publish(0, &[size, gate, "*", "cmd.run", "exit 4"])?;
        let ended = ending(&lab.masters[0], &jid)?;
        assert_eq!(
            (&ended["state"], &ended["waiting"]),
            (&json!("halted"), &json!(3 - started))
        );
        assert_eq!(cause(&lab.look_up(0, &jid)["c"]), Some("skipped"));
        assert_eq!(
            lab.masters[0]
                .run("brine-run", &["jobs.attach", &jid])?
                .code,
            Some(1)
        );
    }
    let jid = lab.publish(
        0,
        &[
            "-b1",
            "--check=test.false",
            "--check-timeout=0.1",
            "*",
            "test.false",
        ],
    )?;
    let ended = ending(&lab.masters[0], &jid)?;
    assert_eq!(
        (&ended["state"], &ended["waiting"]),
        (&json!("halted"), &json!(2))
    );
    run(&lab.masters[0], &["jobs.cancel", &jid])?;
    assert_eq!(progress(&lab.masters[0], &jid), ended);
    let jid = lab.publish(
        0,
        &[
            "-b1",
            "--check=test.false",
            "--check-timeout=0.1",
            "a",
            "test.true",
        ],
    )?;
    ending(&lab.masters[0], &jid)?;
    assert_eq!(
        run(&lab.masters[0], &["jobs.exit_success", &jid])?,
        json!({"a": false})
    );
    let ungrouped = lab.masters[0].run(
        "brine",
        &[
            "--async",
            "-b3",
            "--group-by=rack",
            "--groups=1",
            "*",
            "test.ping",
        ],
    )?;
    assert!(
        ungrouped.stderr.contains("a has no grain \"rack\""),
        "{ungrouped:?}"
    );

    fake_reboots(&lab)?;
    add_function(&lab, "work.note", "echo $BRINE_ID >> noted")?;
    add_function(
        &lab,
        "work.check",
        "echo $BRINE_ID >> checked; test -e healthy",
    )?;
    for (id, rack) in [("a", "1"), ("b", "2"), ("c", "1")] {
        lab.job(0, &[PATIENT, id, "grains.setval", "rack", rack])?;
    }
    wait_until("the grains", || {
        lab.masters[0].query("brine-run", &["cache.grains"])["c"]["rack"] == 1
    })?;
    let gates = [
        "-b3",
        "--group-by=rack",
        "--groups=1",
        "--per-group=1",
        "--reboot=needed",
        "--check=work.check",
    ];
    let jid = lab.publish(0, &[&gates[..], &["*", "work.note"]].concat())?;
    let is_at =
        |lab: &Lab, stage| progress(&lab.masters[0], &jid)["at_work"] == json!({"a": stage});
    wait_until("a reboot", || is_at(&lab, "its return from a reboot"))?;
    assert_eq!(lab.starts("checked"), 0);
    reboot(&mut lab, 0)?;
    lab.wait_for_starts("checked", 2)?;
    assert!(is_at(&lab, "its health check"));
    std::fs::write(lab.file("healthy"), "")?;
    assert_eq!(ending(&lab.masters[0], &jid)?["passed"], 3);
    assert_eq!(lines(&lab, "noted"), ["a", "c", "b"]);
    assert_eq!(lines(&lab, "reboots"), ["a"]);
    Ok(())
}

#[test]
fn cancelled() -> Result {
    let mut lab = Lab::start(3, &["a", "away", "b"])?;
    add_hold(&lab)?;
    lab.minions[1].stop()?;
    lab.release("b")?;
    let jid = lab.publish(0, &["--ttl=3600", "*", "work.hold"])?;
    wait_until("a return", || lab.look_up(1, &jid)["b"] == "")?;
    lab.wait_for_starts("held", 2)?;
    let killed = lab.job(0, &["-t1", "away", "saltutil.kill_job", &jid])?;
    assert!(
        killed.stderr.contains(&format!("jobs.cancel {jid}")),
        "{killed:?}"
    );
    let fates = run(&lab.masters[1], &["jobs.cancel", &jid, "kill=True"])?;
    assert_eq!(
        fates,
        json!({"a": "ended", "away": "cancelled", "b": "returned"})
    );

    let rollout = lab.publish(2, &["-b1", "--ttl=3600", "-L", "away,b", "work.hold"])?;
    wait_until("a first wave", || {
        progress(&lab.masters[2], &rollout)["waiting"] == 1
    })?;
    assert_eq!(
        run(&lab.masters[1], &["jobs.cancel", &rollout])?,
        each(&["away", "b"], "cancelled")
    );
    lab.masters
        .iter_mut()
        .try_for_each(|master| master.start())?;
    lab.minions[1].start()?;
    assert_eq!(ending(&lab.masters[0], &rollout)?["state"], "cancelled");
    // A minion is sent the jobs that wait for it as it attaches, so before this one.
    let later = lab.job(0, &[PATIENT, "*", "cmd.run", "true"])?;
    assert_eq!((later.code, lab.starts("held")), (Some(0), 2), "{later:?}");
    assert_eq!(cause(&lab.look_up(2, &jid)["away"]), Some("cancelled"));
    Ok(())
}

#[test]
fn a_batch_run_has_one_jid_and_jobs_are_found_by_user_minion_and_metadata() -> Result {
    let mut lab = Lab::start(1, &["a", "b"])?;
    add_hold(&lab)?;
    lab.release("a")?;
    let mut command = lab.spawn_job(
        0,
        &[PATIENT, "-b1", "--metadata={ticket: 12}", "*", "work.hold"],
    )?;
    lab.wait_for_starts("held", 2)?;
    command.kill()?;
    command.wait()?;
    lab.release("b")?;
    lab.job(0, &[PATIENT, "b", "cmd.run", "exit 1"])?;
    let master = &lab.masters[0];
    let list = |search: &str| master.query("brine-run", &["jobs.list_jobs", search]);
    let found = list("search_metadata={ticket: 12}");
    let [jid] = Vec::from_iter(found.as_object().ok_or("no jobs")?.keys())[..] else {
        panic!("{found}")
    };
    wait_until("both returns", || {
        lab.look_up(0, jid) == each(&["a", "b"], "")
    })?;
    assert_eq!(
        list("search_minion=a")[jid]["Outcomes"],
        json!({"succeeded": 2, "failed": 0, "missing": 0})
    );
    assert!(!list("search_minion=a").to_string().contains("cmd.run"));
    assert_eq!(list("search_user=nobody-at-all"), json!({}));
    let last = run(master, &["jobs.last_run", "function=work.*"])?;
    assert_eq!(last[jid]["Metadata"], json!({"ticket": 12}));

    lab.minions[1].stop()?;
    let master = &lab.masters[0];
    wait_until("b to be gone", || {
        master.query("brine-run", &["manage.alived"]) == json!(["a"])
    })?;
    let seen = run(master, &["manage.last_seen"])?;
    assert!(
        seen.get("a").is_none() && seen["b"].as_str().is_some_and(|time| time.ends_with('Z')),
        "{seen}"
    );

    let jid = lab.publish(
        0,
        &[
            "-b1",
            "--check=test.ping",
            "--metadata={ticket: 13}",
            "*",
            "test.true",
        ],
    )?;
    crate::held::ending(&lab.masters[0], &jid)?;
    let last = lab.masters[0].query("brine-run", &["jobs.last_run", "metadata={ticket: 13}"]);
    assert_eq!(last[&jid]["Function"], "test.true", "{last}");
    Ok(())
}

#[test]
fn a_batch_run_that_is_cancelled_at_a_master_says_so() -> Result {
    let lab = Lab::start(1, &["a", "b", "c"])?;
    add_hold(&lab)?;
    let command = lab.spawn_job(0, &[PATIENT, "-b1", "*", "work.hold"])?;
    lab.wait_for_starts("held", 1)?;
    let last = run(&lab.masters[0], &["jobs.last_run", "function=work.hold"])?;
    let jid = last
        .as_object()
        .and_then(|job| job.keys().next())
        .ok_or("no job")?;
    run(&lab.masters[0], &["jobs.cancel", jid])?;
    lab.release("a")?;
    let ran = crate::lab::finish(command)?;
    let said = format!("{ran:?}");
    assert!(
        ran.code == Some(130) && said.contains("[cancelled") && !said.contains("unreachable"),
        "{said}"
    );
    assert_eq!(lab.starts("held"), 1);
    Ok(())
}
