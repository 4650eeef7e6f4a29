//! A minion's schedule and beacons.

use std::fs;

use brine_lab::{wait_for, wait_until};
use serde_json::json;

use super::{event_after, mark};
use crate::Result;
use crate::lab::{Lab, PATIENT};

#[test]
fn a_scheduled_highstate_runs_while_no_master_answers_and_returns_later() -> Result {
    let mut lab = Lab::start(1, &["a"])?;
    let (file, top) = (lab.file("kept"), "base: {'*': [site]}");
    let states = format!(
        "{}: {{file.managed: [contents_pillar: word]}}",
        file.display()
    );
    let pillar = "word: tidy\nschedule: {mend: {function: state.apply, seconds: 1}}";
    lab.masters[0].serve(&[
        ("salt/top.sls", top),
        ("salt/site.sls", &states),
        ("pillar/top.sls", top),
        ("pillar/site.sls", pillar),
    ])?;
    lab.job(0, &[PATIENT, "a", "saltutil.refresh_pillar"])?;
    let is_tidy = || fs::read_to_string(&file).is_ok_and(|text| text == "tidy\n");
    wait_until("a scheduled run", is_tidy)?;

    lab.masters[0].kill();
    fs::write(&file, "drifted")?;
    wait_until("a run without a master", is_tidy)?;
    lab.masters[0].start()?;
    let master = &lab.masters[0];
    let job = wait_for("its return", || {
        let jobs = master.query(
            "brine-run",
            &["jobs.list_jobs", "search_metadata={schedule: mend}"],
        );
        let has_mended = |jid: &&String| lab.look_up(0, jid).to_string().contains("-drifted");
        Some(jobs[jobs.as_object()?.keys().find(has_mended)?].clone())
    })?;
    assert_eq!(job["User"], "schedule (on a)");
    Ok(())
}

#[test]
fn states_change_the_schedule_and_beacons_and_states_send_events() -> Result {
    let mut lab = Lab::start(1, &["a"])?;
    let (start, watched) = (mark(&lab.masters[0])?, lab.file("watched"));
    fs::create_dir(&watched)?;
    let beacons = json!({
        "inotify": [{"files": {watched.to_str().ok_or("path")?: {"mask": ["create"]}}}, {"interval": 0.1}],
        "memusage": [{"percent": "0%"}, {"interval": 600}],
        "diskusage": [{"/": "0%"}, {"interval": 600}],
        "load": [{"averages": {"1m": [9000, 9001]}}, {"interval": 600}],
    });
    lab.minions[0].configure(&format!("beacons: {beacons}"))?;
    lab.minions[0].start()?;
    let master = &lab.masters[0];
    assert_eq!(
        event_after(master, &start, "salt/minion/a/start")?["id"],
        "a"
    );
    for (beacon, field) in [
        ("memusage", "memusage"),
        ("diskusage", "diskusage"),
        ("load", "1m"),
    ] {
        let event = event_after(master, &start, &format!("salt/beacon/a/{beacon}/"))?;
        assert!(event[field].is_number() && event["id"] == "a", "{event}");
    }
    fs::write(watched.join("new"), "")?;
    let event = event_after(master, &start, "salt/beacon/a/inotify/*")?;
    assert_eq!(
        (&event["path"], &event["change"]),
        (&json!(watched.join("new")), &json!("IN_CREATE"))
    );

    let states = "hello: {schedule.present: [function: event.send, job_args: [hello], seconds: 1, fire_event: True]}";
    master.serve(&[("salt/plan.sls", states)])?;
    assert_eq!(
        lab.job(0, &[PATIENT, "a", "state.apply", "plan"])?.code,
        Some(0)
    );
    let fired = event_after(master, &start, "salt/state_result/*/a/hello")?;
    assert_eq!(fired["data"]["ret"]["changes"], json!({"hello": "added"}));
    assert_eq!(event_after(master, &start, "hello")?["id"], "a");
    let call = |args: &[&str]| lab.minions[0].query("brine-call", args)["local"].take();
    assert_eq!(
        call(&["schedule.list", "return_yaml=False"])["hello"]["seconds"],
        1
    );
    assert_eq!(call(&["schedule.delete", "hello"])["result"], true);
    assert_eq!(call(&["schedule.list"]), json!({"schedule": {}}));
    Ok(())
}
