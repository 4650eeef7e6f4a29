//! A daemon that cannot start says why, once.

use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;

use brine_lab::Daemon;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::Result;
use crate::lab::{Lab, bus_pid, wait_for_words};

/// The master exits with 1, and its only message above the `info` level holds `words`.
#[track_caller]
fn assert_refuses(master: &mut Daemon, words: &str) -> Result {
    let before = master.console().len();
    master.start()?;
    assert_eq!(master.wait_for_exit()?.code(), Some(1));
    let console = master.console();
    let said: Vec<_> = console[before..]
        .lines()
        .filter(|line| !line.contains(" INFO "))
        .collect();
    assert!(
        matches!(said[..], [line] if line.contains(words)),
        "{said:?}"
    );
    Ok(())
}

#[test]
fn a_taken_port_is_named() -> Result {
    let mut lab = Lab::empty()?;
    let (address, options) = (lab.address(0), lab.cluster_options(1));
    let master = lab.add_master(&options)?;
    for (port, option) in [
        (4505, "publish_port"),
        (4506, "ret_port"),
        (4520, "cluster_pool_port"),
    ] {
        let _taken = TcpListener::bind((address, port))?;
        assert_refuses(
            master,
            &format!("cannot listen on {address}:{port} ({option})"),
        )?;
    }
    Ok(())
}

#[test]
fn bad_config_and_folders_and_a_missing_bus_are_named() -> Result {
    let mut lab = Lab::empty()?;
    let master = lab.add_master("")?;
    fs::write(master.dir.join("a-file"), "")?;
    for (options, words) in [
        (
            "nats_server: /nowhere/nats-server",
            "cannot find nats-server at /nowhere/nats-server",
        ),
        (
            "nats_server: no-such-program",
            "apt-get install nats-server",
        ),
        (
            "nats_server: /bin/false",
            "nats-server ended: exit status: 1",
        ),
        ("pki_dir: a-file/pki", "a-file/pki"),
        ("user: no-such-user", "no such user"),
        ("timeout: 5\ncluster_peers: [a\n", "extra.conf"),
        ("cluster_id: x\ncluster_secret: short", "cluster_secret"),
    ] {
        master.configure(options)?;
        assert_refuses(master, words)?;
    }
    Ok(())
}

#[test]
fn a_wrong_cluster_secret_is_named_and_gets_no_key() -> Result {
    let mut lab = Lab::start(1, &[])?;
    let options = lab.cluster_options(3);
    let master = lab.add_master(&options)?;
    master.configure("cluster_secret: not-the-secret-of-this-cluster")?;
    assert_refuses(master, "the cluster_secret or cluster_id here differs")?;
    assert_eq!(fs::read_dir(master.pki_dir())?.count(), 0);
    Ok(())
}

#[test]
fn a_ledger_is_refused_without_its_root_key() -> Result {
    let mut lab = Lab::empty()?;
    for master in 0..2 {
        lab.add_master("")?.start()?;
        lab.wait_for_keys(master, "minions", 0)?;
        // The history now holds something sealed, and must not be taken for damaged.
        lab.must(master, "brine-run", &["event.send", "sealed"])?;
        lab.masters[master].kill();
    }
    let [own, other] = [0, 1].map(|master| lab.masters[master].pki_dir().join("cluster_root.key"));
    fs::rename(other, own)?;
    assert_refuses(&mut lab.masters[0], "is not the root key of the ledger")?;
    assert_refuses(&mut lab.masters[1], "cluster_root.key is missing")
}

#[test]
fn a_second_daemon_on_the_same_folders_is_refused_and_an_unknown_option_only_warns() -> Result {
    let lab = Lab::start_with(1, "worker_threads: 5", &["web1"])?;
    wait_for_words(&lab.masters[0], "worker_threads")?;
    for (daemon, program) in [
        (&lab.masters[0], "brine-master"),
        (&lab.minions[0], "brine-minion"),
    ] {
        let ran = daemon.run(program, &[])?;
        assert!(
            ran.code == Some(1) && ran.stderr.contains("another process is running on it"),
            "{ran:?}"
        );
    }
    lab.ping(0, &["web1"])
}

#[test]
fn a_bus_that_hangs_is_replaced() -> Result {
    let lab = Lab::start(1, &["web1"])?;
    kill(Pid::from_raw(bus_pid(&lab.masters[0])?), Signal::SIGSTOP)?;
    // With their resends, these fill the connection and then the queue before it.
    let job = ["web1", "test.echo", &"x".repeat(15_000)];
    (0..200).try_for_each(|_| lab.publish(0, &job).map(drop))?;
    wait_for_words(&lab.masters[0], "nats-server has stopped answering")?;
    lab.ping(0, &["web1"])
}

#[test]
fn a_bus_that_is_killed_as_it_starts_is_started_again() -> Result {
    let mut lab = Lab::empty()?;
    let program = lab.file("dies-once");
    let script = "#!/bin/sh\nmkdir died 2>/dev/null && kill -9 $$\nPATH=$PATH:/usr/sbin exec nats-server \"$@\"\n";
    fs::write(&program, script)?;
    fs::set_permissions(&program, fs::Permissions::from_mode(0o755))?;
    lab.add_master(&format!("nats_server: {}\n", program.display()))?
        .start()?;
    lab.wait_for_keys(0, "minions", 0)?;
    assert!(
        lab.masters[0]
            .dir
            .join("var/cache/brine/master/bus/died")
            .exists()
    );
    Ok(())
}
