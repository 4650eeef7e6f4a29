//! Links that work in part, or slowly, or through a load balancer. The drills have more of them.

use std::fs;
use std::net::{Ipv4Addr, SocketAddr};

use brine_lab::{Condition, Line, Network, Rule, wait_until};
use serde_json::json;
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Runtime;

use crate::Result;
use crate::lab::{Lab, PATIENT, column, each, finish, logins, wait_for_warning, wait_for_words};
use crate::operations::get;

/// A cluster behind relays, with one accepted minion at each master.
fn relayed(size: usize, options: &str, minions: &[&str]) -> Result<(Lab, Network)> {
    let (mut lab, mut network) = (Lab::empty()?, Network::of_relays()?);
    network.add_cluster(&mut lab, size, options)?;
    lab.masters.iter_mut().try_for_each(|one| one.start())?;
    (0..size).try_for_each(|master| lab.wait_for_keys(master, "minions", 0))?;
    for (master, id) in minions.iter().enumerate() {
        lab.add_minion(id, network.front(master), "")?.start()?;
    }
    lab.wait_for_keys(0, "minions_pre", minions.len())?;
    lab.key(0, &["-A"])?;
    Ok((lab, network))
}

#[test]
fn live() -> Result {
    const MINIONS: [&str; 3] = ["a", "b", "c"];
    let (lab, mut network) = relayed(3, "heartbeat_interval: 1\nmetrics_port: 9100\n", &MINIONS)?;
    let address = lab.address(network.front(0)).to_string();
    let is_ready = || get(&lab, 0, "/readyz").is_ok_and(|said| said.starts_with("HTTP/1.1 200"));
    for (condition, cause) in [
        (Condition::Firewall, "is not reached by"),
        (Condition::LosesLarge, "the large ones"),
    ] {
        wait_until("the first master to lead", || {
            drop(lab.masters[0].run("brine-cluster", &["transfer-leader", &address]));
            is_ready() && lab.masters[1].status()["leader"] == address
        })?;
        let rule = network.impose(Rule {
            near: vec![lab.masters[1].dir.clone(), lab.masters[2].dir.clone()],
            far: vec![lab.masters[0].dir.clone()],
            condition,
        })?;
        wait_for_words(&lab.masters[0], cause)?;
        wait_for_warning(&lab.masters[0], cause)?;
        assert!(!is_ready() && get(&lab, 0, "/readyz")?.contains(cause));
        wait_until("it to give up the leadership and its minions", || {
            let leader = &lab.masters[1].status()["leader"];
            let own = &column(&lab.masters[0].status(), "minions_connected")[0];
            leader.is_string() && *leader != address && *own == 0
        })?;
        for master in [1, 2] {
            lab.key(master, &["--rotate"])?;
            let ran = lab.job(master, &[PATIENT, "*", "cmd.run", "echo served"])?;
            assert_eq!(ran.json(), each(&MINIONS, "served"), "{ran:?}");
        }
        network.lift(rule)?;
    }
    Ok(wait_until("the master to be ready again", is_ready)?)
}

#[test]
fn a_master_whose_jobs_pile_up_gives_way_and_the_others_do_not() -> Result {
    let (lab, mut network) = relayed(3, "", &["a", "b"])?;
    lab.ping(0, &["a", "b"])?;
    let troubles = || [1, 2].map(|n| lab.masters[n].console().matches("gives way").count());
    let before = troubles();
    network.impose(Rule {
        near: vec![lab.masters[1].dir.clone(), lab.masters[2].dir.clone()],
        far: vec![lab.masters[0].dir.clone()],
        condition: Condition::Slow(Line {
            kbits_per_second: Some(256),
            ..Line::THIN
        }),
    })?;
    // Each is just small enough to travel with the other jobs.
    let word = "x".repeat(15_000);
    wait_until("the backlog", || {
        drop(lab.job(0, &["--async", "--allow-stale", "a", "test.echo", &word]));
        lab.masters[0].console().contains("are piling up")
    })?;
    let ran = lab.job(1, &[PATIENT, "*", "cmd.run", "echo served"])?;
    assert_eq!(ran.json(), each(&["a", "b"], "served"), "{ran:?}");
    assert_eq!(troubles(), before);
    Ok(())
}

#[test]
fn a_thin_line_carries_a_large_return_and_a_copy_and_lets_small_jobs_pass() -> Result {
    // Either takes 20 s, which is longer than a minion waits for a silent master.
    const BYTES: usize = 320_000;
    let (lab, mut network) = relayed(1, "", &["a"])?;
    lab.ping(0, &["a"])?;
    network.impose(Rule {
        near: vec![lab.minions[0].dir.clone()],
        far: vec![lab.masters[0].dir.clone()],
        condition: Condition::Slow(Line::THIN),
    })?;
    let (source, copy) = (lab.file("source"), lab.file("copy"));
    fs::write(&source, "c".repeat(BYTES / 4 * 3))?;
    let paths = [&source, &copy].map(|path| path.to_str().unwrap());
    let copying =
        (lab.masters[0].command("brine-cp", &[PATIENT, "a", paths[0], paths[1]])).spawn()?;
    lab.release("large")?;
    let print = format!(
        "{{ {}; }} >/dev/null; head -c {BYTES} /dev/zero | tr '\\0' r",
        lab.held_command("large")
    );
    let mut large = lab.spawn_job(0, &[PATIENT, "a", "cmd.run_stdout", &print])?;
    lab.wait_for_starts("large", 1)?;

    let small = lab.job(0, &[PATIENT, "a", "cmd.run", "echo small"])?;
    assert_eq!(small.json(), json!({"a": "small"}), "{small:?}");
    assert!(large.try_wait()?.is_none() && !copy.exists());
    let jobs = lab.masters[0].query("brine-run", &["jobs.list_jobs", "search_function=*_stdout"]);
    let jid = jobs.as_object().unwrap().keys().next().unwrap();
    assert!(!lab.look_up(0, jid).to_string().contains("rrr"));

    assert_eq!(finish(large)?.json()["a"], "r".repeat(BYTES));
    assert_eq!(finish(copying)?.code, Some(0));
    assert_eq!(fs::read(copy)?, fs::read(source)?);
    assert_eq!(logins(&lab.minions[0]), 1);
    Ok(())
}

/// Leads each connection to the next of the masters that takes it.
fn round_robin(address: Ipv4Addr, masters: Vec<Ipv4Addr>) -> Result<Runtime> {
    let runtime = Runtime::new()?;
    for port in [4505, 4506] {
        let listener = runtime.block_on(TcpListener::bind((address, port)))?;
        let mut turns = Vec::from_iter(masters.iter().map(|one| SocketAddr::from((*one, port))));
        runtime.spawn(async move {
            while let Ok((mut client, _)) = listener.accept().await {
                turns.rotate_left(1);
                if let Ok(mut server) = TcpStream::connect(&turns[..]).await {
                    tokio::spawn(async move {
                        tokio::io::copy_bidirectional(&mut client, &mut server).await
                    });
                }
            }
        });
    }
    Ok(runtime)
}

#[test]
fn a_minion_behind_a_round_robin_balancer_fails_over_at_its_first_try() -> Result {
    const BALANCER: usize = 50;
    let (mut lab, mut network) = relayed(3, "", &[])?;
    let masters = Vec::from_iter((0..3).map(|master| lab.address(master)));
    let _balancer = round_robin(lab.address(BALANCER), masters)?;
    // A failed attempt would cost it far longer than the test waits.
    let minion = lab.add_minion("a", BALANCER, "acceptance_wait_time: 600\n")?;
    let near = vec![minion.dir.clone()];
    let far = Vec::from_iter(lab.masters.iter().map(|master| master.dir.clone()));
    let condition = Condition::Reset;
    network.impose(Rule {
        near,
        far,
        condition,
    })?;
    lab.minions[0].start()?;
    lab.wait_for_keys(0, "minions_pre", 1)?;
    lab.key(0, &["-A"])?;
    for _ in 0..3 {
        lab.ping(0, &["a"])?;
        let counts = column(&lab.masters[0].status(), "minions_connected");
        let lost = (0..3).find(|master| counts[master] == 1).unwrap();
        lab.masters[lost].kill();
        wait_until("a quorum", || lab.keys((lost + 1) % 3).is_object())?;
        lab.ping((lost + 1) % 3, &["a"])?;
        lab.masters[lost].start()?;
        lab.wait_for_keys(lost, "minions", 1)?;
    }
    let said = lab.minions[0].console();
    assert!(
        logins(&lab.minions[0]) == 4 && !said.contains("cannot log in"),
        "{said}"
    );
    Ok(())
}
