//! The audit log, and the promise On record.

use std::fs;

use serde_json::{Value, json};

use crate::Result;
use crate::lab::{Lab, PATIENT, holds};

impl Lab {
    pub(crate) fn audit(&self, master: usize, args: &[&str]) -> Result<Vec<Value>> {
        let ran = self.must(
            master,
            "brine-run",
            &[&["--out=json", "audit.search"], args].concat(),
        )?;
        Ok(serde_json::from_str(&ran.stdout)?)
    }
}

fn actions(entries: &[Value]) -> Value {
    entries
        .iter()
        .map(|entry| entry["action"].clone())
        .collect()
}

#[test]
fn on_record() -> Result {
    let mut lab = Lab::start(3, &["db", "web"])?;
    lab.job(0, &[PATIENT, "*", "cmd.run", "exit 3"])?;
    lab.minions[1].kill();
    lab.key(0, &["-d", "web"])?;
    lab.masters[0].wipe()?;
    lab.wait_for_keys(1, "minions", 1)?;
    let story = lab.audit(1, &["minion=web"])?;
    assert_eq!(
        actions(&story),
        json!([
            "KeyRequested",
            "KeyAccepted",
            "test.ping",
            "cmd.run",
            "KeyDeleted"
        ])
    );
    assert_eq!(
        ["target", "arguments", "outcomes", "via"].map(|field| story[3][field].clone()),
        [
            json!("*"),
            json!(["exit 3"]),
            json!({"failed with 3": ["web"]}),
            json!("master")
        ]
    );

    // A backup holds no job history.
    let file = lab.file("backup").display().to_string();
    lab.must(2, "brine-cluster", &["backup", &file])?;
    lab.key(1, &["--rotate"])?;
    let lost = lab.audit(1, &["limit=1"])?[0]["id"].take();
    lab.masters[1].wipe()?;
    lab.masters[2].wipe()?;
    lab.must(0, "brine-master", &["--restore", &file])?;
    lab.masters
        .iter_mut()
        .try_for_each(brine_lab::Daemon::start)?;
    (0..3).try_for_each(|master| lab.wait_for_keys(master, "minions", 1))?;
    assert_eq!(
        lab.masters[2].query("brine-run", &["jobs.list_jobs"]),
        json!({})
    );
    assert_eq!(lab.audit(2, &["minion=web"])?[..story.len()], story);
    // Another segment has the number of the lost one now, and a shipper must not skip it.
    let cursor = format!("after={}", lost.as_str().ok_or("no id")?);
    lab.must_fail(2, "brine-run", &["audit.export", &cursor], "no such id")?;
    lab.must(2, "brine-run", &["audit.verify"]).map(drop)
}

#[test]
fn an_export_goes_on_from_its_cursor_and_verify_finds_an_edit_and_a_gap() -> Result {
    let lab = Lab::start(1, &["web"])?;
    let export = |args: &[&str]| -> Result<Vec<Value>> {
        let ran = lab.must(0, "brine-run", &[&["audit.export"], args].concat())?;
        Ok(ran
            .stdout
            .lines()
            .map(serde_json::from_str)
            .collect::<std::result::Result<_, _>>()?)
    };
    let first = export(&[])?;
    let cursor = format!(
        "after={}",
        first
            .last()
            .and_then(|last| last["id"].as_str())
            .ok_or("no entry")?
    );
    lab.job(0, &[PATIENT, "web", "test.echo", "a-word-of-this-job"])?;
    let rest = export(&[&cursor])?;
    assert_eq!(actions(&rest), json!(["test.echo", "test.echo"]));
    assert_eq!(export(&[])?, [first, rest].concat());
    assert!(!holds(
        &lab.masters[0].dir.join("var/lib"),
        b"a-word-of-this-job"
    ));

    let folder = lab.masters[0].dir.join("var/lib/brine/master/audit/0");
    let file = fs::read_dir(folder)?
        .flatten()
        .find(|file| file.file_name().to_string_lossy().starts_with("1-"))
        .ok_or("no segment")?
        .path();
    let whole = fs::read(&file)?;
    let verdict = || lab.masters[0].run("brine-run", &["audit.verify"]);
    fs::write(&file, &whole[1..])?;
    assert!(
        matches!(verdict()?, ran if ran.code == Some(1) && ran.stdout.contains("segment 1 was changed"))
    );
    let search = lab.masters[0].run("brine-run", &["audit.search", "action=test.echo"])?;
    assert!(
        search.code == Some(1) && search.stdout.contains("a-word-of-this-job"),
        "{search:?}"
    );
    let stuck = lab.masters[0].run("brine-run", &["audit.export"])?.stderr;
    let onward = stuck
        .split([' ', ':'])
        .find(|word| word.starts_with("after="))
        .ok_or("no way on")?;
    assert_eq!(
        export(&[onward])?.pop().ok_or("no entry")?["action"],
        "test.echo"
    );
    fs::remove_file(&file)?;
    assert!(
        matches!(verdict()?, ran if ran.code == Some(1) && ran.stdout.contains("segment 1 is missing"))
    );
    fs::write(&file, whole)?;
    assert_eq!(verdict()?.code, Some(0));
    Ok(())
}
