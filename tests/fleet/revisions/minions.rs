//! What minions do with a revision, besides a state run that an operator starts.

use std::fs::{self, File};

use brine_lab::wait_until;
use serde_json::json;

use super::{apply, run, write, write_words};
use crate::Result;
use crate::lab::{Lab, PATIENT, each};

#[test]
fn drift_shows_the_last_real_run_also_that_of_startup_states() -> Result {
    let mut lab = Lab::start(1, &["a", "b", "c"])?;
    write_words(&lab.masters[0], "one")?;
    lab.job(0, &[PATIENT, "a", "state.apply"])?;
    write(
        &lab.masters[0],
        &[("salt/bad.sls", "x: test.fail_with_changes")],
    )?;
    lab.job(0, &[PATIENT, "c", "state.apply", "test=True"])?;
    lab.minions[1].stop()?;
    lab.minions[1].configure("startup_states: sls\nsls_list: [bad]")?;
    lab.minions[1].start()?;

    let drift = || lab.masters[0].query("brine-run", &["state.drift"]);
    wait_until("the run at the start", || !drift()["b"].is_null())?;
    let row = |id: &str| {
        json!(
            ["current", "highstate", "result", "failed", "changed"]
                .map(|name| drift()[id][name].clone())
        )
    };
    assert_eq!(row("a"), json!([false, true, true, 0, 0]));
    assert_eq!(row("b"), json!([true, false, false, 1, 1]));
    assert_eq!(drift().get("c"), Some(&json!(null)));
    Ok(())
}

#[test]
fn a_target_selects_by_the_pillar_of_the_moment() -> Result {
    let lab = Lab::start(1, &["a", "b"])?;
    let ping = |args: &[&str]| lab.job(0, &[&[PATIENT], args, &["test.ping"]].concat());
    let give = |text| {
        write(
            &lab.masters[0],
            &[
                ("pillar/top.sls", "base: {'*': [role]}"),
                ("pillar/role.sls", text),
            ],
        )
    };
    give("app: {role: {{ 'db' if grains.id == 'a' else 'web' }}}")?;
    assert_eq!(ping(&["-I", "app:role:d*"])?.json(), each(&["a"], true));
    assert_eq!(
        ping(&["-J", "app:role:(db|web)"])?.json(),
        each(&["a", "b"], true)
    );
    assert_eq!(
        ping(&["-C", "not I@app:role:db"])?.json(),
        each(&["b"], true)
    );
    give("app: {role: web}")?;
    assert_eq!(ping(&["-I", "app:role:db"])?.code, Some(2));

    // Otherwise `not` would select the minion whose pillar is broken.
    give("app: {role: {{ 'db' if grains.id == 'a' else nothing.at_all }}}")?;
    let ran = ping(&["-C", "not I@app:role:db"])?;
    assert!(ran.code != Some(0) && ran.stdout.is_empty(), "{ran:?}");
    Ok(())
}

#[test]
fn a_pushed_file_reaches_every_master_within_the_limit() -> Result {
    let lab = Lab::start_with(3, "file_recv: True\nfile_recv_max_size: 2\n", &["a"])?;
    let (log, content) = (lab.file("log"), "line\n".repeat(300_000));
    let push = |path: &str| {
        lab.job(
            0,
            &[
                PATIENT,
                "a",
                "cp.push",
                log.to_str().unwrap(),
                &format!("upload_path={path}"),
            ],
        )
    };
    fs::write(&log, &content)?;
    assert_eq!(push("/logs/one")?.json(), json!({"a": true}));
    assert_eq!(push("../../b/files/one")?.code, Some(1));
    fs::write(&log, content.repeat(2))?;
    assert!(push("/logs/one")?.stdout.contains("file_recv_max_size"));
    for master in &lab.masters {
        let kept = master
            .dir
            .join("var/cache/brine/master/minions/a/files/logs/one");
        assert!(fs::read_to_string(kept)? == content);
    }
    Ok(())
}

#[test]
fn a_large_new_file_holds_up_no_job() -> Result {
    let lab = Lab::start(1, &["a"])?;
    let master = &lab.masters[0];
    write_words(master, "one")?;
    let first = run(master, &["fileserver.update"])?["revision"].clone();
    File::create(master.dir.join("srv/salt/packages"))?.set_len(20 << 30)?;
    assert_eq!(apply(&lab, 0, &[])?, json!({"a": "one:one"}));
    assert_eq!(master.status()["revisions"], json!([first]));
    Ok(())
}
