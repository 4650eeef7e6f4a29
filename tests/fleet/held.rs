//! Work that the cluster holds.

mod minions;
mod orchestration;
mod reactor;
mod rollouts;

use std::fs;
use std::os::unix::fs::PermissionsExt;

use brine_lab::{Daemon, wait_for};
use serde_json::Value;

use crate::Result;
use crate::lab::Lab;

pub(crate) fn progress(master: &Daemon, jid: &str) -> Value {
    master.query("brine-run", &["jobs.list_job", jid])["Progress"].take()
}

/// Returns the progress of a rollout or an orchestration once it has ended.
pub(crate) fn ending(master: &Daemon, jid: &str) -> Result<Value> {
    let ended = || Some(progress(master, jid)).filter(|progress| progress["ended"] == true);
    Ok(wait_for(&format!("the end of job {jid}"), ended)?)
}

/// The data of the next event with such a tag, from the cursor of an earlier one on.
pub(crate) fn event_after(master: &Daemon, earlier: &Value, tags: &str) -> Result<Value> {
    let cursor = format!("cursor={}", earlier["_cursor"].as_str().ok_or("no cursor")?);
    let ran = master.run("brine-run", &["state.event", tags, "count=1", &cursor])?;
    let (tag, data) = ran.stdout.split_once('\t').ok_or(format!("{ran:?}"))?;
    let mut data: Value = serde_json::from_str(data)?;
    data["_tag"] = tag.into();
    Ok(data)
}

/// An event from which [`event_after`] finds all that happens later.
pub(crate) fn mark(master: &Daemon) -> Result<Value> {
    let mut listener = master
        .command(
            "brine-run",
            &["state.event", "mark", "count=1", "cursor=now"],
        )
        .spawn()?;
    wait_for("a mark", || {
        drop(master.run("brine-run", &["event.send", "mark"]));
        listener.try_wait().ok()?
    })?;
    let printed = String::from_utf8(listener.wait_with_output()?.stdout)?;
    Ok(serde_json::from_str(printed.trim_start_matches("mark\t"))?)
}

fn lines(lab: &Lab, name: &str) -> Vec<String> {
    let text = fs::read_to_string(lab.file(name)).unwrap_or_default();
    text.lines().map(str::to_owned).collect()
}

/// Gives every minion a function of the user's own.
fn add_function(lab: &Lab, name: &str, script: &str) -> Result {
    for minion in &lab.minions {
        let path = minion.dir.join("functions").join(name);
        fs::create_dir_all(minion.dir.join("functions"))?;
        fs::write(
            &path,
            format!("#!/bin/sh\ncd {}\n{script}\n", lab.file("").display()),
        )?;
        fs::set_permissions(path, PermissionsExt::from_mode(0o755))?;
    }
    Ok(())
}

/// `work.hold` adds its minion to the file `held`, and ends once there is a file `ID.gate`.
fn add_hold(lab: &Lab) -> Result {
    add_function(
        lab,
        "work.hold",
        "echo $BRINE_ID >> held\nwhile [ -e held -a ! -e $BRINE_ID.gate ]; do sleep 0.05; done",
    )
}

/// A host's boot is a number in the file `ID.boot`, and a reboot only notes that it was asked for.
fn fake_reboots(lab: &Lab) -> Result {
    let status = r#"echo "{\"boot_id\": \"boot$(cat $BRINE_ID.boot 2>/dev/null)\", \"reboot_required\": $([ $BRINE_ID = a ] && echo true || echo false)}""#;
    add_function(lab, "system.boot_status", status)?;
    add_function(
        lab,
        "system.reboot",
        "# A stand-in.\necho $BRINE_ID >> reboots",
    )?;
    // The real function would restart this machine.
    let shown = lab
        .job(0, &[crate::lab::PATIENT, "*", "system.boot_status"])?
        .json();
    assert!(
        lab.minions
            .iter()
            .all(|minion| shown[&minion.name]["boot_id"] == "boot"),
        "{shown}"
    );
    Ok(())
}

fn reboot(lab: &mut Lab, minion: usize) -> Result {
    lab.minions[minion].kill();
    fs::write(lab.file(&format!("{}.boot", lab.minions[minion].name)), "2")?;
    Ok(lab.minions[minion].start()?)
}
