//! What a release stored opens in this one. Each folder in `tests/formats` is one release's, and
//! never changes: [`freeze`] makes the next. Their keys are for these tests alone.

mod cut_off;
mod level_two;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use brine_lab::{Daemon, wait_until};
use serde_json::{Value, json};

use crate::Result;
use crate::lab::{Lab, PATIENT, cause, wait_for_words};

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/formats");
const STORED: [&str; 2] = ["etc", "var/lib"];
const OPTIONS: &str =
    "order_masters: True\nkeep_jobs_seconds: 0\nkeep_audit: 36500d\nca_port: 8140\n";

fn releases() -> Result<Vec<PathBuf>> {
    let found = fs::read_dir(FOLDER)?.map(|entry| Ok(entry?.path()));
    let found = found.collect::<Result<Vec<_>>>()?;
    assert!(!found.is_empty());
    Ok(found)
}

fn tar(daemon: &Daemon, action: &str, archive: &Path, members: &[&str]) -> Result {
    let mut command = Command::new("tar");
    command.args(["--no-same-owner", "--exclude=LOG*", action]);
    let ran = command
        .arg(archive)
        .arg("-C")
        .arg(&daemon.dir)
        .args(members);
    assert!(ran.status()?.success());
    Ok(())
}

fn ask(master: &Daemon, line: &str) -> Value {
    let words = Vec::from_iter(line.split(' '));
    master.query(words[0], &words[1..])
}

fn must(lab: &Lab, line: &str) -> Result {
    let words = Vec::from_iter(line.split(' '));
    let mut command = lab.masters[0].command(words[0], &words[1..]);
    let ran = command.current_dir(lab.file("")).output()?;
    assert!(ran.status.success(), "{line}: {ran:?}");
    Ok(())
}

fn back_up(lab: &Lab, folder: &Path) -> Result {
    fs::write(lab.file("passphrase"), "not a secret at all\n")?;
    must(
        lab,
        "brine-cluster backup backup --passphrase-file passphrase",
    )?;
    for name in ["backup", "passphrase"] {
        fs::write(folder.join(name), fs::read(lab.file(name))?)?;
    }
    Ok(())
}

/// A later release may add fields, and a running master adds events.
fn covers(now: &Value, then: &Value) -> bool {
    match (now, then) {
        (Value::Object(now), Value::Object(then)) => {
            (then.iter()).all(|(name, then)| now.get(name).is_some_and(|now| covers(now, then)))
        }
        (Value::Array(now), Value::Array(then)) => {
            now.len() >= then.len() && now.iter().zip(then).all(|(now, then)| covers(now, then))
        }
        _ => now == then,
    }
}

fn answers(lab: &Lab, lines: &[String]) -> Value {
    let answer = |line: &String| {
        let answer = ask(&lab.masters[0], line);
        assert!(
            ![Value::Null, json!([]), json!({})].contains(&answer),
            "{line}: {answer}"
        );
        (line.clone(), answer)
    };
    lines.iter().map(answer).collect()
}

/// Puts again each question that the release answered for `holder`.
fn assert_answers(master: &Daemon, release: &Path, holder: &str) -> Result {
    let answers: Value = serde_json::from_slice(&fs::read(release.join("answers.json"))?)?;
    for (line, then) in answers[holder].as_object().unwrap() {
        let now = ask(master, line);
        assert!(covers(&now, then), "{line}: {now}, and it was {then}");
    }
    Ok(())
}

fn thaw(release: &Path, archive: &str) -> Result<Lab> {
    let mut lab = Lab::empty()?;
    let master = lab.add_master(OPTIONS)?;
    tar(master, "-xzf", &release.join(archive), &[])?;
    master.start()?;
    lab.wait_for_keys(0, "minions", 1)?;
    Ok(lab)
}

#[test]
fn the_keys_ledgers_histories_and_journal_of_every_release_open_whole() -> Result {
    releases()?
        .iter()
        .try_for_each(|release| assert_opens(release))
}

fn assert_opens(release: &Path) -> Result {
    let (mut top, below) = (thaw(release, "top.tgz")?, thaw(release, "branch.tgz")?);
    for holder in ["ledger", "history"] {
        assert_answers(&top.masters[0], release, holder)?;
    }
    assert_answers(&below.masters[0], release, "branch")?;

    // The minion was killed in the middle of the last job, and must say so.
    let minion = top.add_minion("web1", 0, "")?;
    tar(minion, "-xzf", &release.join("minion.tgz"), &[])?;
    minion.start()?;
    let jobs = ask(&top.masters[0], "brine-run jobs.list_jobs");
    let mut jids = jobs.as_object().unwrap().keys().rev();
    let (last, chunked) = jids.next().zip(jids.next()).unwrap();
    assert_eq!(
        top.look_up(0, chunked)["web1"],
        format!("{}end", " ".repeat(299_997))
    );
    wait_until("the journal's report", || {
        cause(&top.look_up(0, last)["web1"]) == Some("interrupted")
    })?;

    let mut syndics = below.syndics_below(&top, "eu", "")?;
    syndics[0].start()?;
    let ran = top.job(0, &[PATIENT, "web1", "test.ping"])?;
    assert_eq!(ran.json(), json!({"web1": true}));
    wait_for_words(&top.masters[0], "the branch eu is linked")?;
    Ok(())
}

#[test]
fn the_backup_of_every_release_restores() -> Result {
    releases()?
        .iter()
        .try_for_each(|release| assert_restores(release))
}

fn assert_restores(release: &Path) -> Result {
    let mut lab = Lab::empty()?;
    let master = lab.add_master(OPTIONS)?;
    let [backup, passphrase] = ["backup", "passphrase"].map(|name| release.join(name));
    let mut restore = master.command("brine-master", &["--restore"]);
    let ran = restore
        .arg(backup)
        .arg("--passphrase-file")
        .arg(passphrase)
        .output()?;
    assert!(ran.status.success(), "{ran:?}");
    master.start()?;
    lab.wait_for_keys(0, "minions", 1)?;
    assert_answers(&lab.masters[0], release, "ledger")?;
    Ok(())
}

/// For a release, run it with `BRINE_FREEZE=1`, which keeps the folder in `tests/formats`.
#[test]
fn what_this_release_stores_can_be_frozen_and_opened() -> Result {
    let scratch = tempfile::tempdir()?;
    let parent = std::env::var_os("BRINE_FREEZE").map_or(scratch.path(), |_| Path::new(FOLDER));
    let release = parent.join(env!("CARGO_PKG_VERSION"));
    freeze(&release)?;
    assert_opens(&release)?;
    assert_restores(&release)?;
    level_two::freeze(&release)?;
    level_two::assert_opens(&release)?;
    cut_off::freeze(&release)?;
    cut_off::assert_opens(&release)
}

fn freeze(release: &Path) -> Result {
    fs::create_dir(release)?;
    let (mut top, mut below) = (Lab::empty()?, Lab::empty()?);
    for lab in [&mut top, &mut below] {
        lab.add_master(OPTIONS)?.start()?;
        lab.wait_for_keys(0, "minions", 0)?;
    }
    let enrol = |lab: &mut Lab, id, state| -> Result {
        let minion = lab.add_minion(id, 0, "grains: {role: web}\n")?;
        minion.env.push(("PATH", "/usr/bin:/bin".into()));
        minion.start()?;
        lab.wait_for_state(0, id, state)
    };
    for id in ["web1", "gone", "barred", "waiting"] {
        enrol(&mut top, id, "minions_pre")?;
    }
    top.minions[1].kill();
    for change in [
        ["-a", "web1"],
        ["-a", "gone"],
        ["-d", "gone"],
        ["-r", "barred"],
    ] {
        top.key(0, &change)?;
    }
    enrol(&mut top, "web1", "minions_denied")?;
    enrol(&mut below, "db1", "minions_pre")?;
    below.key(0, &["-A"])?;
    let mut syndics = below.syndics_below(&top, "eu", "")?;
    syndics[0].start()?;
    top.accept_branch("eu")?;
    top.wait_for_roster(0, 2)?;

    must(
        &top,
        "brine-ca generate --certname kept,revoked,cleaned --keylength 2048",
    )?;
    must(&top, "brine-ca revoke --certname revoked")?;
    must(&top, "brine-ca clean --certname cleaned")?;
    back_up(&top, release)?;

    let mut history = vec![
        "brine-run jobs.list_jobs".to_owned(),
        "brine --preview-target -G role:web test.ping".into(),
    ];
    // The last has a result in chunks, which is too long to record.
    for job in [
        &["test.ping"][..],
        &["cmd.run", "echo done"],
        &["cmd.run", "printf %300000s end"],
    ] {
        assert_eq!(top.job(0, &[&[PATIENT, "*"], job].concat())?.code, Some(0));
    }
    let jobs = ask(&top.masters[0], &history[0]);
    history.extend(
        jobs.as_object()
            .unwrap()
            .keys()
            .take(2)
            .map(|jid| format!("brine-run jobs.lookup_jid {jid}")),
    );
    top.publish(0, &["web1", "cmd.run", &top.held_command("held")])?;
    top.wait_for_starts("held", 1)?;
    top.minions
        .iter_mut()
        .chain(&mut below.minions)
        .chain(&mut syndics)
        .for_each(Daemon::kill);

    let ledger = [
        "brine-key -F",
        "brine-key --as-syndic -F",
        "brine-key --log",
        "brine-ca list --all",
        "brine-ca inventory",
    ]
    .map(String::from);
    let answers = json!({
        "ledger": answers(&top, &ledger),
        "history": answers(&top, &history),
        "branch": answers(&below, &[&ledger[..3], &history[..1]].concat()),
    });
    fs::write(release.join("answers.json"), format!("{answers:#}\n"))?;
    tar(
        &top.minions[0],
        "-czf",
        &release.join("minion.tgz"),
        &STORED,
    )?;
    for (lab, archive) in [(&mut top, "top.tgz"), (&mut below, "branch.tgz")] {
        lab.masters[0].stop()?;
        tar(&lab.masters[0], "-czf", &release.join(archive), &STORED)?;
    }
    Ok(())
}
