//! Backups, lost quorums, full disks and damaged stores.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;

use brine_lab::{Daemon, Ran, wait_until};
use serde_json::json;

use crate::Result;
use crate::lab::{Lab, PATIENT, wait_for_warning, wait_for_words};

#[track_caller]
fn assert_fails(ran: Ran, words: &str) {
    assert!(ran.code == Some(1) && ran.stderr.contains(words), "{ran:?}");
}

fn data(master: &Daemon) -> PathBuf {
    master.dir.join("var/lib/brine/master")
}

#[test]
fn a_backup_brings_a_wiped_cluster_back_with_no_new_accept() -> Result {
    let mut lab = Lab::start(3, &["a", "b"])?;
    let (file, epoch) = (lab.file("backup").display().to_string(), lab.epoch(0));
    let (log, restore) = (
        lab.masters[0].query("brine-key", &["--log"]),
        ["--restore", &file],
    );
    assert_eq!(
        lab.masters[1]
            .run("brine-cluster", &["backup", &file])?
            .code,
        Some(0)
    );
    assert_eq!(fs::metadata(&file)?.permissions().mode() & 0o777, 0o600);

    lab.masters[0].kill();
    assert_fails(lab.masters[0].run("brine-master", &restore)?, "not empty");
    lab.masters[0].wipe()?;
    assert_fails(
        lab.masters[0].run("brine-master", &restore)?,
        "two clusters",
    );
    lab.masters[1].wipe()?;
    lab.masters[2].wipe()?;
    let (cut, whole) = (lab.file("cut").display().to_string(), fs::read(&file)?);
    fs::write(&cut, &whole[..whole.len() - 1])?;
    assert_fails(
        lab.masters[2].run("brine-master", &["--restore", &cut])?,
        "damaged",
    );

    lab.masters[0].start()?;
    let restored = lab.masters[2].run("brine-master", &restore)?;
    assert_eq!(restored.code, Some(0), "{restored:?}");
    lab.masters[1].start()?;
    lab.masters[2].start()?;
    (0..3).try_for_each(|master| lab.wait_for_keys(master, "minions", 2))?;
    lab.ping(0, &["a", "b"])?;

    let after = lab.masters[0].query("brine-key", &["--log"]);
    let (old, new) = after
        .as_array()
        .unwrap()
        .split_at(log.as_array().unwrap().len());
    let events = new.iter().filter_map(|line| line["event"].as_str());
    let beside_the_masters: Vec<_> = events.filter(|name| !name.starts_with("Master")).collect();
    assert_eq!(
        (json!(old), beside_the_masters, lab.epoch(1)),
        (log, vec!["ClusterRestored", "AesRotated"], epoch + 1)
    );
    assert_eq!(
        lab.masters[1].query("brine-cluster", &["verify"])["verified"],
        true
    );
    Ok(())
}

#[test]
fn a_master_alone_seals_its_backup_under_a_passphrase() -> Result {
    let mut lab = Lab::empty()?;
    lab.add_master("")?.start()?;
    lab.enrol("a", 0, "minions_pre")?;
    lab.key(0, &["-A"])?;
    let [file, right, wrong] =
        ["backup", "right", "wrong"].map(|name| lab.file(name).display().to_string());
    fs::write(&right, "correct horse battery\r\n")?;
    fs::write(&wrong, "incorrect horse battery\n")?;
    assert_fails(
        lab.masters[0].run("brine-cluster", &["backup", &file])?,
        "--passphrase-file",
    );
    lab.masters[0].run(
        "brine-cluster",
        &["backup", &file, "--passphrase-file", &right],
    )?;

    lab.masters[0].kill();
    fs::remove_dir_all(data(&lab.masters[0]))?;
    assert_fails(lab.masters[0].run("brine-master", &[])?, "is gone");
    let restore = |passphrase| {
        lab.masters[0].run(
            "brine-master",
            &["--restore", &file, "--passphrase-file", passphrase],
        )
    };
    assert_fails(restore(&wrong)?, "not sealed under this passphrase");
    fs::write(&right, "correct horse battery")?;
    assert_eq!(restore(&right)?.code, Some(0));
    lab.masters[0].start()?;
    lab.wait_for_keys(0, "minions", 1)?;
    lab.ping(0, &["a"])
}

#[test]
fn a_lone_survivor_recovers_and_an_old_peer_cannot_come_back_as_it_was() -> Result {
    let mut lab = Lab::start(3, &["a", "b", "c"])?;
    let jid = lab.publish(2, &["c", "cmd.run", "echo kept"])?;
    wait_until("the return", || {
        lab.look_up(2, &jid) == json!({ "c": "kept" })
    })?;
    lab.key(2, &["-d", "a"])?;
    lab.masters[2].kill();
    assert_fails(
        lab.masters[2].run("brine-master", &["--recover", "-y"])?,
        "two clusters",
    );
    lab.masters[0].kill();
    lab.masters[1].wipe()?;
    let unanswered = lab.masters[2].run("brine-master", &["--recover"])?;
    assert!(unanswered.stdout.starts_with("WARNING"), "{unanswered:?}");
    assert_fails(unanswered, "nothing was changed");
    assert_eq!(
        lab.masters[2]
            .run("brine-master", &["--recover", "-y"])?
            .code,
        Some(0)
    );

    lab.masters[2].start()?;
    lab.masters[0].start()?;
    assert!(!lab.masters[0].wait_for_exit()?.success());
    assert!(
        lab.masters[0]
            .console()
            .contains("recovered without this master")
    );
    // The minion whose config names a dead master still finds the survivor after a restart.
    lab.ping(2, &["b", "c"])?;
    lab.masters[2].start()?;
    lab.wait_for_keys(2, "minions", 2)?;
    lab.ping(2, &["b", "c"])?;

    fs::remove_dir_all(data(&lab.masters[0]))?;
    for master in [0, 1] {
        lab.masters[master].start()?;
        lab.wait_for_keys(master, "minions", 2)?;
    }
    lab.ping(0, &["b", "c"])?;
    assert_eq!(lab.look_up(1, &jid), json!({ "c": "kept" }));
    assert_eq!(
        lab.masters[1].query("brine-cluster", &["verify"])["verified"],
        true
    );
    Ok(())
}

fn write_ahead_log(master: &Daemon, store: &str) -> Result<PathBuf> {
    let files = fs::read_dir(data(master).join(store))?
        .flatten()
        .map(|file| file.path());
    Ok(files
        .filter(|path| path.extension() == Some("log".as_ref()))
        .max()
        .ok_or("no write-ahead log")?)
}

/// To the master, a limit on the size of its files is a disk that fills up.
fn fill_disk(master: &Daemon, store: &str) -> Result {
    let limit = fs::metadata(write_ahead_log(master, store)?)?.len() + 20_000;
    assert!(
        Command::new("prlimit")
            .args([
                format!("--fsize={limit}"),
                format!("--pid={}", master.pid().unwrap())
            ])
            .status()?
            .success()
    );
    Ok(())
}

#[test]
fn a_full_disk_stops_a_master_and_loses_nothing_that_it_acknowledged() -> Result {
    let mut lab = Lab::start(1, &["a"])?;
    fill_disk(&lab.masters[0], "ledger")?;
    let mut acknowledged = 1;
    while let Some(epoch) = lab.masters[0].query("brine-key", &["--rotate"])["aes_epoch"].as_u64() {
        acknowledged = epoch;
    }
    assert!(!lab.masters[0].wait_for_exit()?.success());
    assert!(
        lab.masters[0]
            .console()
            .contains("can no longer use its disk")
    );
    lab.masters[0].start()?;
    lab.wait_for_keys(0, "minions", 1)?;
    lab.ping(0, &["a"])?;
    assert!(acknowledged > 1 && lab.epoch(0) >= acknowledged);

    // The minion keeps a return that its master could not store.
    fill_disk(&lab.masters[0], "jobs")?;
    let jid = lab.publish(0, &[PATIENT, "a", "cmd.run", "seq 30000"])?;
    assert!(!lab.masters[0].wait_for_exit()?.success());
    assert_eq!(
        lab.masters[0]
            .console()
            .matches("can no longer use its disk")
            .count(),
        2
    );
    lab.masters[0].start()?;
    Ok(wait_until("the return", || {
        lab.look_up(0, &jid)["a"]
            .as_str()
            .is_some_and(|text| text.ends_with("\n30000"))
    })?)
}

#[test]
fn a_damaged_ledger_stops_its_master_and_no_other() -> Result {
    let mut lab = Lab::start(3, &["a"])?;
    for damage in [
        |log: &mut Vec<u8>| log.truncate(200),
        |log: &mut Vec<u8>| log[10] ^= 0xff,
    ] {
        wait_until("the ledger's mark", || {
            data(&lab.masters[1]).join("ledger/reached").exists()
        })?;
        lab.masters[1].kill();
        let path = write_ahead_log(&lab.masters[1], "ledger")?;
        let mut log = fs::read(&path)?;
        damage(&mut log);
        fs::write(path, log)?;
        assert_fails(
            lab.masters[1].run("brine-master", &[])?,
            "the ledger is unusable",
        );
        lab.key(0, &["--rotate"])?;

        fs::remove_dir_all(data(&lab.masters[1]))?;
        lab.masters[1].start()?;
        lab.wait_for_keys(1, "minions", 1)?;
    }
    lab.ping(1, &["a"])
}

#[test]
fn a_master_starts_on_logs_that_end_in_a_torn_write() -> Result {
    let mut lab = Lab::start(1, &["a"])?;
    let jid = lab.publish(0, &[PATIENT, "a", "cmd.run", "echo kept"])?;
    wait_until("the return", || lab.look_up(0, &jid)["a"] == "kept")?;
    lab.masters[0].kill();
    for store in ["ledger", "jobs"] {
        let path = write_ahead_log(&lab.masters[0], store)?;
        // The header of a record of 100 bytes, of which 20 reached the disk.
        let torn = [&[1, 2, 3, 4, 100, 0, 1][..], &[7; 20], &[0; 80]].concat();
        fs::write(&path, [fs::read(&path)?, torn].concat())?;
    }
    lab.masters[0].start()?;
    lab.wait_for_keys(0, "minions", 1)?;
    assert_eq!(lab.look_up(0, &jid)["a"], "kept");
    assert_eq!(lab.masters[0].console().matches("torn write").count(), 2);
    Ok(())
}

#[test]
fn a_damaged_job_history_is_set_aside_and_fetched_again() -> Result {
    let mut lab = Lab::start(3, &["a"])?;
    let jid = lab.publish(1, &[PATIENT, "a", "cmd.run", "echo kept"])?;
    for master in 0..3 {
        wait_until("the return", || lab.look_up(master, &jid)["a"] == "kept")?;
    }
    lab.masters[1].kill();
    let path = write_ahead_log(&lab.masters[1], "jobs")?;
    let mut log = fs::read(&path)?;
    log[10] ^= 0xff;
    fs::write(path, log)?;

    lab.masters[1].start()?;
    wait_for_words(&lab.masters[1], "the job history is damaged")?;
    wait_for_warning(&lab.masters[0], "jobs.damaged-")?;
    lab.ping(1, &["a"])?;
    lab.masters[0].kill();
    lab.masters[2].kill();
    let alone = lab.masters[1].query("brine-run", &["--allow-stale", "jobs.lookup_jid", &jid]);
    assert_eq!(alone, json!({"a": "kept"}));
    Ok(())
}
