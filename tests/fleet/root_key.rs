//! Rotations of the root key.

use std::fs;

use brine_lab::{Daemon, wait_for, wait_until};
use serde_json::{Value, json};

use crate::Result;
use crate::lab::{Lab, QUICK_MINION, old_programs, wait_for_words};

impl Lab {
    /// A step is refused until every master that was started has caught up.
    pub(crate) fn rotate_root(&self, master: usize, step: &[&str]) -> Result<Value> {
        let take = || {
            Some(self.masters[master].query("brine-cluster", &[&["rotate-root"], step].concat()))
                .filter(Value::is_object)
        };
        Ok(wait_for(&format!("rotate-root {step:?}"), take)?)
    }

    pub(crate) fn wait_until_learnt(&self, by_all_but: &[&str]) -> Result {
        let behind = || {
            self.masters[0].query("brine-cluster", &["rotate-root", "status"])["not_learnt"].take()
        };
        Ok(wait_until("the new identity to be learnt", || {
            behind() == json!(by_all_but)
        })?)
    }
}

#[test]
fn a_rotation_outlives_a_killed_leader_in_each_phase_and_an_old_backup_still_restores() -> Result {
    let (ids, mut lab) = (["a", "b", "c"], Lab::start(3, &["a", "b", "c"])?);
    let (backup, old) = (
        lab.file("backup").display().to_string(),
        lab.rotate_root(0, &["status"])?["identity"].take(),
    );
    lab.must(0, "brine-cluster", &["backup", &backup])?;
    let jid = lab.publish(0, &["a", "test.echo", "before"])?;
    for step in [
        &["prepare"][..],
        &["switch"],
        &["rollback"],
        &["prepare", "--keep-cluster-secret"],
        &["switch"],
        &["finish"],
    ] {
        lab.wait_until_learnt(&[])?;
        lab.rotate_root(0, step)?;
        let leader = lab.leader(0)?;
        let other = (leader + 1) % 3;
        lab.masters[leader].kill();
        lab.wait_for_keys(other, "minions", 3)?;
        lab.ping(other, &ids)?;
        lab.masters[leader].start()?;
        lab.wait_for_keys(leader, "minions", 3)?;
    }
    assert_ne!(lab.rotate_root(1, &["status"])?["identity"], old);
    assert_eq!(lab.look_up(2, &jid), json!({"a": "before"}));
    assert_eq!(lab.audit(1, &["action=KeyAccepted"])?.len(), 3);
    assert_eq!(
        lab.masters[1].query("brine-cluster", &["verify"])["verified"],
        true
    );

    // The first keeps its `pki_dir`, and so the key that the minions now believe.
    lab.masters[0].kill();
    fs::remove_dir_all(lab.masters[0].dir.join("var"))?;
    lab.masters[1..].iter_mut().try_for_each(Daemon::wipe)?;
    lab.must(0, "brine-master", &["--restore", &backup])?;
    lab.masters.iter_mut().try_for_each(Daemon::start)?;
    (0..3).try_for_each(|master| lab.wait_for_keys(master, "minions", 3))?;
    lab.ping(1, &ids)
}

#[test]
fn afterwards_the_disk_of_a_removed_master_poses_as_none_and_cannot_join() -> Result {
    let mut lab = Lab::start(3, &["a"])?;
    lab.masters[2].kill();
    lab.wait_for_keys(0, "minions", 1)?;
    lab.must_fail(
        0,
        "brine-cluster",
        &["rotate-root", "prepare"],
        "every master must take part",
    )?;
    lab.must(0, "brine-cluster", &["remove", &lab.address(2).to_string()])?;
    lab.rotate_root(0, &["prepare"])?;
    lab.wait_until_learnt(&[])?;
    lab.rotate_root(0, &["switch"])?;
    lab.rotate_root(1, &["finish"])?;
    lab.wait_until_learnt(&[])?;
    lab.must_fail(
        0,
        "brine-cluster",
        &["backup", &lab.file("backup").display().to_string()],
        "retired",
    )?;

    // The thief makes a cluster of the disk, and has the minion's calls sent there.
    lab.masters[..2].iter_mut().for_each(Daemon::kill);
    lab.must(2, "brine-master", &["--recover", "-y"])?;
    lab.masters[2].start()?;
    let misled = format!("master: {}\n", lab.address(2));
    lab.minions[0].configure(&misled)?;
    lab.minions[0].start()?;
    wait_for_words(&lab.minions[0], "since its root key was rotated")?;

    lab.masters[2].wipe()?;
    lab.minions[0].configure("")?;
    lab.minions[0].start()?;
    lab.masters[..2].iter_mut().try_for_each(Daemon::start)?;
    lab.wait_for_keys(0, "minions", 1)?;
    lab.ping(0, &["a"])?;
    lab.masters[2].start()?;
    wait_for_words(&lab.masters[2], "no master joins with this cluster_secret")?;
    assert!(!lab.masters[2].pki_dir().join("cluster_root.key").exists());
    Ok(())
}

#[test]
fn finish_strands_no_minion_that_is_away_or_old_unless_it_is_forced() -> Result {
    let mut lab = Lab::start(1, &["away", "new"])?;
    lab.add_minion("old", 0, QUICK_MINION)?
        .use_programs(&old_programs())
        .start()?;
    lab.wait_for_state(0, "old", "minions_pre")?;
    lab.key(0, &["-A"])?;
    let pinned = format!(
        "master_finger: {}\n",
        lab.rotate_root(0, &["status"])?["identity"]
    );
    lab.minions[0].kill();
    lab.minions[0].configure(&pinned)?;
    lab.rotate_root(0, &["prepare"])?;
    lab.rotate_root(0, &["switch"])?;
    lab.wait_until_learnt(&["away", "old"])?;
    lab.must_fail(0, "brine-cluster", &["rotate-root", "finish"], "away, old")?;
    lab.minions[0].start()?;
    lab.wait_until_learnt(&["old"])?;
    lab.ping(0, &["away", "new", "old"])?;

    lab.rotate_root(0, &["finish", "--force"])?;
    lab.minions.iter_mut().try_for_each(Daemon::start)?;
    wait_for_words(&lab.minions[2], "refused this master")?;
    lab.key(0, &["-d", "old"])?;
    lab.ping(0, &["away", "new"])
}

#[test]
fn after_a_restore_the_phase_is_that_of_the_key_and_a_finish_ends_every_join_token() -> Result {
    let mut lab = Lab::start(1, &[])?;
    let [settled, prepared] =
        ["settled", "prepared"].map(|name| lab.file(name).display().to_string());
    let restore = |lab: &mut Lab, backup: &str| -> Result<Value> {
        lab.masters[0].kill();
        fs::remove_dir_all(lab.masters[0].dir.join("var"))?;
        lab.must(0, "brine-master", &["--restore", backup])?;
        lab.masters[0].start()?;
        lab.rotate_root(0, &["status"])
    };
    let tokens = |lab: &Lab| {
        lab.masters[0]
            .query("brine-key", &["--list-tokens"])
            .as_object()
            .map(|all| all.len())
    };
    lab.token(&["*"])?;
    lab.must(0, "brine-cluster", &["backup", &settled])?;
    let next = lab.rotate_root(0, &["prepare", "--keep-cluster-secret"])?["next_identity"].take();
    lab.must_fail(
        0,
        "brine-cluster",
        &["rotate-root", "prepare"],
        "keeps this cluster_secret",
    )?;
    lab.must(0, "brine-cluster", &["backup", &prepared])?;
    lab.rotate_root(0, &["switch"])?;

    assert_eq!(
        (&restore(&mut lab, &settled)?["phase"], tokens(&lab)),
        (&json!("switched"), Some(1))
    );
    assert_eq!(
        (&lab.rotate_root(0, &["finish"])?["identity"], tokens(&lab)),
        (&next, Some(0))
    );
    let status = restore(&mut lab, &prepared)?;
    assert_eq!(
        (&status["phase"], &status["identity"]),
        (&json!("settled"), &next)
    );
    lab.must_fail(
        0,
        "brine-cluster",
        &["rotate-root", "switch"],
        "no rotation is under way",
    )
}
