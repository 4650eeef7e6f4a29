//! Jobs outlive masters, clocks and connections.

use std::collections::BTreeSet;
use std::fs;
use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::time::Duration;

use brine_lab::{Daemon, wait_until};
use brine_protocol::operator::{MAX_MESSAGE_BYTES, Publish, Request, Response};
use brine_protocol::ticket::{self, Ticket};
use brine_protocol::{Call, JobId, Target, TargetKind};
use brine_wire::{Channel, tls};
use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::json;
use tokio::net::UnixStream;

use crate::Result;
use crate::lab::{Lab, PATIENT, cause, each, finish};

fn command(target: &str, function: &str, argument: &str) -> Publish {
    Publish {
        needs: brine_protocol::Level::ONE,
        revision: None,
        metadata: None,
        wave_of: None,
        job: JobId::random(),
        target: Target::new(TargetKind::Glob, target),
        call: Call::from_list(function, &[argument.into()]),
        ttl: Duration::from_secs(80),
        timeout: None,
        allow_stale: false,
    }
}

/// Publishes, and reads as far as the ticket.
async fn send(master: &Daemon, publish: &Publish) -> Result<(Ticket, Channel<UnixStream>)> {
    let stream =
        brine_wire::unix::connect(&master.dir.join("var/run/brine/master/operator.sock")).await?;
    let mut channel = Channel::new(stream, MAX_MESSAGE_BYTES);
    channel.send(&Request::Publish(publish.clone())).await?;
    match answer(&mut channel).await? {
        Response::Ticket(ticket) => Ok((ticket, channel)),
        other => Err(format!("{other:?}").into()),
    }
}

async fn answer<S: tokio::io::AsyncRead + tokio::io::AsyncWrite + Unpin>(
    channel: &mut Channel<S>,
) -> Result<Response> {
    loop {
        match channel.receive().await? {
            Response::Working => {}
            response => return Ok(response),
        }
    }
}

fn jid_in(response: Response) -> Result<String> {
    match response {
        Response::Job { jid, .. } => Ok(jid.to_string()),
        other => Err(format!("{other:?}").into()),
    }
}

/// Shifts a daemon's wall clock from its next start, and returns the file that holds the shift.
fn skew(daemon: &mut Daemon, shift: &str) -> Result<PathBuf> {
    let folders = fs::read_dir("/usr/lib")?
        .flatten()
        .map(|entry| entry.path())
        .chain(["/usr/lib".into(), "/usr/lib64".into()]);
    let library = folders
        .map(|folder| folder.join("faketime/libfaketimeMT.so.1"))
        .find(|path| path.exists());
    let file = daemon.dir.join("clock");
    fs::write(&file, shift)?;
    daemon.env.extend([
        (
            "LD_PRELOAD",
            library.ok_or("faketime is not installed")?.into(),
        ),
        ("FAKETIME_TIMESTAMP_FILE", file.clone().into()),
        ("FAKETIME_CACHE_DURATION", "1".into()),
        ("FAKETIME_DONT_FAKE_MONOTONIC", "1".into()),
        ("FAKETIME_FORCE_MONOTONIC_FIX", "0".into()),
    ]);
    Ok(file)
}

#[test]
fn kept() -> Result {
    const ALL: [&str; 3] = ["a", "b", "c"];
    let mut lab = Lab::start(3, &ALL)?;
    let waiting = lab.spawn_job(0, &[PATIENT, "*", "cmd.run", &lab.held_command("job")])?;
    lab.wait_for_starts("job", 3)?;

    let active = lab.masters[1].query("brine-run", &["jobs.active"]);
    let (jid, job) = active.as_object().unwrap().iter().next().unwrap();
    assert_eq!(
        (&job["Function"], &job["Running"][0]),
        (&json!("cmd.run"), &json!({ "a": lab.minions[0].pid() }))
    );

    lab.masters[0].kill();
    lab.release("job")?;
    let ran = finish(waiting)?;
    assert_eq!(
        (ran.json(), ran.code, lab.starts("job")),
        (each(&ALL, "done"), Some(0), 3),
        "{ran:?}"
    );

    lab.masters[0].start()?;
    lab.wait_for_keys(0, "minions", 3)?;
    let answers = |master: &Daemon| {
        [
            &["jobs.lookup_jid", jid][..],
            &["jobs.list_job", jid],
            &["jobs.list_jobs"],
            &["jobs.active"],
        ]
        .map(|args| master.query("brine-run", args))
    };
    let first = answers(&lab.masters[0]);
    assert!(
        lab.masters[1..]
            .iter()
            .all(|master| answers(master) == first)
    );
    let [returns, job, jobs, active] = first;
    assert_eq!((returns, active), (each(&ALL, "done"), json!({})));
    assert_eq!(
        (&job["Minions"], &job["Result"]["b"]),
        (
            &json!(ALL),
            &json!({ "return": "done", "retcode": 0, "success": true })
        )
    );
    assert_eq!(
        (
            &jobs[jid]["Target"],
            &jobs[jid]["Target-type"],
            jobs.as_object().unwrap().len()
        ),
        (&json!("*"), &json!("glob"), 2)
    );
    Ok(())
}

#[tokio::test]
async fn a_publish_whose_reply_is_lost_has_one_jid_and_one_run() -> Result {
    let mut lab = Lab::start(3, &["a", "b"])?;
    lab.release("job")?;
    let publish = command("b", "cmd.run", &lab.held_command("job"));
    let (ticket, _unread) = send(&lab.masters[0], &publish).await?;
    lab.masters[0].kill();

    let retry = async |master: usize, publish: &Publish| {
        let at = std::net::SocketAddr::from((lab.address(master), 4506)).into();
        let mut channel =
            tls::connect_to_cluster(&at, ticket::PROTOCOL, ticket.cluster_key, MAX_MESSAGE_BYTES)
                .await?;
        channel.send(&ticket.sealed).await?;
        channel.send(publish).await?;
        jid_in(answer(&mut channel).await?)
    };
    lab.leader(1)?;
    let (jid, again) = tokio::try_join!(retry(1, &publish), retry(2, &publish))?;
    assert_eq!(
        [
            &again,
            &jid_in(answer(&mut send(&lab.masters[2], &publish).await?.1).await?)?
        ],
        [&jid; 2]
    );
    wait_until("the return", || {
        lab.look_up(1, &jid) == json!({ "b": "done" })
    })?;
    assert_eq!(lab.starts("job"), 1);

    let other = Publish {
        job: publish.job,
        ..command("*", "cmd.run", "id")
    };
    assert!(
        retry(1, &other)
            .await
            .unwrap_err()
            .to_string()
            .contains("for another job")
    );
    Ok(())
}

#[tokio::test]
async fn concurrent_publishes_on_skewed_masters_get_unique_jids() -> Result {
    let mut lab = Lab::empty()?;
    let options = lab.cluster_options(3);
    for shift in ["-2h", "+0", "+1"] {
        let master = lab.add_master(&options)?;
        skew(master, shift)?;
        master.start()?;
    }
    lab.enrol("a", 0, "minions_pre")?;
    lab.key(1, &["-A"])?;
    lab.ping(2, &["a"])?;

    let publish = async |n: usize| {
        jid_in(
            answer(
                &mut send(&lab.masters[n % 3], &command("a", "test.echo", "hi"))
                    .await?
                    .1,
            )
            .await?,
        )
    };
    let jids: BTreeSet<_> = stream::iter(0..1000)
        .map(publish)
        .buffer_unordered(100)
        .try_collect()
        .await?;
    assert_eq!(jids.len(), 1000);
    assert!(
        jids.iter()
            .all(|jid| jid.len() == 20 && jid.bytes().all(|byte| byte.is_ascii_digit()))
    );
    let hour = |jid: Option<&String>| jid.unwrap()[..10].to_owned();
    assert_ne!(
        hour(jids.first()),
        hour(jids.last()),
        "the clocks are not skewed"
    );
    let listed = lab.masters[0].query(
        "brine-run",
        &["jobs.list_jobs", "search_function=test.echo"],
    );
    assert!(listed.as_object().unwrap().keys().eq(&jids));
    Ok(())
}

#[test]
fn a_job_that_outlasts_the_timeout_is_shown_as_running_and_then_returns() -> Result {
    let lab = Lab::start(3, &["near", "far"])?;
    let mut waiting = lab.spawn_job(
        0,
        &[
            "-t1",
            "--ttl=80",
            "far",
            "cmd.run",
            &lab.held_command("job"),
        ],
    )?;
    let note = BufReader::new(waiting.stderr.as_mut().unwrap())
        .lines()
        .next()
        .unwrap()?;
    assert!(note.ends_with("is still running on far."), "{note}");

    let jid = note.split(' ').nth(1).unwrap();
    let plain = lab.masters[2].run("brine-run", &["jobs.lookup_jid", jid, "--out=json"])?;
    assert_eq!((plain.json(), plain.code), (json!({}), Some(0)));
    assert!(
        plain
            .stderr
            .contains("far: Minion did not return. [running"),
        "{plain:?}"
    );
    assert_eq!(cause(&lab.look_up(2, jid)["far"]), Some("running"));

    lab.release("job")?;
    let ran = finish(waiting)?;
    assert_eq!((ran.json(), ran.code), (json!({ "far": "done" }), Some(0)));
    Ok(())
}

#[test]
fn a_minion_whose_clock_is_off_or_steps_runs_jobs() -> Result {
    let mut lab = Lab::start(1, &["a"])?;
    let clock = skew(&mut lab.minions[0], "+2h")?;
    lab.minions[0].start()?;
    let hours_off = |lab: &Lab| -> Result<i64> {
        let said = lab.job(0, &[PATIENT, "a", "cmd.run", "date +%s"])?.json();
        let theirs: i64 = said["a"].as_str().ok_or("no return")?.parse()?;
        Ok(
            (theirs - brine_protocol::Timestamp::now().micros() / 1_000_000 + 1800)
                .div_euclid(3600),
        )
    };
    assert_eq!(hours_off(&lab)?, 2);

    let waiting = lab.spawn_job(0, &[PATIENT, "a", "cmd.run", &lab.held_command("job")])?;
    lab.wait_for_starts("job", 1)?;
    fs::write(clock, "-2h")?;
    assert_eq!(hours_off(&lab)?, -2);
    lab.release("job")?;
    assert_eq!(
        (finish(waiting)?.json(), lab.starts("job")),
        (json!({ "a": "done" }), 1)
    );
    Ok(())
}

#[test]
fn a_job_that_was_called_offline_stays_so_when_its_master_restarts_on_an_earlier_clock() -> Result {
    let mut lab = Lab::empty()?;
    let clock = skew(lab.add_master("")?, "+7")?;
    lab.masters[0].start()?;
    lab.enrol("a", 0, "minions_pre")?;
    lab.minions[0].kill();
    lab.key(0, &["-A"])?;
    lab.release("job")?;
    assert_eq!(
        cause(
            &lab.job(0, &["-t7", "a", "cmd.run", &lab.held_command("job")])?
                .json()["a"]
        ),
        Some("offline")
    );

    fs::write(clock, "+0")?;
    lab.masters[0].start()?;
    lab.minions[0].start()?;
    lab.wait_for_keys(0, "minions", 1)?;
    // A minion starts its jobs in the order in which they come.
    assert_eq!(
        lab.job(0, &[PATIENT, "a", "cmd.run", "true"])?.code,
        Some(0)
    );
    assert_eq!(lab.starts("job"), 0);
    Ok(())
}

#[test]
fn a_command_outlasts_a_master_that_goes_silent_after_the_deadline() -> Result {
    let lab = Lab::start_with(3, "heartbeat_interval: 4\n", &["a"])?;
    let mut waiting = lab.spawn_job(0, &["-t3", "a", "cmd.run", &lab.held_command("job")])?;
    BufReader::new(waiting.stderr.as_mut().unwrap())
        .lines()
        .next()
        .unwrap()?;
    lab.masters[0].signal(nix::sys::signal::Signal::SIGSTOP)?;
    lab.release("job")?;
    let ran = finish(waiting)?;
    assert_eq!(
        (ran.json(), ran.code),
        (json!({ "a": "done" }), Some(0)),
        "{ran:?}"
    );
    Ok(())
}

#[test]
fn grains_are_known_on_every_master_also_of_a_minion_that_is_down() -> Result {
    let mut lab = Lab::start(3, &["a", "b"])?;
    lab.minions[0].configure("grains: {role: db}")?;
    lab.minions[0].start()?;
    lab.ping(0, &["a", "b"])?;
    lab.minions[0].kill();
    lab.job(1, &[PATIENT, "b", "grains.setval", "role", "db"])?;
    for master in &mut lab.masters {
        wait_until("both minions' grains", || {
            master.query("brine", &["--preview-target", "-G", "role:db", "test.ping"])
                == json!(["a", "b"])
        })?;
    }
    Ok(())
}
