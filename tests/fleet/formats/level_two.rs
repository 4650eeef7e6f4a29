//! What releases store from level 2 on: revisions, the audit log, held work, the mine, schedules, and keys that were replaced.

use std::fs;
use std::path::{Path, PathBuf};

use brine_lab::{Daemon, wait_for, wait_until};
use serde_json::json;

use super::{
    OPTIONS, STORED, answers, ask, assert_answers, assert_restores, back_up, must, tar, thaw,
};
use crate::Result;
use crate::held::progress;
use crate::lab::{Lab, PATIENT, each};
use crate::revisions::{apply, write, write_words};

const FOLDER: &str = "level-2";
const MINIONS: [&str; 2] = ["web1", "web2"];

/// It waits only while the release is being frozen.
const HELD: &str = "while [ -e \"$HOLD\" ]; do sleep 0.05; done; echo done";

const SCHEDULE: &str = "brine web2 schedule.list return_yaml=False";

/// Those that have level 2.
pub(super) fn releases() -> Result<Vec<PathBuf>> {
    let mut later = super::releases()?;
    later.retain(|release| !release.ends_with("0.1.0"));
    Ok(later)
}

#[test]
fn the_revisions_audit_log_and_held_work_of_every_release_open_whole() -> Result {
    releases()?
        .iter()
        .try_for_each(|release| assert_opens(release))
}

pub(super) fn assert_opens(release: &Path) -> Result {
    let folder = &release.join(FOLDER);
    let mut lab = thaw(folder, "master.tgz")?;
    for holder in ["ledger", "history"] {
        assert_answers(&lab.masters[0], folder, holder)?;
    }
    must(&lab, "brine-cluster verify")?;

    // Both have followed a rotation of the root key, and the first has renewed its own.
    for id in MINIONS {
        let minion = lab.add_minion(id, 0, "")?;
        tar(minion, "-xzf", &folder.join(format!("{id}.tgz")), &[])?;
        minion.start()?;
    }
    lab.ping(0, &MINIONS)?;
    assert_answers(&lab.masters[0], folder, "minions")?;

    // The master has no folders, so all of this comes from its revisions.
    assert_eq!(apply(&lab, 0, &[])?, each(&MINIONS, "new:new"));
    must(&lab, "brine-run fileserver.rollback")?;
    assert_eq!(apply(&lab, 0, &[])?, each(&MINIONS, "old:old"));

    let active = ask(&lab.masters[0], "brine-run jobs.active");
    let mut paused = active.as_object().unwrap().iter();
    let (rollout, _) = paused
        .find(|(_, job)| job["Progress"]["state"] == "paused")
        .unwrap();
    must(&lab, &format!("brine-run jobs.resume {rollout}"))?;
    must(&lab, &format!("brine-run jobs.attach {rollout}"))?;
    assert_eq!(lab.look_up(0, rollout), each(&MINIONS, "done"));
    drop(lab);
    assert_restores(folder)
}

pub(super) fn freeze(release: &Path) -> Result {
    let (folder, mut lab) = (&release.join(FOLDER), Lab::empty()?);
    fs::create_dir(folder)?;
    lab.add_master(&format!("{OPTIONS}heartbeat_interval: 1\n"))?
        .start()?;
    let hold = lab.file("hold");
    for id in MINIONS {
        let minion = lab.add_minion(id, 0, "")?;
        minion.env.extend([
            ("PATH", "/usr/bin:/bin".into()),
            ("HOLD", hold.clone().into()),
        ]);
        minion.start()?;
    }
    lab.wait_for_keys(0, "minions_pre", 2)?;
    must(&lab, "brine-key -y -A")?;
    must(&lab, "brine-key --new-token db*")?;
    must(&lab, &format!("brine {PATIENT} web1 key.renew"))?;

    // The first revision is sealed under the first root key, and the second under the next.
    write_words(&lab.masters[0], "old")?;
    apply(&lab, 0, &[])?;
    lab.rotate_root(0, &["prepare"])?;
    lab.wait_until_learnt(&[])?;
    for step in ["switch", "finish"] {
        lab.rotate_root(0, &[step])?;
    }
    write_words(&lab.masters[0], "new")?;
    let steps = "ping: {salt.function: [name: test.ping, tgt: web1]}";
    write(&lab.masters[0], &[("salt/steps.sls", steps)])?;
    apply(&lab, 0, &[])?;

    for line in [
        "brine-run state.orchestrate steps".to_owned(),
        format!("brine {PATIENT} web1 mine.send test.ping"),
        format!(
            "brine {PATIENT} web2 schedule.add nightly function=test.ping once=2999-01-01T00:00:00"
        ),
    ] {
        must(&lab, &line)?;
    }
    fs::write(&hold, "")?;
    let rollout = lab.publish(0, &["-b", "1", "*", "cmd.run", HELD])?;
    wait_until("the first minion to be at work", || {
        progress(&lab.masters[0], &rollout)["at_work"]["web1"].is_string()
    })?;
    must(&lab, &format!("brine-run jobs.pause {rollout}"))?;
    fs::remove_file(&hold)?;
    wait_until("the first minion to pass", || {
        progress(&lab.masters[0], &rollout)["passed"] == 1
    })?;

    let of_minions = answers(&lab, &[SCHEDULE.into()]);
    lab.minions.iter_mut().for_each(Daemon::kill);
    let orchestration = wait_for("the orchestration in the history", || {
        let jobs = ask(
            &lab.masters[0],
            "brine-run jobs.list_jobs search_function=runner.state.orchestrate",
        );
        jobs.as_object()?.keys().next().cloned()
    })?;
    let ledger = [
        "brine-key -F",
        "brine-key --log",
        "brine-run fileserver.revisions",
        "brine-run fileserver.file_list",
        "brine-run pillar.show_pillar web1",
        "brine-run audit.search action=state.apply",
        "brine-run audit.search kind=key",
    ];
    let history = [
        "brine-run jobs.list_jobs".to_owned(),
        format!("brine-run jobs.lookup_jid {orchestration}"),
        format!("brine-run jobs.lookup_jid {rollout}"),
        "brine-run mine.get * test.ping".into(),
    ];
    let all = json!({
        "ledger": answers(&lab, &ledger.map(String::from)),
        "history": answers(&lab, &history),
        "minions": of_minions,
    });
    fs::write(folder.join("answers.json"), format!("{all:#}\n"))?;
    back_up(&lab, folder)?;
    for minion in &lab.minions {
        tar(
            minion,
            "-czf",
            &folder.join(format!("{}.tgz", minion.name)),
            &STORED,
        )?;
    }
    lab.masters[0].stop()?;
    tar(&lab.masters[0], "-czf", &folder.join("master.tgz"), &STORED)
}
