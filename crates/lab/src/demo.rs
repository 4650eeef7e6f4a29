//! A guided tour, in which every result is checked.

use std::ffi::OsStr;
use std::io::{Write, stdout};
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, ensure};
use serde_json::json;

use crate::wait::check_interrupt;
use crate::{Daemon, Fleet, wait_until};

const FOLDER_PREFIX: &str = "brine-demo-";

const MINIONS: [&str; 4] = ["db1", "db2", "web1", "web2"];

pub(crate) fn run(programs: &Path) -> anyhow::Result<()> {
    let folder = tempfile::Builder::new().prefix(FOLDER_PREFIX).tempdir()?;
    let mut fleet = Fleet::new(programs, folder.path());

    heading("Three masters and four minions start, each a real process on loopback")?;
    writeln!(stdout(), "$ cd {}", folder.path().display())?;
    fleet.start_cluster(3, "order_masters: True\n")?;
    fleet.start_minions(&MINIONS, "")?;
    for (program, daemons) in [
        ("brine-master", &fleet.masters),
        ("brine-minion", &fleet.minions),
    ] {
        for daemon in daemons {
            writeln!(stdout(), "{} &", prompt(daemon, program, &[])?)?;
        }
    }

    heading("Their keys are pending on every master")?;
    let listed = show(&fleet.masters[2], "brine-key", &["-L"])?;
    ensure!(
        listed.contains(&format!("Unaccepted Keys:\n{}\n", MINIONS.join("\n"))),
        "not all keys are pending"
    );

    heading("One master accepts them, and another runs jobs on them at once")?;
    show(&fleet.masters[0], "brine-key", &["-A", "-y"])?;
    ping(&fleet.masters[1], &MINIONS)?;
    let said = show(
        &fleet.masters[1],
        "brine",
        &["web*", "cmd.run", "echo $((6 * 7))"],
    )?;
    check_returns(&said, &MINIONS[2..], "42")?;
    show(&fleet.masters[1], "brine-cluster", &["status"])?;

    let leader = fleet.leader(0)?;
    let survivor = (leader + 1) % 3;
    heading(&format!(
        "The leader, {}, is killed. Its minions move, and the others carry on",
        fleet.masters[leader].name
    ))?;
    writeln!(
        stdout(),
        "$ kill -9 {}",
        fleet.masters[leader]
            .pid()
            .context("the leader has ended")?
    )?;
    fleet.masters[leader].kill();
    let killed = Instant::now();
    ping(&fleet.masters[survivor], &MINIONS)?;
    writeln!(
        stdout(),
        "(all answered {:.1?} after the kill)",
        killed.elapsed()
    )?;
    ensure!(fleet.leader(survivor)? != leader, "no other master leads");

    heading("A minion is deleted, which rotates the AES key. It runs no further job")?;
    let before = fleet.masters[survivor].status()["aes_epoch"]
        .as_u64()
        .context("status shows no epoch")?;
    show(&fleet.masters[survivor], "brine-key", &["-d", "web2", "-y"])?;
    ping(&fleet.masters[survivor], &MINIONS[..3])?;

    heading("The killed master comes back. Every master is in the new epoch")?;
    writeln!(
        stdout(),
        "{} &",
        prompt(&fleet.masters[leader], "brine-master", &[])?
    )?;
    fleet.masters[leader].start()?;
    fleet.wait_for_keys(leader, "minions_pre", 1)?;
    for master in &fleet.masters {
        ensure!(
            master.status()["aes_epoch"] == json!(before + 1),
            "{} is not in epoch {}",
            master.name,
            before + 1
        );
    }
    show(&fleet.masters[leader], "brine-cluster", &["status"])?;
    let log = show(&fleet.masters[leader], "brine-key", &["--log", "web2"])?;
    ensure!(
        log.contains("KeyDeleted") && log.contains("AesRotated"),
        "the log lacks the delete"
    );

    second_tier(&fleet, Fleet::new(programs, &folder.path().join("eu")))?;

    drop(fleet);
    folder.close()?;
    heading("Every check passed, and the fleet is gone. `brine-lab up` starts one that stays")
}

fn second_tier(top: &Fleet, mut eu: Fleet) -> anyhow::Result<()> {
    const LOWER: [&str; 2] = ["cache1", "cache2"];
    heading(
        "A second datacenter starts: a master, two minions, and a syndic that links it to the first",
    )?;
    eu.start_cluster(1, "")?;
    eu.start_minions(&LOWER, "")?;
    let mut syndic = eu
        .syndics_below(top, "eu", "syndic_manage_keys: True\n")?
        .remove(0);
    syndic.start()?;
    for (program, daemon) in [
        ("brine-master", &eu.masters[0]),
        ("brine-minion", &eu.minions[0]),
        ("brine-minion", &eu.minions[1]),
        ("brine-syndic", &syndic),
    ] {
        writeln!(stdout(), "{} &", prompt(daemon, program, &[])?)?;
    }

    heading(
        "The top accepts the branch, and then the branch's minions. One job reaches both tiers",
    )?;
    let master = &top.masters[0];
    wait_until("the branch's key", || {
        master.query("brine-key", &["--as-syndic", "-l", "pre"])["minions_pre"] == json!(["eu"])
    })?;
    show(master, "brine-key", &["--as-syndic", "-a", "eu", "-y"])?;
    wait_until("the link", || {
        master.query("brine-cluster", &["tree"])["branches"][0]["link"] == "up"
    })?;
    show(master, "brine-key", &["--branch", "eu", "-A", "-y"])?;
    ping(master, &[&MINIONS[..3], &LOWER].concat())?;
    show(master, "brine-cluster", &["tree"])?;

    heading(
        "A state and its pillar are saved on one master at the top, and applied in the branch",
    )?;
    let (motd, srv) = (eu.minions[0].dir.join("motd"), master.dir.join("srv"));
    let state = format!(
        "motd:\n  file.managed:\n    - name: {}\n    - contents: Run by {{{{ pillar.team }}}}\n",
        json!(motd)
    );
    let files = [
        ("salt/motd.sls", state.as_str()),
        ("pillar/top.sls", "base:\n  'cache*': [team]\n"),
        ("pillar/team.sls", "team: ops\n"),
    ];
    master.serve(&files)?;
    for (path, text) in files {
        write!(stdout(), "$ cat {}\n{text}", srv.join(path).display())?;
    }
    show(master, "brine", &[LOWER[0], "state.apply", "motd"])?;
    ensure!(
        std::fs::read_to_string(motd)? == "Run by ops\n",
        "the state was not applied"
    );

    heading("The syndic is killed. Its minions are named, and the job fails")?;
    writeln!(
        stdout(),
        "$ kill -9 {}",
        syndic.pid().context("the syndic has ended")?
    )?;
    syndic.kill();
    let said = show_ending(
        1,
        master,
        "brine",
        &["-t", "1", "-G", "branch:eu", "test.ping"],
    )?;
    ensure!(
        said.matches("the branch eu is unreachable").count() == LOWER.len(),
        "the branch's minions are not named"
    );
    Ok(())
}

fn heading(text: &str) -> anyhow::Result<()> {
    Ok(writeln!(stdout(), "\n# {text}")?)
}

fn prompt(daemon: &Daemon, program: &str, args: &[&str]) -> anyhow::Result<String> {
    let is_below_demo = |part: &OsStr| {
        !part
            .as_encoded_bytes()
            .starts_with(FOLDER_PREFIX.as_bytes())
    };
    let depth = daemon
        .dir
        .iter()
        .rev()
        .take_while(|part| is_below_demo(part))
        .count();
    let dir: PathBuf = daemon
        .dir
        .iter()
        .skip(daemon.dir.iter().count() - depth)
        .collect();
    let dir = dir.to_string_lossy();
    Ok(format!(
        "$ {}",
        shlex::try_join([program, "-c", &dir].iter().chain(args).copied())?
    ))
}

/// Prints a command, runs it, prints what it says, and requires that it succeeds.
fn show(daemon: &Daemon, program: &str, args: &[&str]) -> anyhow::Result<String> {
    show_ending(0, daemon, program, args)
}

fn show_ending(code: i32, daemon: &Daemon, program: &str, args: &[&str]) -> anyhow::Result<String> {
    writeln!(stdout(), "{}", prompt(daemon, program, args)?)?;
    let ran = daemon.run(program, args)?;
    write!(stdout(), "{}{}", ran.stdout, ran.stderr)?;
    check_interrupt()?;
    ensure!(ran.code == Some(code), "{program} did not exit with {code}");
    Ok(ran.stdout)
}

fn ping(master: &Daemon, minions: &[&str]) -> anyhow::Result<()> {
    check_returns(
        &show(master, "brine", &["*", "test.ping"])?,
        minions,
        "True",
    )
}

fn check_returns(said: &str, minions: &[&str], value: &str) -> anyhow::Result<()> {
    let has_returned = |id: &&str| said.contains(&format!("{id}:\n    {value}\n"));
    let is_exact = minions.iter().all(has_returned) && said.lines().count() == 2 * minions.len();
    ensure!(
        is_exact,
        "expected {value} from {}, and nothing else",
        minions.join(", ")
    );
    Ok(())
}
