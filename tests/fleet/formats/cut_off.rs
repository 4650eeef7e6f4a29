//! What a branch and its minion store while each is cut off: the last pillar, the returns that wait, and the events' cursors.

use std::fs;
use std::path::{Path, PathBuf};

use brine_lab::{Daemon, wait_for, wait_until};
use serde_json::{Value, json};

use super::{OPTIONS, STORED, level_two, must, tar, thaw};
use crate::Result;
use crate::held::{event_after, mark};
use crate::lab::{Lab, PATIENT, holds};
use crate::revisions::{apply, write, write_words};

const FOLDER: &str = "cut-off";

fn state_dir(minion: &Daemon) -> PathBuf {
    minion.dir.join("var/lib/brine/minion")
}

fn start_with_schedule(minion: &mut Daemon, name: &str) -> Result {
    let entry = json!({name: {"function": "state.apply", "seconds": 1}});
    minion.configure(&format!("schedule: {entry}"))?;
    Ok(minion.start()?)
}

/// Leaves a return of this entry, which no master has seen.
fn run_alone(minion: &mut Daemon, name: &str) -> Result {
    start_with_schedule(minion, name)?;
    let returns = state_dir(minion).join("returns");
    // A file with a dot in its name is still being written.
    let is_whole = |file: fs::DirEntry| !file.file_name().as_encoded_bytes().contains(&b'.');
    Ok(wait_until("a return that waits", || {
        holds(&returns, name.as_bytes())
            && fs::read_dir(&returns).is_ok_and(|files| files.flatten().all(is_whole))
    })?)
}

fn first_return(lab: &Lab, entry: &str) -> Result<Value> {
    let search = format!("search_metadata={{schedule: {entry}}}");
    Ok(wait_for("the entry's return", || {
        let jobs = lab.masters[0].query("brine-run", &["jobs.list_jobs", &search]);
        let returned = lab.look_up(0, jobs.as_object()?.keys().min()?);
        returned["db1"].as_object()?.values().next().cloned()
    })?)
}

#[test]
fn what_every_release_kept_while_cut_off_opens_whole() -> Result {
    let releases = level_two::releases()?;
    releases
        .iter()
        .try_for_each(|release| assert_opens(release))
}

pub(super) fn assert_opens(release: &Path) -> Result {
    let folder = &release.join(FOLDER);
    let (mut top, mut below) = (Lab::empty()?, thaw(folder, "branch.tgz")?);
    tar(
        top.add_master(OPTIONS)?,
        "-xzf",
        &folder.join("top.tgz"),
        &[],
    )?;
    let mut syndics = below.syndics_below(&top, "eu", "")?;
    below.masters[0].stop()?;

    let minion = below.add_minion("db1", 0, "")?;
    tar(minion, "-xzf", &folder.join("db1.tgz"), &[])?;
    run_alone(minion, "thawed")?;
    below.masters[0].start()?;
    for entry in ["frozen", "thawed"] {
        assert_eq!(first_return(&below, entry)?["name"], "kept:kept", "{entry}");
    }

    // The pillar now comes from the branch's master, which has no tier above to ask.
    below.minions[0].configure("")?;
    below.minions[0].start()?;
    assert_eq!(apply(&below, 0, &[])?, json!({"db1": "kept:kept"}));

    // Without its cursor the branch would pass on only what happens from now on.
    below.masters[0].stop()?;
    top.masters[0].start()?;
    top.wait_for_keys(0, "minions", 0)?;
    let start = mark(&top.masters[0])?;
    below.masters[0].start()?;
    syndics[0].start()?;
    assert_eq!(
        event_after(&top.masters[0], &start, "*unheard")?["id"],
        "eu/db1"
    );
    Ok(())
}

pub(super) fn freeze(release: &Path) -> Result {
    let folder = &release.join(FOLDER);
    fs::create_dir(folder)?;
    let reacts = format!("{OPTIONS}reactor: [heard: salt://react.sls]\n");
    let mut top = Lab::start_with(1, OPTIONS, &[])?;
    let mut below = Lab::start_with(1, &reacts, &[])?;
    let minion = below.add_minion("db1", 0, "")?;
    minion.env.push(("PATH", "/usr/bin:/bin".into()));
    minion.start()?;
    below.wait_for_keys(0, "minions_pre", 1)?;
    must(&below, "brine-key -y -A")?;
    let mut syndics = below.syndics_below(&top, "eu", "")?;
    syndics[0].start()?;
    top.accept_branch("eu")?;
    top.wait_for_roster(0, 1)?;
    write_words(&top.masters[0], "kept")?;
    let reaction = "ping: {local.test.ping: [tgt: db1]}";
    write(&top.masters[0], &[("salt/react.sls", reaction)])?;
    assert_eq!(apply(&top, 0, &[])?, json!({"db1": "kept:kept"}));

    let current = top.masters[0].status()["revisions"].take();
    wait_until("the branch to inherit", || {
        below.masters[0].status()["revisions"] == current
    })?;

    let start = mark(&top.masters[0])?;
    must(&below, &format!("brine {PATIENT} db1 event.send heard"))?;
    event_after(&top.masters[0], &start, "*heard")?;
    top.masters[0].stop()?;
    must(&below, &format!("brine {PATIENT} db1 event.send unheard"))?;

    let minion = &mut below.minions[0];
    start_with_schedule(minion, "linked")?;
    let pillar = state_dir(minion).join("last-pillar");
    wait_until("the pillar on the minion's disk", || pillar.exists())?;
    syndics[0].kill();
    below.masters[0].stop()?;
    run_alone(&mut below.minions[0], "frozen")?;
    below.minions[0].kill();

    tar(&top.masters[0], "-czf", &folder.join("top.tgz"), &STORED)?;
    tar(
        &below.masters[0],
        "-czf",
        &folder.join("branch.tgz"),
        &STORED,
    )?;
    // A state run on kept pillar reads its files from the cache.
    let stored = [&STORED[..], &["var/cache"]].concat();
    tar(&below.minions[0], "-czf", &folder.join("db1.tgz"), &stored)
}
