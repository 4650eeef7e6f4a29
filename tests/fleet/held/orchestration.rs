//! `state.orchestrate`.

use brine_lab::{Daemon, wait_until};
use serde_json::{Value, json};

use super::{add_function, add_hold, ending, fake_reboots, lines, progress, reboot};
use crate::Result;
use crate::lab::Lab;
use crate::revisions::run;

fn start(master: &Daemon, text: &str) -> Result<String> {
    master.serve(&[("salt/orch.sls", text)])?;
    let ran = master.run("brine-run", &["--async", "state.orchestrate", "orch"])?;
    assert_eq!(ran.code, Some(0), "{ran:?}");
    Ok(ran
        .stdout
        .split_whitespace()
        .last()
        .ok_or("no jid")?
        .to_owned())
}

/// One field of each step, by its ID.
fn of_steps(output: &Value, field: &str) -> Value {
    let steps = output["data"]["lab_master"]
        .as_object()
        .into_iter()
        .flatten();
    steps
        .map(|(_, step)| (step["__id__"].as_str().unwrap(), step[field].clone()))
        .collect()
}

#[test]
fn it_carries_on_without_its_master_and_waits_for_a_reboot_and_a_restart() -> Result {
    let mut lab = Lab::start(3, &["a", "b", "c"])?;
    add_hold(&lab)?;
    fake_reboots(&lab)?;
    add_function(&lab, "work.note", "echo $BRINE_ARG_1 >> noted")?;
    let leader = lab.leader(0)?;
    let other = (leader + 1) % 3;
    let jid = start(
        &lab.masters[leader],
        &"
first: {salt.function: [name: work.note, tgt: a, arg: [first]]}
window: {salt.function: [name: work.hold, tgt: '*', batch: 2]}
boot: {salt.function: [name: cmd.run, tgt: a, arg: ['UNTIL_THE_REBOOT'], batch: 1, reboot: expected]}
restart: {salt.function: [name: work.note, tgt: b, arg: [restart]]}
back: {salt.wait_for_event: [name: 'salt/minion/*/start', id_list: [b], require: [salt: restart]]}
last: {salt.function: [name: work.note, tgt: b, arg: [last], require: [salt: back]]}
".replace("UNTIL_THE_REBOOT", &lab.held_command("reboots")),
    )?;
    lab.wait_for_starts("held", 2)?;
    lab.masters[leader].kill();
    lab.release("b")?;
    lab.wait_for_starts("held", 3)?;
    ["a", "c"].into_iter().try_for_each(|id| lab.release(id))?;
    lab.wait_for_starts("reboots", 1)?;
    assert_eq!(lines(&lab, "noted"), ["first"]);
    reboot(&mut lab, 0)?;
    wait_until("the wait", || {
        progress(&lab.masters[other], &jid)["at_work"] == json!(["back"])
    })?;
    lab.minions[1].start()?;

    let output = run(&lab.masters[other], &["jobs.attach", &jid])?;
    assert_eq!(
        of_steps(&output, "changes")["back"],
        json!({"minions_seen": ["b"]})
    );
    assert_eq!(lines(&lab, "noted"), ["first", "restart", "last"]);
    assert_eq!((lab.starts("held"), lab.starts("reboots")), (3, 1));
    Ok(())
}

#[test]
fn steps_have_salts_results_and_requisites_and_a_cancel_begins_no_other() -> Result {
    let mut lab = Lab::start(1, &["a", "b"])?;
    lab.enrol("new", 0, "minions_pre")?;
    let master = &lab.masters[0];
    let orchestration = "
deploy: {salt.state: [tgt: a, sls: app, pillar: {version: {{ pillar.version }}}]}
told: {salt.runner: [name: manage.alived, onchanges: [salt: deploy]]}
fails: {salt.function: [name: cmd.run, tgt: 'a,b', tgt_type: list, arg: [exit 2]]}
skipped: {salt.function: [name: test.ping, tgt: a, require: [salt: fails]]}
mended: {salt.wheel: [name: key.accept, match: new, onfail: [salt: fails]]}
";
    let app = "'app {{ pillar.version }}': test.succeed_with_changes";
    master.serve(&[("salt/orch.sls", orchestration), ("salt/app.sls", app)])?;
    let orchestrate = |more| {
        master.run(
            "brine-run",
            &["state.orch", "orch", "pillar={version: 7}", more],
        )
    };
    let tried = master.query(
        "brine-run",
        &["state.orch", "orch", "pillar={version: 7}", "test=True"],
    );
    assert_eq!(
        of_steps(&tried, "comment")["fails"],
        "Function cmd.run would be executed on target a,b"
    );
    assert_eq!(lab.keys(0)["minions_pre"], json!(["new"]));

    let ran = orchestrate("--out=json")?;
    let results =
        json!({"deploy": true, "told": true, "fails": false, "skipped": false, "mended": true});
    assert_eq!(
        (of_steps(&ran.json(), "result"), ran.code),
        (results, Some(1)),
        "{ran:?}"
    );
    assert_eq!(
        of_steps(&ran.json(), "comment")["deploy"],
        "States ran successfully. Updating a."
    );
    assert_eq!(
        of_steps(&ran.json(), "changes")["told"]["return"],
        json!(["a", "b"])
    );
    assert_eq!(lab.keys(0)["minions_pre"], json!([]));
    let shown = orchestrate("--no-color")?.stdout;
    assert!(
        shown.contains("ID: app 7") && shown.contains("Summary for lab_master"),
        "{shown}"
    );

    let jid = start(
        master,
        "all: {salt.function: [name: cmd.run, tgt: 'a,b', tgt_type: list, arg: [exit 2], batch: 1, failhard: True]}",
    )?;
    let output = master.query("brine-run", &["jobs.attach", &jid]);
    assert_eq!(
        crate::lab::cause(&of_steps(&output, "changes")["all"]["ret"]["b"]),
        Some("skipped")
    );

    add_hold(&lab)?;
    let jid = start(
        master,
        "one: {salt.function: [name: work.hold, tgt: a]}\ntwo: {salt.function: [name: work.hold, tgt: b]}",
    )?;
    lab.wait_for_starts("held", 1)?;
    assert_eq!(
        run(master, &["jobs.cancel", &jid, "kill=True"])?,
        json!({"a": "ended"})
    );
    assert_eq!(ending(master, &jid)?["state"], "cancelled");
    assert_eq!(lines(&lab, "held"), ["a"]);
    Ok(())
}

#[test]
fn a_pause_holds_a_retry_back_and_a_failed_gate_fails_salt_execute() -> Result {
    let lab = Lab::start(1, &["a"])?;
    add_hold(&lab)?;
    let master = &lab.masters[0];
    let jid = start(
        master,
        "again: {salt.function: [name: work.hold, tgt: a, retry: {attempts: 2, interval: 0, until: False}]}",
    )?;
    lab.wait_for_starts("held", 1)?;
    run(master, &["jobs.pause", &jid])?;
    lab.release("a")?;

    // This one takes its check's timeout, in which the retry above would have started.
    let gated = "gated: {salt.runner: [name: salt.execute, tgt: a, fun: test.ping, batch: 1, check: test.pong now, check_timeout: 2]}";
    let output = master.query("brine-run", &["jobs.attach", &start(master, gated)?]);
    let comment = of_steps(&output, "comment")["gated"].to_string();
    assert!(
        of_steps(&output, "result")["gated"] == false && comment.contains("no such function"),
        "{output}"
    );
    assert_eq!(lab.starts("held"), 1);
    run(master, &["jobs.resume", &jid])?;
    ending(master, &jid)?;
    assert_eq!(lab.starts("held"), 2);
    Ok(())
}
