//! What the operator on call sees, and changes without a restart.

use std::fs;

use brine_lab::{Ran, wait_until};
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::Result;
use crate::lab::{Lab, PATIENT, finish, wait_for_warning, wait_for_words};
use crate::operations::get;

fn jobs(lab: &Lab, search: &str) -> Vec<Value> {
    let listed = lab.masters[0].query("brine-run", &["jobs.list_jobs", search]);
    listed.as_object().unwrap().values().cloned().collect()
}

#[test]
fn jobs_and_key_changes_name_the_person_behind_sudo() -> Result {
    let lab = Lab::start(1, &["a"])?;
    for (program, args) in [
        ("brine", &[PATIENT, "a", "test.echo", "hello"][..]),
        ("brine-key", &["-y", "-d", "a"]),
    ] {
        let mut command = lab.masters[0].command(program, args);
        let ran = Ran::from(command.env("SUDO_USER", "ann").output()?);
        assert_eq!(ran.code, Some(0), "{ran:?}");
    }
    assert_eq!(
        jobs(&lab, "search_function=test.echo")[0]["User"],
        "sudo_ann"
    );
    let log = lab.masters[0].query("brine-key", &["--log", "a"]);
    let mut events = log.as_array().unwrap().iter();
    assert_eq!(
        events.find(|one| one["event"] == "KeyDeleted").unwrap()["who"],
        "sudo_ann"
    );
    Ok(())
}

#[test]
fn listings_find_copies_and_batches_and_show_neither_content_nor_input() -> Result {
    let lab = Lab::start(1, &["a"])?;
    let (source, copy) = (lab.file("source"), lab.file("copy"));
    fs::write(&source, "secret")?;
    let [source, copy] = [&source, &copy].map(|path| path.to_str().unwrap());
    assert_eq!(
        lab.masters[0]
            .run("brine-cp", &[PATIENT, "a", source, copy])?
            .code,
        Some(0)
    );
    let batch = lab.job(
        0,
        &[PATIENT, "-b1", "a", "cmd.run", "wc -c", "stdin=secret"],
    )?;
    assert_eq!(batch.json(), json!({"a": "6"}));

    let listed = Value::from(jobs(&lab, "search_target=a")).to_string();
    assert!(
        listed.contains("cp.recv_chunk") && listed.contains("wc -c"),
        "{listed}"
    );
    // The second is the first in base64.
    assert!(
        !listed.contains("secret") && !listed.contains("c2VjcmV0"),
        "{listed}"
    );
    Ok(())
}

#[test]
fn a_hang_up_reopens_the_logs_and_reloads_nodegroups_and_policies() -> Result {
    let mut lab = Lab::start(1, &["a"])?;
    let logs = [(&lab.masters[0], "master"), (&lab.minions[0], "minion")]
        .map(|(daemon, kind)| daemon.dir.join("var/log/brine").join(kind));
    lab.masters[0].configure("auto_accept: True\nnodegroups: {all: 'L@a,b'}\n")?;
    for (daemon, log) in [&lab.masters[0], &lab.minions[0]].into_iter().zip(&logs) {
        fs::rename(log, log.with_extension("1"))?;
        daemon.signal(Signal::SIGHUP)?;
        wait_until("a new log file", || log.exists())?;
    }
    wait_until("the reload in the new log", || {
        fs::read_to_string(&logs[0]).is_ok_and(|log| log.contains("reloaded the grants"))
    })?;
    lab.enrol("b", 0, "minions")?;

    lab.masters[0].configure("nodegroups: [\n")?;
    lab.masters[0].signal(Signal::SIGHUP)?;
    wait_for_words(&lab.masters[0], "the config was not reloaded")?;
    lab.masters[0].configure("")?;
    wait_for_warning(&lab.masters[0], "the one before still holds")?;
    let ran = lab.job(0, &[PATIENT, "-N", "all", "test.ping"])?;
    assert_eq!(ran.json(), json!({"a": true, "b": true}));
    Ok(())
}

#[test]
fn a_command_that_is_killed_or_times_out_keeps_its_output() -> Result {
    let lab = Lab::start(1, &["a"])?;
    let line = format!("echo step$((1 + 1)); {}", lab.held_command("job"));
    let waiting = lab.spawn_job(0, &[PATIENT, "a", "cmd.run", &line])?;
    lab.wait_for_starts("job", 1)?;
    lab.job(0, &[PATIENT, "a", "saltutil.kill_all_jobs"])?;
    let killed = finish(waiting)?;
    assert_eq!(
        killed.json()["a"],
        "ERROR: the job was ended by SIGKILL\nstep2"
    );

    let timed_out = lab.job(0, &[PATIENT, "a", "cmd.run", &line, "timeout=3"])?;
    assert_eq!(
        timed_out.json()["a"],
        format!("{line} : Timed out after 3 seconds\nstep2")
    );
    assert_eq!((killed.code, timed_out.code), (Some(1), Some(1)));
    Ok(())
}

#[test]
fn status_and_metrics_show_failed_jobs_the_latency_and_the_last_backup() -> Result {
    let mut lab = Lab::start_with(1, "metrics_port: 9100\n", &["a"])?;
    assert_eq!(lab.masters[0].status()["last_backup"], Value::Null);
    let backup = lab.file("backup");
    let ran = lab.masters[0].run("brine-cluster", &["backup", backup.to_str().unwrap()])?;
    assert_eq!(ran.code, Some(0), "{ran:?}");
    lab.masters[0].start()?;
    lab.wait_for_keys(0, "minions", 1)?;
    lab.job(0, &[PATIENT, "a", "cmd.run", "false"])?;

    wait_until("the figures", || {
        let own = &lab.masters[0].status()["masters"][0];
        own["failed_returns"] == 1 && own["quorum_latency_ms"].is_number()
    })?;
    assert!(lab.masters[0].status()["last_backup"].is_string());
    let metrics = get(&lab, 0, "/metrics")?;
    for start in [
        "brine_failed_returns_total 1",
        "brine_quorum_latency_seconds ",
        "brine_last_backup_timestamp_seconds 1",
    ] {
        assert!(
            metrics.lines().any(|line| line.starts_with(start)),
            "{metrics}"
        );
    }
    Ok(())
}
