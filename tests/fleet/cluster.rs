//! Masters that come, go and fail.

use std::net::TcpStream;

use brine_lab::wait_until;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::json;

use crate::Result;
use crate::lab::{Lab, PATIENT, bus_pid, column, each, finish, wait_for_words};

#[test]
fn a_master_with_no_cluster_options_works_alone_and_grows_into_three() -> Result {
    let mut lab = Lab::empty()?;
    lab.add_master("")?.start()?;
    lab.enrol("web1", 0, "minions_pre")?;
    lab.key(0, &["-A"])?;
    lab.ping(0, &["web1"])?;
    assert!(TcpStream::connect((lab.address(0), 4520)).is_err());

    let options = lab.cluster_options(3);
    lab.masters[0].configure(&options)?;
    assert!(lab.masters[0].stop()?.success());
    lab.masters[0].start()?;
    for _ in 0..2 {
        lab.add_master(&options)?.start()?;
    }
    (1..3).try_for_each(|master| lab.wait_for_keys(master, "minions", 1))?;
    lab.ping(2, &["web1"])?;
    let said = lab
        .masters
        .iter()
        .map(|master| master.console())
        .collect::<String>();
    assert_eq!(said.matches("has caught up, and votes").count(), 2);

    // The minion knew one master when it logged in, and finds the others all the same.
    let (learned, last) = (
        lab.minions[0].dir.join("var/cache/brine/minion/masters"),
        lab.address(2).to_string(),
    );
    wait_until("the minion to hear of them", || {
        std::fs::read(&learned).is_ok_and(|bytes| String::from_utf8_lossy(&bytes).contains(&last))
    })?;
    lab.masters[0].kill();
    lab.ping(1, &["web1"])
}

#[test]
fn a_cluster_is_founded_only_when_every_peer_has_answered() -> Result {
    let mut lab = Lab::empty()?;
    let options = lab.cluster_options(3);
    for _ in 0..3 {
        lab.add_master(&options)?;
    }
    lab.masters[1..]
        .iter_mut()
        .try_for_each(|master| master.start())?;
    wait_for_words(
        &lab.masters[1],
        &format!("{}:4520 does not answer", lab.address(0)),
    )?;
    assert_eq!(lab.masters[1].status()["leader"], json!(null));

    lab.masters[0].start()?;
    (0..3).try_for_each(|master| lab.wait_for_keys(master, "minions", 0))?;
    let status = lab.masters[0].status();
    assert_eq!(
        (column(&status, "reachable"), column(&status, "aes_epoch")),
        (json!([true, true, true]), json!([1, 1, 1]))
    );
    assert_eq!(
        column(&status, "role")
            .to_string()
            .matches("follower")
            .count(),
        2
    );
    Ok(())
}

#[test]
fn two_clusters_that_list_each_other_stay_apart_and_say_so() -> Result {
    let mut lab = Lab::empty()?;
    let options = lab.cluster_options(2);
    for master in 0..2 {
        lab.add_master("")?.start()?;
        lab.wait_for_keys(master, "minions", 0)?;
        lab.masters[master].configure(&options)?;
        lab.masters[master].start()?;
        lab.wait_for_keys(master, "minions", 0)?;
    }
    let status = lab.masters[0].status();
    assert_eq!(column(&status, "role"), json!(["leader"]));
    assert!(
        status["warnings"]
            .to_string()
            .contains("Two clusters never merge"),
        "{status}"
    );
    Ok(())
}

#[test]
fn without_a_quorum_changes_fail_for_good_and_known_minions_still_log_in() -> Result {
    let mut lab = Lab::start(3, &["web1"])?;
    lab.masters[1].kill();
    lab.masters[2].kill();
    for (program, args) in [
        ("brine-key", &["-y", "-d", "web1"][..]),
        ("brine-key", &["--rotate"]),
        ("brine", &["*", "test.ping"]),
    ] {
        let ran = lab.masters[0].run(program, args)?;
        assert!(
            ran.code == Some(1)
                && ran.stderr.contains("no quorum")
                && ran.stderr.contains("take effect"),
            "{ran:?}"
        );
    }
    let status = lab.masters[0].status();
    assert_eq!(
        (&status["leader"], column(&status, "reachable")),
        (&json!(null), json!([true, false, false]))
    );

    lab.masters[0].start()?;
    lab.minions[0].start()?;
    lab.wait_for_attached(0, json!([1, null, null]))?;
    assert!(lab.key(0, &["-L", "--allow-stale"])?.contains("web1"));
    assert_eq!(
        lab.job(0, &[PATIENT, "--allow-stale", "*", "cmd.run", "echo up"])?
            .json(),
        json!({"web1": "up"})
    );

    lab.masters[1].start()?;
    lab.wait_for_keys(1, "minions", 1)?;
    assert_eq!(lab.epoch(1), 1);
    Ok(())
}

#[test]
fn a_master_that_lags_past_compaction_catches_up_by_snapshot_and_replays_it() -> Result {
    let mut lab = Lab::start_with(3, "cluster_snapshot_entries: 8", &["kept", "gone"])?;
    lab.masters[2].kill();
    lab.minions[1].kill();
    lab.key(0, &["-d", "gone"])?;
    for _ in 0..40 {
        lab.key(0, &["--rotate"])?;
    }
    lab.masters[2].start()?;
    wait_for_words(&lab.masters[2], "received a snapshot")?;
    let log = lab.key(0, &["--log"])?;
    assert_eq!(lab.key(2, &["--log"])?, log);

    // Alone, it has only its own events to rebuild the state from.
    lab.masters.iter_mut().for_each(|master| master.kill());
    lab.masters[2].start()?;
    lab.wait_for_attached(2, json!([null, null, 1]))?;
    assert_eq!(
        (lab.epoch(2), lab.key(2, &["--log", "--allow-stale"])?),
        (42, log)
    );
    assert_eq!(
        lab.job(2, &[PATIENT, "--allow-stale", "*", "test.ping"])?
            .json(),
        json!({"kept": true})
    );
    Ok(())
}

#[test]
fn a_wiped_master_rejoins_in_place_of_its_old_self() -> Result {
    let mut lab = Lab::start(3, &["web1"])?;
    lab.masters[1].wipe()?;
    lab.masters[1].start()?;
    lab.wait_for_keys(1, "minions", 1)?;
    assert_eq!(
        column(&lab.masters[1].status(), "reachable"),
        json!([true, true, true])
    );
    lab.masters[0].kill();
    lab.key(1, &["--rotate"])?;
    lab.ping(1, &["web1"])
}

#[test]
fn minions_leave_a_master_that_hangs_and_bring_their_returns_along() -> Result {
    let minions = ["a", "b", "c"];
    let lab = Lab::start_with(3, "heartbeat_interval: 1", &minions)?;
    let job = lab.spawn_job(0, &[PATIENT, "*", "cmd.run", &lab.held_command("job")])?;
    lab.wait_for_starts("job", 3)?;
    lab.masters[1].signal(Signal::SIGSTOP)?;
    lab.release("job")?;
    assert_eq!(
        (finish(job)?.json(), lab.starts("job")),
        (each(&minions, "done"), 3)
    );
    lab.ping(2, &minions)
}

#[test]
fn a_bus_that_dies_is_restarted_and_one_whose_master_dies_goes_too() -> Result {
    let mut lab = Lab::start(1, &["web1"])?;
    let job = lab.spawn_job(0, &[PATIENT, "*", "cmd.run", &lab.held_command("job")])?;
    lab.wait_for_starts("job", 1)?;
    kill(Pid::from_raw(bus_pid(&lab.masters[0])?), Signal::SIGKILL)?;
    lab.release("job")?;
    assert_eq!(
        (finish(job)?.json(), lab.starts("job")),
        (json!({"web1": "done"}), 1)
    );
    lab.ping(0, &["web1"])?;

    lab.masters[0].kill();
    Ok(wait_until("the bus to go", || {
        TcpStream::connect((lab.address(0), 4505)).is_err()
    })?)
}
