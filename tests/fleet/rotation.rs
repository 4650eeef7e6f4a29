//! The AES key changes, and no other minion notices.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use brine_lab::wait_until;
use brine_protocol::MinionKey;
use brine_protocol::login::Reply;
use serde_json::json;

use crate::Result;
use crate::insider::{key_of, knock};
use crate::lab::{Lab, PATIENT, each, finish, logins};

/// Accepts `count` keys whose holders never attach.
async fn accept_bystanders(lab: &Lab, count: usize) -> Result<Vec<String>> {
    let (key, ids) = (
        MinionKey::generate(2048)?,
        Vec::from_iter((0..count).map(|n| format!("bystander{n}"))),
    );
    for (n, id) in ids.iter().enumerate() {
        knock(lab.address(n % lab.masters.len()), id, &key).await?;
    }
    lab.key(0, &["-A"])?;
    Ok(ids)
}

#[tokio::test]
async fn deletes_on_two_masters_while_the_leader_dies_leave_one_key_for_each_epoch() -> Result {
    let minions = ["a", "b", "c"];
    let mut lab = Lab::start(3, &minions)?;
    let ids = accept_bystanders(&lab, 12).await?;
    let leader = lab.leader(0)?;
    let mut deletes = Vec::new();
    for (n, id) in ids.iter().enumerate() {
        deletes.push(
            lab.masters[(leader + 1 + n % 2) % 3]
                .command("brine-key", &["-y", "-d", id])
                .spawn()?,
        );
        if n == 5 {
            assert_eq!(finish(deletes.remove(0))?.code, Some(0));
            lab.masters[leader].kill();
        }
    }
    for delete in deletes {
        let ran = finish(delete)?;
        assert_eq!(ran.code, Some(0), "{ran:?}");
    }
    lab.masters[leader].start()?;
    lab.wait_for_keys(leader, "minions", 0)?;
    lab.ping(leader, &minions)?;

    // A login beside the live minion would be a clone's.
    lab.minions[0].kill();
    let (key, mut issued) = (key_of(&lab.minions[0])?, Vec::new());
    for master in 0..3 {
        assert_eq!(lab.key(master, &["--log"])?, lab.key(leader, &["--log"])?);
        let Reply::Welcome(grant) = knock(lab.address(master), "a", &key).await? else {
            panic!("a is accepted")
        };
        let aes_key = grant.aes_key;
        issued.push((aes_key.epoch.0, *aes_key.key.expose()));
    }
    assert_eq!(
        issued,
        [(13, issued[0].1); 3],
        "each delete rotated once, to the same key everywhere"
    );
    Ok(())
}

#[tokio::test]
async fn a_hundred_deletes_under_a_ping_loop_miss_no_return_and_cause_no_login() -> Result {
    let minions = ["m1", "m2", "m3", "m4", "m5", "m6", "m7", "m8", "m9"];
    let lab = Lab::start(3, &minions)?;
    let ids = accept_bystanders(&lab, 100).await?;
    let is_done = AtomicBool::new(false);
    thread::scope(|scope| {
        // The bystanders never answer, so these pings are looked up and not waited for.
        let pinger = scope.spawn(|| {
            let mut jids = Vec::new();
            while !is_done.load(Ordering::Relaxed) {
                jids.push(lab.publish(jids.len() % 3, &["*", "test.ping"])?);
                let ran = lab.job(jids.len() % 3, &[PATIENT, "m?", "test.ping"])?;
                assert_eq!(ran.json(), each(&minions, true), "{ran:?}");
            }
            Result::Ok(jids)
        });
        let deleted = ids.iter().enumerate().try_for_each(|(n, id)| {
            let ran = lab.masters[n % 3].run("brine-key", &["-y", "-d", id])?;
            (ran.code == Some(0))
                .then_some(())
                .ok_or(format!("{ran:?}"))?;
            Result::Ok(())
        });
        is_done.store(true, Ordering::Relaxed);
        let jids = pinger.join().unwrap()?;
        assert!(!jids.is_empty());
        for jid in jids {
            wait_until("every return", || {
                let returns = lab.look_up(0, &jid);
                minions.iter().all(|id| returns[id] == true)
            })?;
        }
        deleted
    })?;
    assert_eq!(lab.epoch(0), 101);
    assert_eq!(lab.minions.iter().map(logins).collect::<Vec<_>>(), [1; 9]);
    Ok(())
}

#[test]
fn timed_rotations_around_a_long_job_lose_neither_it_nor_the_next() -> Result {
    let minions = ["a", "b", "c"];
    let lab = Lab::start_with(3, "publish_session: 2", &minions)?;
    let job = lab.spawn_job(
        0,
        &["--ttl=60", "-t1", "*", "cmd.run", &lab.held_command("job")],
    )?;
    lab.wait_for_starts("job", 3)?;
    for master in 0..3 {
        let epoch = lab.epoch(master);
        wait_until("a rotation", || lab.epoch(master) > epoch)?;
        lab.ping(master, &minions)?;
    }
    lab.release("job")?;
    let ran = finish(job)?;
    assert_eq!((ran.json(), ran.code), (each(&minions, "done"), Some(0)));
    assert!(ran.stderr.contains("is still running on"), "{ran:?}");
    Ok(())
}

#[test]
fn a_deleted_minion_runs_the_next_job_neither_then_nor_once_it_is_accepted_again() -> Result {
    let lab = Lab::start(3, &["stays", "goes"])?;
    lab.release("job")?;
    lab.key(0, &["-d", "goes"])?;
    let ran = lab.job(2, &["--ttl=600", "*", "cmd.run", &lab.held_command("job")])?;
    assert_eq!(ran.json(), json!({"stays": "done"}));
    lab.wait_for_state(0, "goes", "minions_pre")?;
    lab.key(0, &["-a", "goes"])?;
    assert_eq!(
        lab.job(1, &[PATIENT, "*", "cmd.run", "echo next"])?.json(),
        each(&["stays", "goes"], "next")
    );
    assert_eq!(lab.starts("job"), 1);
    Ok(())
}

#[test]
fn rotating_on_demand_and_deleting_all_are_one_epoch_each() -> Result {
    let lab = Lab::start(1, &["a", "b"])?;
    assert!(lab.key(0, &["--rotate"])?.contains('2'));
    lab.ping(0, &["a", "b"])?;
    lab.key(0, &["-D"])?;
    assert_eq!(lab.epoch(0), 3);
    Ok(())
}
