//! Minions that lose their masters, in the ways that users of Salt have reported.

use std::fs;
use std::net::TcpListener;
use std::process::Stdio;

use brine_lab::{Condition, Network, Rule, wait_for, wait_until};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;

use crate::Result;
use crate::lab::{
    Lab, PATIENT, bus_pid, column, each, finish, logins, use_hosts, wait_for_words, write_hosts,
};

/// Accepted minions at one master. They share a key, as making many takes long.
fn crowd(size: usize, options: &str) -> Result<(Lab, Vec<String>)> {
    crowd_at(Lab::start(1, &[])?, size, options)
}

fn crowd_at(mut lab: Lab, size: usize, options: &str) -> Result<(Lab, Vec<String>)> {
    let ids: Vec<_> = (0..size).map(|n| format!("m{n}")).collect();
    lab.start_minions(&[&ids[0]], options)?;
    let key = lab.minions[0].pki_dir().join("minion.pem");
    for id in &ids[1..] {
        let minion = lab.add_minion(id, 0, options)?;
        fs::create_dir_all(minion.pki_dir())?;
        fs::copy(&key, minion.pki_dir().join("minion.pem"))?;
        minion.start()?;
    }
    lab.wait_for_keys(0, "minions_pre", size)?;
    lab.key(0, &["-A"])?;
    ping(&lab, &ids)?;
    Ok((lab, ids))
}

fn ping(lab: &Lab, ids: &[String]) -> Result {
    lab.ping(0, &Vec::from_iter(ids.iter().map(String::as_str)))
}

#[test]
fn a_minion_whose_link_drops_bytes_moves_after_three_heartbeats() -> Result {
    let (mut lab, mut network) = (Lab::empty()?, Network::of_relays()?);
    network.add_cluster(&mut lab, 3, "heartbeat_interval: 1\n")?;
    lab.masters.iter_mut().try_for_each(|one| one.start())?;
    (0..3).try_for_each(|master| lab.wait_for_keys(master, "minions", 0))?;
    lab.add_minion("web1", network.front(0), "")?.start()?;
    lab.wait_for_keys(0, "minions_pre", 1)?;
    lab.key(0, &["-A"])?;
    lab.ping(0, &["web1"])?;

    let said = lab.minions[0].console();
    let at = |master| {
        said.rfind(&format!(
            "logged in at {}:",
            lab.address(network.front(master))
        ))
    };
    let attached = (0..3).max_by_key(|master| at(*master)).unwrap();
    network.impose(Rule {
        near: vec![lab.minions[0].dir.clone()],
        far: vec![lab.masters[attached].dir.clone()],
        condition: Condition::Silence,
    })?;
    // Its master is healthy, and sends the job into the void first.
    lab.ping(attached, &["web1"])?;
    let news = lab.minions[0].console().split_off(said.len());
    assert!(
        news.contains("it stopped answering heartbeats") && news.contains("logged in at"),
        "{news}"
    );
    Ok(())
}

#[test]
fn minions_outlast_their_longest_pause_and_come_back_spread_out() -> Result {
    const MINIONS: usize = 8;
    /// The pause reaches its limit at the fourth.
    const ATTEMPTS: usize = 10;
    let (mut lab, ids) = crowd(MINIONS, "acceptance_wait_time: 0.8\n")?;
    lab.masters[0].kill();

    // In the master's place, something that counts the attempts and hangs up.
    let stand_in = TcpListener::bind((lab.address(0), 4506))?;
    stand_in.set_nonblocking(true)?;
    let mut waves = Vec::new();
    wait_until("many failed attempts", || {
        waves.push(stand_in.incoming().map_while(|call| call.ok()).count());
        waves.iter().sum::<usize>() >= MINIONS * ATTEMPTS
    })?;
    drop(stand_in);
    // Minions in step would come in one wave, or two, for each attempt.
    waves.retain(|callers| *callers > 0);
    assert!(waves.len() > 2 * ATTEMPTS, "{waves:?}");

    lab.masters[0].start()?;
    lab.wait_for_keys(0, "minions", MINIONS)?;
    ping(&lab, &ids)
}

#[test]
fn a_minion_follows_its_masters_name_to_a_new_address() -> Result {
    let mut lab = Lab::empty()?;
    let (hosts, moved) = (lab.file("hosts"), lab.address(7));
    write_hosts(&hosts, &[lab.address(0)])?;
    lab.add_master("")?.start()?;
    let minion = lab.add_minion("web1", 0, "acceptance_wait_time: 0.5\n")?;
    minion.configure("master: master1.brine.test\n")?;
    use_hosts(minion, &hosts)?;
    minion.start()?;
    lab.wait_for_keys(0, "minions_pre", 1)?;
    lab.key(0, &["-A"])?;
    lab.ping(0, &["web1"])?;

    lab.masters[0].configure(&format!("interface: {moved}\n"))?;
    lab.masters[0].start()?;
    wait_for_words(&lab.minions[0], "cannot log in")?;
    write_hosts(&hosts, &[moved])?;
    wait_for_words(&lab.minions[0], &format!("logged in at {moved}:"))?;
    lab.ping(0, &["web1"])
}

#[test]
fn masters_that_are_listed_by_name_find_each_other_at_new_addresses() -> Result {
    let mut lab = Lab::empty()?;
    let hosts = lab.file("hosts");
    let options = format!(
        "cluster_id: named\ncluster_secret: {}\ncluster_peers: [{}]\n",
        "0123456789abcdef".repeat(4),
        "master1.brine.test, master2.brine.test, master3.brine.test"
    );
    for _ in 0..3 {
        use_hosts(lab.add_master(&options)?, &hosts)?;
    }
    for first in [0, 10] {
        let addresses = [0, 1, 2].map(|master| lab.address(first + master));
        lab.masters.iter_mut().for_each(|master| master.kill());
        write_hosts(&hosts, &addresses)?;
        for (master, address) in lab.masters.iter_mut().zip(addresses) {
            master.configure(&format!("interface: {address}\n"))?;
            master.start()?;
        }
        wait_until("every master to be a voter at its address", || {
            let status = lab.masters[0].status();
            let is_voter = |row: &Value| row["reachable"] == true && row["role"] != "learner";
            let rows = status["masters"].as_array().into_iter().flatten();
            let is_new = |row: &&Value| addresses.iter().any(|at| row["address"] == at.to_string());
            rows.filter(is_new).filter(|row| is_voter(row)).count() == 3
        })?;
        (0..3).try_for_each(|master| lab.key(master, &["--rotate"]).map(drop))?;
    }
    assert_eq!(lab.epoch(2), 7);
    Ok(())
}

/// The master that the only minion is at, once that holds a standby.
fn holder_of_standby(lab: &Lab, asked: usize) -> Result<usize> {
    Ok(wait_for("a standby", || {
        let counts = column(&lab.masters[asked].status(), "minions_with_standby");
        counts.as_array()?.iter().position(|count| count == 1)
    })?)
}

#[test]
fn a_minion_whose_master_dies_goes_on_by_its_standby_with_the_current_key() -> Result {
    let mut lab = Lab::start(3, &["web1"])?;
    let lost = holder_of_standby(&lab, 0)?;
    let other = (lost + 1) % 3;
    lab.key(other, &["--rotate"])?;
    let waiting = lab.spawn_job(other, &[PATIENT, "*", "cmd.run", &lab.held_command("job")])?;
    lab.wait_for_starts("job", 1)?;

    lab.masters[lost].kill();
    lab.release("job")?;
    assert_eq!(finish(waiting)?.json(), each(&["web1"], "done"));
    // A job of this size is a broadcast, under the AES key.
    let text = "word".repeat(200);
    let echoed = lab.job(other, &[PATIENT, "*", "test.echo", &text])?;
    assert_eq!(echoed.json(), each(&["web1"], text));
    let said = lab.minions[0].console();
    assert!(
        said.contains("using the standby") && !said.contains("dropped"),
        "{said}"
    );
    assert_eq!((logins(&lab.minions[0]), lab.starts("job")), (2, 1));
    assert_ne!(holder_of_standby(&lab, other)?, lost);
    Ok(())
}

#[test]
fn a_minion_logs_in_when_its_standby_has_ended_with_that_masters_bus() -> Result {
    let mut lab = Lab::start(3, &["web1"])?;
    holder_of_standby(&lab, 0)?;
    lab.minions[0].signal(Signal::SIGSTOP)?;
    lab.masters.iter_mut().for_each(|master| master.kill());
    lab.masters
        .iter_mut()
        .try_for_each(|master| master.start())?;
    lab.wait_for_keys(0, "minions", 1)?;
    lab.minions[0].signal(Signal::SIGCONT)?;
    lab.ping(0, &["web1"])?;
    assert!(!lab.minions[0].console().contains("using the standby"));
    Ok(())
}

#[test]
fn a_key_that_has_been_replaced_gets_in_by_no_standby() -> Result {
    let mut lab = Lab::start(3, &["web1"])?;
    let lost = holder_of_standby(&lab, 0)?;
    let (pki, old) = (lab.minions[0].pki_dir(), lab.file("old.pem"));
    fs::copy(pki.join("minion.pem"), &old)?;
    assert_eq!(lab.job(0, &[PATIENT, "web1", "key.renew"])?.code, Some(0));
    // The process is left with the old key alone.
    fs::remove_file(pki.join("minion.succession"))?;
    fs::rename(old, pki.join("minion.pem"))?;
    (0..3).try_for_each(|master| lab.key(master, &["-L"]).map(drop))?;
    lab.masters[lost].kill();
    wait_for_words(&lab.minions[0], "is denied")
}

#[test]
fn a_minion_goes_on_to_a_third_master_when_the_bus_of_its_standby_hangs() -> Result {
    let mut lab = Lab::start(3, &["web1"])?;
    let lost = holder_of_standby(&lab, 0)?;
    let [one, other] = [1, 2].map(|step| (lost + step) % 3);
    let buses = [bus_pid(&lab.masters[one])?, bus_pid(&lab.masters[other])?].map(Pid::from_raw);
    buses
        .iter()
        .try_for_each(|bus| kill(*bus, Signal::SIGSTOP))?;
    lab.masters[lost].kill();
    wait_for_words(&lab.minions[0], "its bus does not answer")?;
    buses
        .iter()
        .try_for_each(|bus| kill(*bus, Signal::SIGCONT))?;
    lab.ping(one, &["web1"])?;
    let said = lab.minions[0].console();
    let after = |words| said.rsplit_once(words).unwrap().1.split(':').next();
    assert_ne!(after("logged in at "), after("cannot move to "), "{said}");
    Ok(())
}

#[test]
fn a_minion_stays_with_its_master_until_it_has_reached_the_next_bus() -> Result {
    let lab = Lab::start_with(3, "heartbeat_interval: 1\n", &["web1"])?;
    let old = holder_of_standby(&lab, 0)?;
    let others = [1, 2].map(|step| &lab.masters[(old + step) % 3]);
    let buses = [bus_pid(others[0])?, bus_pid(others[1])?].map(Pid::from_raw);
    buses
        .iter()
        .try_for_each(|bus| kill(*bus, Signal::SIGSTOP))?;
    let mut drain = lab.masters[old].command("brine-cluster", &["drain"]);
    let drain = drain
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()?;
    wait_until("a login at another master", || {
        others
            .iter()
            .any(|master| master.console().contains("web1 logged in"))
    })?;
    lab.ping((old + 1) % 3, &["web1"])?;
    assert_eq!(
        logins(&lab.minions[0]),
        1,
        "it answered through its old master"
    );

    buses
        .iter()
        .try_for_each(|bus| kill(*bus, Signal::SIGCONT))?;
    assert_eq!(finish(drain)?.code, Some(0));
    Ok(wait_until("the move", || logins(&lab.minions[0]) > 1)?)
}

#[test]
fn minions_spread_to_a_master_that_joins() -> Result {
    const MINIONS: u64 = 24;
    let lab = Lab::start_with(1, "heartbeat_interval: 1\n", &[])?;
    let both = format!("master: [{}, {}]\n", lab.address(0), lab.address(1));
    let (mut lab, ids) = crowd_at(lab, MINIONS as usize, "acceptance_wait_time: 0.5\n")?;
    for minion in &mut lab.minions {
        minion.configure(&both)?;
        minion.start()?;
    }
    ping(&lab, &ids)?;
    let options = lab.cluster_options(2);
    lab.add_master(&options)?.start()?;
    wait_until("a quarter of the minions to move", || {
        let counts = column(&lab.masters[0].status(), "minions_connected");
        (0..2).all(|master| counts[master].as_u64() >= Some(MINIONS / 4))
    })?;
    ping(&lab, &ids)
}

#[test]
fn a_crowd_whose_logins_time_out_all_returns_and_none_takes_it_for_a_rejection() -> Result {
    const MINIONS: usize = 100;
    let (mut lab, ids) = crowd(MINIONS, "acceptance_wait_time: 1\n")?;
    let events = lab.key(0, &["--log"])?;
    let before: Vec<_> = lab.minions.iter().map(logins).collect();

    // A master that is swamped: the kernel takes the connections, and nobody answers them.
    let bus = Pid::from_raw(bus_pid(&lab.masters[0])?);
    lab.masters[0].signal(Signal::SIGSTOP)?;
    kill(bus, Signal::SIGKILL)?;
    for minion in &lab.minions {
        wait_for_words(minion, "no answer within")?;
    }
    lab.masters[0].signal(Signal::SIGCONT)?;

    ping(&lab, &ids)?;
    for (minion, before) in lab.minions.iter_mut().zip(before) {
        assert!(minion.exit_status().is_none() && logins(minion) > before);
        assert!(!minion.console().contains("rejected"));
    }
    assert_eq!(lab.key(0, &["--log"])?, events);
    Ok(())
}
