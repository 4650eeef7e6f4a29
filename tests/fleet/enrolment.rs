//! Hosts that come and go without a person.

use std::fs;

use brine_lab::wait_until;
use serde_json::json;

use crate::Result;
use crate::lab::{Lab, PATIENT, QUICK_MINION, fingerprint, holds, wait_for_words};

const NOT_TAKEN: &str = "the join token was not taken";

impl Lab {
    pub(crate) fn token(&self, args: &[&str]) -> Result<String> {
        Ok(self
            .key(0, &[&["--new-token"], args].concat())?
            .trim()
            .to_owned())
    }

    fn join(&mut self, id: &str, master: usize, token: &str) -> Result<usize> {
        self.add_minion(id, master, &format!("{QUICK_MINION}join_token: {token}\n"))?
            .start()?;
        Ok(self.minions.len() - 1)
    }

    fn accepted_key(&self, id: &str) -> serde_json::Value {
        self.masters[0].query("brine-key", &["-f", id])["minions"][id].take()
    }
}

#[test]
fn of_two_hosts_that_race_for_one_use_at_two_masters_one_is_accepted() -> Result {
    let mut lab = Lab::start(3, &[])?;
    let token = lab.token(&["web*"])?;
    let stranger = lab.join("db", 0, &token)?;
    wait_for_words(&lab.minions[stranger], NOT_TAKEN)?;
    wait_for_words(&lab.masters[0], "it is not for this id")?;
    lab.join("web1", 1, &token)?;
    lab.join("web2", 2, &token)?;
    lab.wait_for_keys(0, "minions_pre", 2)?;
    lab.wait_for_keys(0, "minions", 1)?;
    let keys = lab.keys(0);
    lab.ping(0, &[keys["minions"][0].as_str().ok_or("no id")?])?;
    assert_eq!(
        lab.masters[1].query("brine-key", &["--list-tokens"]),
        json!({})
    );

    let secret = token.split('-').nth(2).ok_or("no secret")?;
    for master in &lab.masters {
        assert!(
            !holds(&master.dir, secret.as_bytes()) && !holds(&master.dir, &hex::decode(secret)?)
        );
    }
    assert_eq!(
        lab.masters[1].query("brine-cluster", &["verify"])["verified"],
        true
    );
    Ok(())
}

#[test]
fn a_token_pins_its_cluster_replaces_only_if_told_to_and_ends_when_revoked() -> Result {
    let (mut lab, other) = (Lab::start(1, &["web"])?, Lab::start(1, &[])?);
    let lost = lab.join("lost", 0, &other.token(&["*"])?)?;
    wait_for_words(&lab.minions[lost], "the join token is for")?;
    assert_eq!(lab.keys(0)["minions_pre"], json!([]));

    let (plain, old) = (lab.token(&["*", "--uses=5"])?, lab.accepted_key("web"));
    let twin = lab.join("web", 0, &plain)?;
    wait_for_words(&lab.minions[twin], NOT_TAKEN)?;
    assert_eq!(lab.accepted_key("web"), old);
    let tokens = lab.masters[0].query("brine-key", &["--list-tokens"]);
    let (id, listed) = tokens
        .as_object()
        .and_then(|all| all.iter().next())
        .ok_or("no token")?;
    assert_eq!(listed["uses"], 5);
    lab.key(0, &["--revoke-token", id])?;
    lab.join("late", 0, &plain)?;
    lab.wait_for_state(0, "late", "minions_pre")?;

    // As an editor on Windows saves it.
    let (file, epoch) = (lab.file("token"), lab.epoch(0));
    fs::write(
        &file,
        format!("\u{feff}{}\r\n", lab.token(&["web", "--replace"])?),
    )?;
    lab.add_minion("web", 0, &format!("join_token_file: {}\n", file.display()))?
        .start()?;
    wait_for_words(&lab.minions[4], "logged in at")?;
    assert_eq!(
        (lab.accepted_key("web"), lab.epoch(0)),
        (json!(fingerprint(&lab.minions[4])), epoch + 1)
    );
    lab.ping(0, &["web"])
}

#[test]
fn an_added_key_is_accepted_and_then_replaces_itself() -> Result {
    let mut lab = Lab::start(1, &[])?;
    let folder = lab.add_minion("web", 0, QUICK_MINION)?.pki_dir();
    let (folder, public) = (
        folder.display().to_string(),
        folder.join("minion.pub").display().to_string(),
    );
    lab.key(0, &["--gen-keys=minion", "--gen-keys-dir", &folder])?;
    lab.must_fail(
        0,
        "brine-key",
        &["--add", "web", &public.replace(".pub", ".pem")],
        "not a minion's public key",
    )?;
    lab.key(0, &["--add", "web", &public])?;
    lab.minions[0].start()?;
    lab.ping(0, &["web"])?;

    let (old, private) = (
        lab.accepted_key("web"),
        lab.minions[0].pki_dir().join("minion.pem"),
    );
    let stolen = fs::read(&private)?;
    let new = lab.job(0, &[PATIENT, "web", "key.renew"])?.json()["web"].take();
    assert!(new != old && new == lab.accepted_key("web"), "{new}");
    lab.minions[0].configure("key_max_age: 2s\n")?;
    lab.minions[0].start()?;
    wait_until("a key that is replaced by age", || {
        lab.accepted_key("web") != new
    })?;
    lab.minions[0].configure("")?;
    lab.minions[0].start()?;
    lab.ping(0, &["web"])?;

    lab.minions[0].kill();
    fs::write(&private, stolen)?;
    lab.minions[0].start()?;
    wait_for_words(&lab.minions[0], "denied")?;
    assert_ne!(lab.accepted_key("web"), old);
    Ok(())
}

#[test]
fn ephemeral_minions_that_are_gone_are_deleted_in_one_rotation() -> Result {
    let mut lab = Lab::start(1, &["pet"])?;
    let token = lab.token(&["ci*", "--uses=3", "--ephemeral=6s"])?;
    for id in ["ci1", "ci2", "ci3"] {
        lab.join(id, 0, &token)?;
    }
    lab.wait_for_attached(0, json!([4]))?;
    let epoch = lab.epoch(0);
    assert_eq!(
        lab.masters[0].query("brine-key", &["--list-ephemeral"]),
        json!({"ci1": 6, "ci2": 6, "ci3": 6})
    );
    lab.key(0, &["--mark-permanent", "ci3"])?;
    for minion in 1..4 {
        lab.minions[minion].stop()?;
    }
    wait_until("the deletes", || {
        lab.keys(0)["minions"] == json!(["ci3", "pet"])
    })?;
    assert_eq!(lab.epoch(0), epoch + 1);
    Ok(())
}

#[test]
fn a_restore_holds_logins_until_keys_are_deleted_again() -> Result {
    let mut lab = Lab::start(1, &["kept", "stolen"])?;
    let file = lab.file("backup").display().to_string();
    lab.must(0, "brine-cluster", &["backup", &file])?;
    lab.masters[0].wipe()?;
    lab.must(0, "brine-master", &["--restore", &file, "--hold-logins"])?;
    lab.masters[0].start()?;
    wait_for_words(&lab.minions[1], "holds all logins")?;
    lab.wait_for_attached(0, json!([0]))?;
    lab.key(0, &["-d", "stolen"])?;
    lab.must(0, "brine-cluster", &["release-logins"])?;
    lab.ping(0, &["kept"])
}
