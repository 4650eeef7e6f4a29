//! Keys that masters judge by themselves.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use brine_protocol::MinionKey;
use serde_json::json;

use crate::Result;
use crate::insider::knock;
use crate::lab::{Lab, PATIENT, fingerprint, wait_for_words};

fn write(path: &Path, text: &str, mode: u32) -> Result {
    fs::write(path, text)?;
    Ok(fs::set_permissions(path, Permissions::from_mode(mode))?)
}

#[tokio::test]
async fn lists_match_whole_names_and_autoreject_wins_and_a_writable_list_is_refused() -> Result {
    let mut lab = Lab::empty()?;
    let (autosign, autoreject) = (lab.file("autosign"), lab.file("autoreject"));
    write(
        &autosign,
        "# ours\r\ndb.example.com\r\nweb*\r\ncache\\d+\r\n",
        0o644,
    )?;
    write(&autoreject, "web13\r\n", 0o644)?;
    lab.start_cluster(
        1,
        &format!("autosign_file: {autosign:?}\nautoreject_file: {autoreject:?}"),
    )?;
    let key = MinionKey::generate(2048)?;
    for id in [
        "db.example.com",
        "dbxexample.com",
        "web1",
        "web13",
        "xweb1",
        "cache7",
        "cache7x",
    ] {
        knock(lab.address(0), id, &key).await?;
    }
    let keys = lab.keys(0);
    assert_eq!(keys["minions"], json!(["cache7", "db.example.com", "web1"]));
    assert_eq!(
        keys["minions_pre"],
        json!(["cache7x", "dbxexample.com", "xweb1"])
    );
    assert_eq!(keys["minions_rejected"], json!(["web13"]));

    for (list, id) in [(&autosign, "web2"), (&autoreject, "web3")] {
        fs::set_permissions(list, Permissions::from_mode(0o666))?;
        let complaint = format!("{} is world-writable", list.display());
        knock(lab.address(0), id, &key).await?;
        assert!(
            lab.keys(0)["minions_pre"]
                .as_array()
                .unwrap()
                .contains(&json!(id))
        );
        assert!(lab.masters[0].console().contains(&complaint));
        assert!(
            lab.masters[0].status()["warnings"]
                .to_string()
                .contains(&complaint)
        );
        fs::set_permissions(list, Permissions::from_mode(0o644))?;
    }
    Ok(())
}

#[test]
fn a_one_time_file_admits_its_minion_once_and_not_after_its_time() -> Result {
    let mut lab = Lab::start(1, &[])?;
    let folder = lab.masters[0].pki_dir().join("minions_autosign");
    fs::create_dir(&folder)?;
    fs::set_permissions(&folder, Permissions::from_mode(0o755))?;
    File::create(folder.join("stale"))?
        .set_modified(SystemTime::now() - Duration::from_secs(3 * 3600))?;
    File::create(folder.join("fresh"))?;
    lab.enrol("stale", 0, "minions_pre")?;
    lab.enrol("fresh", 0, "minions")?;
    lab.ping(0, &["fresh"])?;
    assert_eq!(fs::read_dir(&folder)?.count(), 0);
    lab.key(0, &["-d", "fresh"])?;
    lab.wait_for_state(0, "fresh", "minions_pre")
}

#[test]
fn a_master_with_auto_accept_is_flagged_among_masters_without() -> Result {
    let mut lab = Lab::start(3, &[])?;
    assert_eq!(lab.masters[0].status()["warnings"], json!([]));
    lab.masters[2].configure("auto_accept: True")?;
    lab.masters[2].start()?;
    lab.wait_for_keys(2, "minions", 0)?;
    lab.enrol("trusted", 2, "minions")?;
    lab.enrol("trusted", 2, "minions_denied")?;
    lab.enrol("waits", 0, "minions_pre")?;

    let [a, b, c] = [0, 1, 2].map(|master| lab.address(master));
    let expected =
        format!("the masters' policies differ in auto_accept: false on {a}, {b}; true on {c}");
    assert_eq!(lab.masters[0].status()["warnings"], json!([expected]));
    Ok(())
}

#[test]
fn open_mode_lets_a_new_key_take_an_id_and_says_so_loudly() -> Result {
    let mut lab = Lab::start_with(1, "open_mode: True", &[])?;
    wait_for_words(&lab.masters[0], "ERROR OPEN MODE")?;
    lab.enrol("web1", 0, "minions")?;
    lab.minions[0].wipe()?;
    lab.minions[0].start()?;
    brine_lab::wait_until("the old key to go", || lab.epoch(0) == 2)?;
    let answer = lab.job(0, &[PATIENT, "web1", "key.finger"])?.json();
    assert_eq!(answer, json!({"web1": fingerprint(&lab.minions[0])}));
    Ok(())
}

#[test]
fn a_one_time_file_is_used_up_on_every_master() -> Result {
    let mut lab = Lab::start(3, &[])?;
    for master in &lab.masters {
        let folder = master.pki_dir().join("minions_autosign");
        fs::create_dir(&folder)?;
        fs::write(folder.join("web1"), "")?;
    }
    lab.enrol("web1", 0, "minions")?;
    lab.minions[0].kill();
    lab.key(0, &["-d", "web1"])?;
    lab.enrol("web1", 1, "minions_pre").map(drop)
}
