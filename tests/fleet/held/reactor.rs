//! The reactor, and the masters' schedule.

use std::collections::BTreeSet;

use brine_lab::wait_until;
use serde_json::{Value, json};

use super::{add_function, event_after, lines, mark};
use crate::Result;
use crate::lab::{Lab, PATIENT};
use crate::revisions::run;

const NOTE: &str = "
note:
  local.work.note:
    - tgt: {{ data.id }}
    - arg:
      - {{ data.data.word }}
";

fn reactions(lab: &Lab, master: usize) -> Vec<Value> {
    let jobs = lab.masters[master].query("brine-run", &["jobs.list_jobs", "search_user=reactor*"]);
    jobs.as_object()
        .into_iter()
        .flatten()
        .map(|(_, job)| job.clone())
        .collect()
}

#[test]
fn fires_once() -> Result {
    let options = "reactor: [{'app/*': ['salt://note.sls']}]
schedule:
  tick: {function: salt.execute, args: [m0, work.tick], seconds: 1, maxrunning: 100}
";
    let ids = Vec::from_iter((0..10).map(|number| format!("m{number}")));
    let mut lab = Lab::start_with(3, options, &Vec::from_iter(ids.iter().map(String::as_str)))?;
    add_function(&lab, "work.note", "echo $BRINE_ID $BRINE_ARG_1 >> noted")?;
    add_function(&lab, "work.tick", "echo $BRINE_JID >> ticks")?;
    lab.masters[0].serve(&[("salt/note.sls", NOTE)])?;
    run(&lab.masters[0], &["fileserver.update"])?;

    let (leader, mut expected) = (lab.leader(0)?, Vec::new());
    let other = (leader + 1) % 3;
    for word in ["before", "after"] {
        let sent = lab.job(
            other,
            &[
                PATIENT,
                "*",
                "event.send",
                "app/up",
                &format!("word={word}"),
            ],
        )?;
        assert_eq!(sent.code, Some(0), "{sent:?}");
        // The next leader reads these events again, as the cursor that it finds is older.
        lab.masters[leader].kill();
        expected.extend(ids.iter().map(|id| format!("{id} {word}")));
        lab.wait_for_starts("noted", expected.len())?;
    }
    lab.wait_for_starts("ticks", lab.starts("ticks") + 2)?;
    let mut noted = lines(&lab, "noted");
    noted.sort();
    expected.sort();
    assert_eq!((noted, reactions(&lab, other).len()), (expected, 20));

    let runs = run(
        &lab.masters[other],
        &["jobs.list_jobs", "search_metadata={schedule: tick}"],
    )?;
    let runs = runs.as_object().ok_or("no jobs")?;
    let moments = BTreeSet::from_iter(runs.values().map(|run| run["Metadata"]["moment"].as_str()));
    assert!(
        moments.len() == runs.len() && runs.values().all(|run| run["User"] == "schedule (config)")
    );
    Ok(())
}

#[test]
fn event_data_stays_data_and_a_loop_or_a_broken_file_is_reported() -> Result {
    let options = "reactor:
  - 'app/*': salt://note.sls
  - loop: salt://loop.sls
  - echo: salt://echo.sls
  - broken: salt://broken.sls
  - salt/auth: salt://accept.sls
  - salt/minion/new/start: salt://started.sls
";
    let mut lab = Lab::start_with(1, options, &["a", "b"])?;
    add_function(
        &lab,
        "work.note",
        "printf '%s %s' $BRINE_ID \"$BRINE_ARG_1\" >> noted",
    )?;
    let accept = "{% if data.act == 'pend' and data.id == 'new' %}\naccept: {wheel.key.accept: [match: {{ data.id }}]}\n{% endif %}";
    let master = &lab.masters[0];
    master.serve(&[
        ("salt/note.sls", NOTE),
        (
            "salt/loop.sls",
            "again: {local.event.send: [tgt: a, arg: [loop]]}",
        ),
        (
            "salt/broken.sls",
            "x: {local.test.ping: [tgt: a, tgt_tpye: list]}",
        ),
        ("salt/echo.sls", "again: {runner.event.send: [tag: echo]}"),
        ("salt/accept.sls", accept),
        (
            "salt/started.sls",
            "greet: {runner.event.send: [tag: greeted, data: {who: {{ data.id }}}]}",
        ),
    ])?;
    let tried = run(
        master,
        &["reactor.test", "app/x", "{id: a, data: {word: hi}}"],
    )?;
    assert_eq!(
        tried["salt://note.sls"]["note (local.work.note)"]["arg"],
        json!(["hi"]),
        "{tried}"
    );
    assert_eq!(
        run(master, &["reactor.list"])?[1],
        json!({"loop": ["salt://loop.sls"]})
    );

    let start = mark(master)?;
    let hostile = "x\nmore:\n  local.work.note:\n    - tgt: b\n# {{ 1 + 1 }} '\"";
    let data = json!({"word": hostile, "id": "b"}).to_string();
    let send = |args: &[&str]| lab.minions[0].run("brine-call", &[&["event.send"], args].concat());
    assert_eq!(send(&["app/x", &data])?.code, Some(0));
    wait_until("the reaction", || {
        lines(&lab, "noted").join("\n") == format!("a {hostile}")
    })?;
    assert_eq!(reactions(&lab, 0).len(), 1);
    for tag in [
        "salt/minion/b/start",
        "salt/auth",
        "salt/beacon/b/load/",
        "brine/leader",
    ] {
        let forged = send(&[tag])?;
        assert!(
            forged.code != Some(0) && format!("{forged:?}").contains("only a master sends"),
            "{forged:?}"
        );
    }

    send(&["broken"])?;
    let broken = event_after(master, &start, "brine/reactor/error")?;
    assert!(broken["cause"].to_string().contains("tgt_tpye"), "{broken}");
    send(&["loop"])?;
    let looped = event_after(master, &broken, "brine/reactor/error")?;
    assert!(
        looped["cause"].to_string().contains("looks like a loop"),
        "{looped}"
    );
    assert_eq!(reactions(&lab, 0).len(), 1 + 8);
    send(&["echo"])?;
    let echoed = event_after(master, &looped, "brine/reactor/error")?;
    assert!(
        echoed["cause"].to_string().contains("looks like a loop"),
        "{echoed}"
    );
    assert_eq!(
        master.run("brine-run", &["reactor.test", "broken"])?.code,
        Some(1)
    );

    lab.enrol("new", 0, "minions")?;
    assert_eq!(
        event_after(&lab.masters[0], &start, "greeted")?["who"],
        "new"
    );
    let log = lab.masters[0].query("brine-key", &["--log", "new"]);
    assert_eq!(log[1]["who"], "reactor (config)");
    Ok(())
}
