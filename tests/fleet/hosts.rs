//! Daemons whose hosts run out of something.

use std::fs;
use std::process::Command;

use brine_lab::wait_until;
use serde_json::json;

use crate::Result;
use crate::lab::{Lab, PATIENT, cause, finish, programs, wait_for_words};
use crate::users::require_root;

#[test]
fn as_root_a_minion_on_a_full_disk_runs_jobs_once_and_makes_room() -> Result {
    require_root()?;
    let mut lab = Lab::start(1, &["a"])?;
    let (disk, wrappers) = (lab.minions[0].dir.join("var/lib"), lab.file("wrappers"));
    fs::create_dir(&wrappers)?;
    // The small disk exists only in these namespaces, and outlasts restarts of the minion.
    let wrapper = format!(
        "#!/bin/sh\nexec unshare --mount-proc --pid --kill-child sh -c \
         'mount -t tmpfs -o size=256k,nr_inodes=64,mode=755 none {} && while :; do {} \"$@\"; done' - \"$@\"\n",
        disk.display(),
        programs().join("brine-minion").display()
    );
    fs::write(lab.file("wrapper"), wrapper)?;
    // A file that this process wrote could still be open in a child of another test.
    let mut install = Command::new("install");
    assert!(
        install
            .args([lab.file("wrapper"), wrappers.join("brine-minion")])
            .status()?
            .success()
    );
    lab.minions[0].use_programs(&wrappers).start()?;
    let run = |line: &str| -> Result<_> {
        Ok(lab.job(0, &[PATIENT, "a", "cmd.run", line])?.json()["a"].clone())
    };
    let disk = disk.display();
    run(&format!(
        "cat /dev/zero > {disk}/filler; for n in $(seq 64); do touch {disk}/filler$n; done"
    ))?;
    run(&format!(
        "cat /dev/zero >> {disk}/filler; for n in $(seq 64); do touch {disk}/filler$n; done"
    ))?;

    let usage = lab.job(0, &[PATIENT, "a", "disk.usage"])?;
    assert_eq!(usage.code, Some(0), "{usage:?}");
    assert_eq!(
        run("seq 100000")?.as_str().map(|text| text.lines().count()),
        Some(100_000)
    );
    wait_for_words(&lab.minions[0], "an empty file marks the job as started")?;

    let crash = format!(
        "echo started >> {}; kill -9 $PPID",
        lab.file("crash").display()
    );
    assert_eq!(cause(&run(&crash)?), Some("interrupted"));
    assert_eq!(
        run(&format!("rm {disk}/filler* && echo room"))?,
        json!("room")
    );
    assert_eq!(lab.starts("crash"), 1);
    Ok(())
}

#[test]
fn a_master_that_is_short_of_open_files_turns_commands_away_and_stays_up() -> Result {
    const COMMANDS: usize = 40;
    let mut lab = Lab::start(1, &["a"])?;
    let pid = lab.masters[0].pid().unwrap();
    let limit = fs::read_dir(format!("/proc/{pid}/fd"))?.count() + COMMANDS / 4 * 3;
    let limits = [format!("--nofile={limit}"), format!("--pid={pid}")];
    assert!(Command::new("prlimit").args(limits).status()?.success());

    let job = [PATIENT, "a", "cmd.run", &lab.held_command("job")];
    let mut commands: Vec<_> = (0..COMMANDS)
        .map(|_| lab.spawn_job(0, &job))
        .collect::<Result<_>>()?;
    wait_until("each command to be at work or refused", || {
        let ended = commands.iter_mut().filter_map(|one| one.try_wait().ok()?);
        ended.count() + lab.starts("job") == COMMANDS
    })?;
    lab.release("job")?;
    let ran: Vec<_> = commands.into_iter().map(finish).collect::<Result<_>>()?;
    let (served, refused): (Vec<_>, Vec<_>) = ran.iter().partition(|ran| ran.code == Some(0));
    assert!(!served.is_empty() && !refused.is_empty() && served.len() == lab.starts("job"));
    for ran in refused {
        assert!(ran.stderr.contains("short of open files"), "{ran:?}");
    }
    assert!(lab.masters[0].exit_status().is_none());
    lab.key(0, &["--rotate"])?;
    lab.ping(0, &["a"])
}
