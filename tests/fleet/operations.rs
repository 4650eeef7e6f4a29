//! Growing, shrinking, draining and watching a cluster that is at work.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use brine_lab::{Ran, wait_until};
use nix::sys::signal::Signal;
use serde_json::json;

use crate::Result;
use crate::lab::{Lab, PATIENT, column, each, finish, wait_for_words};

const MINIONS: [&str; 3] = ["a", "b", "c"];

fn cluster(lab: &Lab, master: usize, action: &str, about: Option<usize>) -> Result<Ran> {
    let about = about.map(|about| lab.address(about).to_string());
    Ok(lab.masters[master].run(
        "brine-cluster",
        &[action]
            .into_iter()
            .chain(about.as_deref())
            .collect::<Vec<_>>(),
    )?)
}

#[track_caller]
fn assert_done(ran: Ran) {
    assert_eq!(ran.code, Some(0), "{ran:?}");
}

#[track_caller]
fn assert_refused(ran: Ran) {
    assert!(
        ran.code == Some(1) && ran.stderr.contains("quorum"),
        "{ran:?}"
    );
}

fn wait_for_voters(lab: &Lab, asked: usize, count: usize) -> Result {
    Ok(wait_until(&format!("{count} voters"), || {
        let roles = column(&lab.masters[asked].status(), "role");
        roles
            .as_array()
            .is_some_and(|roles| roles.len() == count && !roles.contains(&json!("learner")))
    })?)
}

/// Runs `steps` while rotations and jobs go on at one master, none of which may fail.
fn under_load(lab: &mut Lab, master: usize, steps: impl FnOnce(&mut Lab) -> Result) -> Result {
    struct Stop<'a>(&'a AtomicBool);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Ordering::Relaxed);
        }
    }
    lab.release("load")?;
    let mut job = lab.masters[master].command(
        "brine",
        &[
            PATIENT,
            "-s",
            "--out=json",
            "*",
            "cmd.run",
            &lab.held_command("load"),
        ],
    );
    let (mut rotate, stop) = (
        lab.masters[master].command("brine-key", &["--rotate"]),
        AtomicBool::new(false),
    );
    let rounds = thread::scope(|scope| {
        let load = scope.spawn(|| -> Result<usize> {
            let mut rounds = 0;
            while rounds == 0 || !stop.load(Ordering::Relaxed) {
                assert_done(rotate.output()?.into());
                let ran = Ran::from(job.output()?);
                assert_eq!(ran.json(), each(&MINIONS, "done"), "{ran:?}");
                rounds += 1;
            }
            Ok(rounds)
        });
        let stop = Stop(&stop);
        steps(lab)?;
        drop(stop);
        load.join().unwrap()
    })?;
    assert_eq!(
        (lab.starts("load"), lab.epoch(master)),
        (rounds * MINIONS.len(), 1 + rounds as u64)
    );
    Ok(())
}

#[test]
fn a_cluster_grows_from_one_to_five_and_shrinks_under_load() -> Result {
    let mut lab = Lab::start(1, &MINIONS)?;
    under_load(&mut lab, 0, |lab| {
        for size in [3, 5] {
            while lab.masters.len() < size {
                let options = lab.cluster_options(size);
                lab.add_master(&options)?.start()?;
            }
            wait_for_voters(lab, 0, size)?;
        }
        assert_done(cluster(lab, 0, "verify", None)?);

        // One that leads, one that is asked itself, and one that is down and learns of it later.
        assert_done(cluster(lab, 0, "transfer-leader", Some(4))?);
        assert_done(cluster(lab, 0, "remove", Some(4))?);
        assert_done(cluster(lab, 3, "remove", Some(3))?);
        lab.masters[2].stop()?;
        assert_refused(cluster(lab, 0, "remove", Some(1))?);
        assert_done(cluster(lab, 0, "remove", Some(2))?);
        lab.masters[2].start()?;
        for removed in 2..5 {
            assert!(!lab.masters[removed].wait_for_exit()?.success());
            assert!(
                lab.masters[removed]
                    .console()
                    .contains("was removed from its cluster")
            );
        }
        assert_done(cluster(lab, 1, "remove", Some(1))?);
        assert_refused(cluster(lab, 0, "remove", Some(0))?);
        wait_for_voters(lab, 0, 1)
    })
}

#[test]
fn a_rolling_restart_fails_no_command_also_on_the_master_that_restarts() -> Result {
    let mut lab = Lab::start(3, &MINIONS)?;
    under_load(&mut lab, 0, |lab| {
        for master in [1, 0, 2] {
            assert_done(cluster(lab, master, "transfer-leader", Some(master))?);
            assert!(lab.masters[master].stop()?.success());
            assert!(
                lab.masters[master]
                    .console()
                    .contains("handed leadership to")
            );
            lab.masters[master].start()?;
            lab.wait_for_keys(master, "minions", 3)?;
        }
        Ok(())
    })
}

/// From the `metrics_port` 9100.
pub(crate) fn get(lab: &Lab, master: usize, path: &str) -> Result<String> {
    let (mut stream, mut answer) = (
        TcpStream::connect((lab.address(master), 9100))?,
        String::new(),
    );
    write!(stream, "GET {path} HTTP/1.1\r\nHost: brine\r\n\r\n")?;
    stream.read_to_string(&mut answer)?;
    Ok(answer)
}

#[test]
fn a_drained_master_sheds_its_work_and_says_that_it_is_not_ready() -> Result {
    let mut lab = Lab::start_with(3, "heartbeat_interval: 1\nmetrics_port: 9100\n", &MINIONS)?;
    let waiting = lab.spawn_job(0, &[PATIENT, "*", "cmd.run", &lab.held_command("job")])?;
    lab.wait_for_starts("job", 3)?;
    assert_done(cluster(&lab, 1, "transfer-leader", Some(0))?);
    assert!(get(&lab, 0, "/readyz")?.starts_with("HTTP/1.1 200"));

    assert_done(cluster(&lab, 0, "drain", None)?);
    let status = lab.masters[1].status();
    assert_eq!(
        (
            column(&status, "drained"),
            &status["masters"][0]["minions_connected"],
            &status["masters"][0]["role"]
        ),
        (json!([true, false, false]), &json!(0), &json!("follower"))
    );
    assert_refused(cluster(&lab, 0, "drain", Some(1))?);
    assert_refused(cluster(&lab, 1, "transfer-leader", Some(0))?);
    lab.release("job")?;
    assert_eq!(
        (finish(waiting)?.json(), lab.starts("job")),
        (each(&MINIONS, "done"), 3)
    );

    lab.masters[0].start()?;
    lab.wait_for_keys(0, "minions", 3)?;
    assert!(
        get(&lab, 0, "/readyz")?.starts_with("HTTP/1.1 503")
            && get(&lab, 0, "/healthz")?.starts_with("HTTP/1.1 200")
    );
    let metrics = get(&lab, 0, "/metrics")?;
    for line in [
        "brine_is_drained 1",
        "brine_keys{state=\"accepted\"} 3",
        "brine_masters 3",
    ] {
        assert!(metrics.lines().any(|found| found == line), "{metrics}");
    }
    assert_done(cluster(&lab, 2, "undrain", Some(0))?);
    wait_until("readiness", || {
        get(&lab, 0, "/readyz").is_ok_and(|answer| answer.starts_with("HTTP/1.1 200"))
    })?;

    lab.masters[2].kill();
    assert_refused(cluster(&lab, 0, "drain", Some(1))?);
    let verified = cluster(&lab, 0, "verify", None)?;
    assert!(
        verified.code == Some(1) && verified.stdout.contains("does not answer"),
        "{verified:?}"
    );
    Ok(())
}

#[test]
fn the_keys_can_be_seen_as_they_were() -> Result {
    let lab = Lab::start(1, &["a", "b"])?;
    let before = brine_protocol::Timestamp::now().to_jiff();
    // A whole second would mean its end.
    let before = format!("{before:.6}").replace(".000000", ".000001");
    lab.key(0, &["-r", "a", "--include-accepted"])?;
    let at = |time: &str| lab.masters[0].query("brine-key", &["-l", "accepted", "--at", time]);
    assert_eq!(
        [at(&before), at("1 day ago"), at("2999-01-01")],
        [json!(["a", "b"]), json!([]), json!(["b"])].map(|ids| json!({ "minions": ids }))
    );
    Ok(())
}

#[test]
fn of_two_clones_one_gets_the_jobs_and_a_restart_is_no_conflict() -> Result {
    let mut lab = Lab::start(3, &["a"])?;
    let conflicts = |lab: &Lab| {
        lab.masters
            .iter()
            .filter(|master| master.console().contains("conflict"))
            .count()
    };
    let clone = |lab: &mut Lab, master| -> Result {
        let key = lab.minions[0].pki_dir().join("minion.pem");
        let clone = lab.add_minion("a", master, "")?;
        fs::create_dir_all(clone.pki_dir())?;
        fs::copy(key, clone.pki_dir().join("minion.pem"))?;
        Ok(clone.start()?)
    };
    let pid = |lab: &Lab| {
        Ok::<_, Box<dyn std::error::Error + Send + Sync>>(
            lab.job(2, &[PATIENT, "a", "grains.get", "pid"])?.json()["a"].clone(),
        )
    };

    // A restart, and then a host that vanished without closing its connection and came back.
    lab.minions[0].start()?;
    lab.ping(1, &["a"])?;
    lab.minions[0].signal(Signal::SIGSTOP)?;
    clone(&mut lab, 1)?;
    assert_eq!(
        (pid(&lab)?, conflicts(&lab)),
        (json!(lab.minions[1].pid()), 0)
    );
    lab.minions[0].kill();

    for master in [1, 2] {
        clone(&mut lab, master)?;
        wait_for_words(lab.minions.last().unwrap(), "another live minion")?;
    }
    assert!(
        lab.masters[0].status()["warnings"]
            .to_string()
            .contains("two live minions share the id a")
    );
    lab.release("job")?;
    assert_eq!(
        lab.job(0, &["-t9", "*", "cmd.run", &lab.held_command("job")])?
            .json(),
        json!({ "a": "done" })
    );
    assert_eq!(
        (lab.starts("job"), pid(&lab)?),
        (1, json!(lab.minions[1].pid()))
    );

    lab.minions[1].kill();
    lab.minions[2].kill();
    assert_eq!(pid(&lab)?, json!(lab.minions[3].pid()));
    Ok(())
}
