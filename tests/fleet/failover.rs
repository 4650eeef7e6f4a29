//! Minions that lose their masters, in the ways that users of Salt have reported.

use std::fs::{self, File};
use std::net::{Ipv4Addr, TcpListener};
use std::path::Path;
use std::process::Command;
use std::time::{Duration, UNIX_EPOCH};

use brine_lab::{Condition, Network, Rule, wait_until};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::Result;
use crate::lab::{Lab, bus_pid, logins, wait_for_words};

/// Lets one process have a hosts file of its own.
const NSS_WRAPPER: &str = "libnss_wrapper.so";

/// Accepted minions at one master. They share a key, as making many takes long.
fn crowd(size: usize, options: &str) -> Result<(Lab, Vec<String>)> {
    let mut lab = Lab::start(1, &[])?;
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
    let (mut lab, mut network) = (Lab::empty()?, Network::new()?);
    network.add_cluster(&mut lab, 3, "heartbeat_interval: 1\n")?;
    lab.masters.iter_mut().try_for_each(|one| one.start())?;
    (0..3).try_for_each(|master| lab.wait_for_keys(master, "minions", 0))?;
    lab.add_minion("web1", Network::FRONT, "")?.start()?;
    lab.wait_for_keys(0, "minions_pre", 1)?;
    lab.key(0, &["-A"])?;
    lab.ping(0, &["web1"])?;

    let said = lab.minions[0].console();
    let at = |master| {
        said.rfind(&format!(
            "logged in at {}:",
            lab.address(Network::FRONT + master)
        ))
    };
    let attached = (0..3).max_by_key(|master| at(*master)).unwrap();
    network.impose(Rule {
        near: vec![lab.minions[0].dir.clone()],
        far: vec![lab.masters[attached].dir.clone()],
        condition: Condition::Silence,
    });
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
    fn point(hosts: &Path, address: Ipv4Addr) -> Result {
        let staged = hosts.with_extension("new");
        fs::write(&staged, format!("{address} master.brine.test\n"))?;
        // The file is read again only if its time differs by whole seconds.
        let time = UNIX_EPOCH + Duration::from_secs(address.to_bits().into());
        File::open(&staged)?.set_modified(time)?;
        Ok(fs::rename(staged, hosts)?)
    }
    let loaded = Command::new("true")
        .env("LD_PRELOAD", NSS_WRAPPER)
        .output()?;
    assert!(loaded.stderr.is_empty(), "install libnss-wrapper");

    let mut lab = Lab::empty()?;
    let (hosts, moved) = (lab.file("hosts"), lab.address(7));
    point(&hosts, lab.address(0))?;
    lab.add_master("")?.start()?;
    let minion = lab.add_minion("web1", 0, "acceptance_wait_time: 0.5\n")?;
    minion.configure("master: master.brine.test\n")?;
    minion.env = vec![
        ("LD_PRELOAD", NSS_WRAPPER.into()),
        ("NSS_WRAPPER_HOSTS", hosts.clone().into()),
    ];
    minion.start()?;
    lab.wait_for_keys(0, "minions_pre", 1)?;
    lab.key(0, &["-A"])?;
    lab.ping(0, &["web1"])?;

    lab.masters[0].configure(&format!("interface: {moved}\n"))?;
    lab.masters[0].start()?;
    wait_for_words(&lab.minions[0], "cannot log in")?;
    point(&hosts, moved)?;
    wait_for_words(&lab.minions[0], &format!("logged in at {moved}:"))?;
    lab.ping(0, &["web1"])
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
