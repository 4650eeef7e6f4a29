//! What must hold at each stage of an upgrade. Each check is recorded under Upgradable.

use std::fs;

use anyhow::{Context, ensure};
use brine_checker::Promise;
use serde_json::{Value, json};

use crate::drill::releases::Release::{self, New, Old};
use crate::drill::testbed::Testbed;
use crate::{Daemon, Ran, wait_until};

/// The events that a master of the old release cannot decode.
const NEW_EVENTS: [&str; 3] = ["LevelRaised", "MasterJoined", "MasterRemoved"];

/// Commands that the workload does not run.
const COMMANDS: [&str; 4] = [
    "brine-cluster verify",
    "brine-cluster tree",
    "brine-key --log",
    "brine-run jobs.active",
];

fn check(
    testbed: &Testbed,
    what: &str,
    attempt: impl FnOnce() -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    testbed.operator.probe(Promise::Upgradable, what, attempt)?;
    testbed.narrate(&format!("checked: {what}"))
}

fn run(testbed: &Testbed, release: Release, master: usize, line: &str) -> Ran {
    let words = Vec::from_iter(line.split(' '));
    (testbed.operator).run_release(release, master, words[0], &words[1..])
}

/// The JSON of a command that has to succeed.
fn ask(testbed: &Testbed, release: Release, master: usize, line: &str) -> anyhow::Result<Value> {
    let ran = run(testbed, release, master, &format!("{line} --out=json"));
    let name = testbed.name(master);
    ensure!(
        ran.code == Some(0),
        "`{line}` of {release} failed at {name}: {ran:?}"
    );
    Ok(ran.json())
}

/// For a cluster in which only the masters `upgraded` run the new release.
pub(super) fn mixed_cluster(testbed: &Testbed, upgraded: &[usize]) -> anyhow::Result<()> {
    levels(testbed, upgraded, 1)?;
    check(testbed, "the level stays while a master is old", || {
        let old = testbed.all_but(upgraded).into_iter();
        let old = Vec::from_iter(old.map(|master| testbed.daemons.front(master).to_string()));
        for master in testbed.all() {
            let ran = run(testbed, New, master, "brine-cluster upgrade -y");
            let names_one = match upgraded.contains(&master) {
                true => old.iter().any(|address| ran.stderr.contains(address)),
                // An old master does not know the request, so the command blames the one it asked.
                false => ran.stderr.contains("the brine-master that runs here"),
            };
            ensure!(
                ran.code == Some(1) && names_one,
                "`upgrade` at {} must refuse, and name one of {old:?}: {ran:?}",
                testbed.name(master)
            );
        }
        Ok(())
    })?;
    every_command(testbed)
}

/// Asks each of the masters `upgraded`, which are all that run the new release.
pub(super) fn levels(testbed: &Testbed, upgraded: &[usize], level: u64) -> anyhow::Result<()> {
    check(testbed, &format!("status shows level {level}"), || {
        for &asked in upgraded {
            // This waits until the master has applied all that is committed, which status does not.
            ask(testbed, New, asked, "brine-key -L")?;
            let status = ask(testbed, New, asked, "brine-cluster status")?;
            ensure!(status["level"] == level, "the level is wrong in {status}");
            for master in testbed.all() {
                let address = testbed.daemons.front(master).to_string();
                let mut rows = status["masters"].as_array().into_iter().flatten();
                let row = rows.find(|row| row["address"] == address);
                let highest = if upgraded.contains(&master) { 2 } else { 1 };
                ensure!(
                    row.is_some_and(|row| row["highest_level"] == highest),
                    "{address} should have the highest level {highest} in {status}"
                );
            }
            let status = ask(testbed, Old, asked, "brine-cluster status")?;
            ensure!(
                status["leader"].is_string() && !status.to_string().contains("highest_level"),
                "the command of {Old} prints {status}"
            );
        }
        Ok(())
    })
}

pub(super) fn every_command(testbed: &Testbed) -> anyhow::Result<()> {
    let what = "both releases' commands, with verify, at every master";
    check(testbed, what, || {
        for master in testbed.all() {
            for release in Release::BOTH {
                for line in COMMANDS {
                    ask(testbed, release, master, line)?;
                }
            }
        }
        Ok(())
    })
}

pub(super) fn raise(testbed: &Testbed) -> anyhow::Result<()> {
    check(testbed, "the level rises", || {
        let follower = testbed.all_but(&[testbed.leader()?])[0];
        let ran = run(testbed, New, follower, "brine-cluster upgrade -y");
        ensure!(ran.code == Some(0), "{ran:?}");
        Ok(())
    })
}

pub(super) fn raise_branch(testbed: &Testbed, branch: &str) -> anyhow::Result<()> {
    check(testbed, &format!("the level of {branch} rises"), || {
        let master = testbed.daemons.first_master_of(branch)?;
        ensure!(master.status()["level"] == 1, "it rose with the top's");
        let ran = master.run("brine-cluster", &["upgrade", "-y"])?;
        ensure!(ran.code == Some(0), "{ran:?}");
        wait_until("its status to show level 2", || {
            master.status()["level"] == 2
        })
    })
}

/// Both releases' `brine-key --log` show exactly these of the new events, each with the master
/// that it is about, if one is given.
pub(super) fn logged(
    testbed: &Testbed,
    master: usize,
    expected: &[(&str, Option<&str>)],
) -> anyhow::Result<()> {
    let name = testbed.name(master);
    let what = format!("the log of {name} has {} new events", expected.len());
    check(testbed, &what, || {
        for release in Release::BOTH {
            let log = ask(testbed, release, master, "brine-key --log")?;
            let lines = log.as_array().context("the log is no list")?.iter();
            let is_new = |line: &&Value| NEW_EVENTS.iter().any(|event| line["event"] == *event);
            let found = Vec::from_iter(lines.filter(is_new));
            let fits = |(line, (event, about)): (&&Value, &(&str, Option<&str>))| {
                line["event"] == *event && about.is_none_or(|about| line["master"] == about)
            };
            ensure!(
                found.len() == expected.len() && found.iter().zip(expected).all(fits),
                "the command of {release} shows {}, and not {expected:?}",
                json!(found)
            );
        }
        Ok(())
    })
}

/// `file.stats` is read-only from level 2. An old minion or branch still takes it for a job with
/// side effects, and keeps it open until it is told that the return is stored.
pub(super) fn newly_read_only_function(testbed: &mut Testbed) -> anyhow::Result<()> {
    testbed.finish_commands();
    let _pause = testbed.operator.pause_workload();
    check(
        testbed,
        "file.stats returns, and leaves no job open",
        || {
            let steady = testbed.daemons.steady();
            let line = format!("brine --static -t 60 -L {} file.stats /", steady.join(","));
            for master in testbed.all() {
                let returns = ask(testbed, New, master, &line)?;
                let has_returned = |id: &String| returns[id]["type"] == "dir";
                ensure!(steady.iter().all(has_returned), "it gave {returns}");
            }
            wait_until("jobs.active to be empty", || {
                ask(testbed, New, 0, "brine-run jobs.active").is_ok_and(|jobs| jobs == json!({}))
            })?;
            // `jobs.active` leaves out a job that has returned, so only the minion can show it open.
            for minion in (testbed.daemons.minions()).filter(|one| steady.contains(&one.name)) {
                wait_until(&format!("{} to close its jobs", minion.name), || {
                    has_closed_every_job(minion)
                })?;
            }
            Ok(())
        },
    )
}

/// A job's record in the journal names its stage, which ends as `Delivered`.
fn has_closed_every_job(minion: &Daemon) -> bool {
    let Ok(journal) = fs::read_dir(minion.dir.join("var/lib/brine/minion/jobs")) else {
        return false;
    };
    let is_record = |file: &fs::DirEntry| !file.file_name().as_encoded_bytes().contains(&b'.');
    let is_closed = |file: &fs::DirEntry| {
        let record = fs::read(file.path()).unwrap_or_default();
        String::from_utf8_lossy(&record).contains("Delivered")
    };
    let records = Vec::from_iter(journal.flatten().filter(is_record));
    !records.is_empty() && records.iter().all(is_closed)
}
