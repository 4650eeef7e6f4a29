//! What happens where releases meet. The `upgrade` drill takes a whole fleet across.

use std::fs;
use std::time::Duration;

use brine_lab::{Daemon, wait_until};
use brine_protocol::operator::{MAX_MESSAGE_BYTES, Publish, Request, Response};
use brine_protocol::{Call, FailureKind, JobId, Level, Outcome, Target, TargetKind, codec};
use brine_wire::Channel;
use serde_json::{Value, json};

use crate::Result;
use crate::lab::{Lab, column, old_programs, programs};
use crate::users::operator_socket;

/// Sends the bytes of a request, and returns the whole answer.
fn ask(master: &Daemon, request: Vec<u8>) -> Result<Vec<Response>> {
    tokio::runtime::Runtime::new()?.block_on(async {
        let stream = brine_wire::unix::connect(&operator_socket(master)).await?;
        let mut channel = Channel::new(stream, MAX_MESSAGE_BYTES);
        channel.send_encoded(request).await?;
        let mut responses = Vec::<Response>::new();
        while !responses.last().is_some_and(Response::is_last) {
            responses.push(channel.receive().await?);
        }
        Ok(responses)
    })
}

/// A job for every minion that only those of level 2 may run. Each start adds a line to `starts`.
fn job_of_level_2(lab: &Lab) -> Vec<u8> {
    let command = format!("echo >> {}", lab.file("starts").display());
    codec::encode_request(
        &Request::Publish(Publish {
            job: JobId::random(),
            target: Target::new(TargetKind::Glob, "*"),
            call: Call::from_list("cmd.run", &[command.into()]),
            ttl: Duration::from_secs(15),
            timeout: Some(Duration::from_secs(15)),
            allow_stale: false,
            needs: Level::TWO,
            revision: None,
            metadata: None,
            wave_of: None,
        }),
        None,
    )
}

fn failure(answer: &[Response]) -> (Option<FailureKind>, &str) {
    match answer {
        [Response::Error(failure)] => (Some(failure.kind), &failure.message),
        [Response::Failed(message)] => (None, message),
        other => panic!("{other:?}"),
    }
}

fn upgrade(master: &Daemon) -> Result {
    let ran = master.run("brine-cluster", &["upgrade", "-y"])?;
    assert_eq!(ran.code, Some(0), "{ran:?}");
    Ok(())
}

/// A master alone, on the programs of 0.1.0.
fn old_master() -> Result<Lab> {
    let mut lab = Lab::empty()?;
    lab.use_programs(&old_programs());
    lab.start_cluster(1, "")?;
    Ok(lab)
}

fn restart_on_this_release(lab: &mut Lab) -> Result {
    lab.masters[0].stop()?;
    lab.masters[0].use_programs(programs()).start()?;
    Ok(lab.wait_for_keys(0, "minions", 0)?)
}

#[test]
fn upgradable_a_job_is_refused_for_exactly_those_below_its_level() -> Result {
    let mut top = Lab::start_with(1, "order_masters: True\n", &["new"])?;
    top.use_programs(&old_programs());
    top.enrol("old", 0, "minions_pre")?;
    top.key(0, &["-A"])?;
    let mut below = old_master()?;
    below.enrol("far", 0, "minions_pre")?;
    below.key(0, &["-A"])?;
    let mut syndics = below.syndics_below(&top, "eu", "")?;
    syndics[0].start()?;
    top.accept_branch("eu")?;
    top.wait_for_roster(0, 3)?;
    top.ping(0, &["far", "new", "old"])?;

    let mut shown = serde_json::Map::new();
    for response in ask(&top.masters[0], job_of_level_2(&top))? {
        let Response::Outcomes(outcomes) = response else {
            continue;
        };
        for (minion, outcome) in outcomes {
            if let Outcome::Returned(returned) = outcome {
                shown.insert(
                    minion.to_string(),
                    json!([returned.retcode, returned.value()?]),
                );
            }
        }
    }
    let refused = "ERROR: the job did not run: it needs level 2, and";
    assert_eq!(
        Value::from(shown),
        json!({
            "new": [0, ""],
            "old": [1, format!("{refused} this minion has level 1. Upgrade brine-minion on it")],
            "eu/far": [1, format!("{refused} the branch eu has level 1. Upgrade its masters, and run `brine-cluster upgrade` there")],
        })
    );
    assert_eq!(top.starts("starts"), 1);
    Ok(())
}

#[test]
fn a_master_refuses_what_is_above_its_release_or_its_cluster_and_can_go_back_until_the_raise()
-> Result {
    let mut lab = old_master()?;
    lab.enrol("web1", 0, "minions_pre")?;
    lab.key(0, &["-A"])?;
    let answer = ask(&lab.masters[0], job_of_level_2(&lab))?;
    assert!(
        failure(&answer).1.contains("upgrade this program"),
        "{answer:?}"
    );

    restart_on_this_release(&mut lab)?;
    let answer = ask(&lab.masters[0], job_of_level_2(&lab))?;
    let (kind, message) = failure(&answer);
    assert!(
        kind == Some(FailureKind::NeedsUpgrade) && message.contains("`brine-cluster upgrade`"),
        "{answer:?}"
    );
    let mut later = codec::encode_request(&Request::Status, None);
    later[0] = Level::HIGHEST.0 + 1;
    assert_eq!(
        failure(&ask(&lab.masters[0], later)?).0,
        Some(FailureKind::NeedsUpgrade)
    );
    let unknown_field = codec::encode(
        &json!({"Keys": {"branch": null, "request": {"Log": {"globs": null, "allow_stale": false, "dry_run": true}}}}),
    );
    assert!(
        failure(&ask(&lab.masters[0], unknown_field)?)
            .1
            .contains("dry_run")
    );
    assert_eq!(
        lab.job(0, &["--timeout=80", "web1", "file.stats", "/"])?
            .code,
        Some(0)
    );
    assert_eq!(lab.starts("starts"), 0);

    // All that this release has stored at level 1, 0.1.0 reads.
    lab.masters[0].stop()?;
    lab.masters[0].use_programs(&old_programs()).start()?;
    lab.wait_for_keys(0, "minions", 1)?;
    let jobs = lab.masters[0].query("brine-run", &["jobs.list_jobs"]);
    assert_eq!(jobs.as_object().map(|jobs| jobs.len()), Some(1), "{jobs}");

    restart_on_this_release(&mut lab)?;
    upgrade(&lab.masters[0])?;
    lab.masters[0].stop()?;
    lab.masters[0].use_programs(&old_programs()).start()?;
    assert!(!lab.masters[0].wait_for_exit()?.success());
    assert!(lab.masters[0].console().contains("upgrade this program"));
    lab.masters[0].use_programs(programs()).start()?;
    lab.wait_for_keys(0, "minions", 1)?;
    assert_eq!(lab.masters[0].status()["level"], 2);
    Ok(())
}

#[test]
fn data_of_a_later_release_is_not_called_damaged() -> Result {
    let mut lab = Lab::start(1, &[])?;
    let master = &mut lab.masters[0];
    master.stop()?;
    let data = master.dir.join("var/lib/brine/master");
    fs::write(data.join("ledger/reached"), [Level::HIGHEST.0 + 1, 0])?;
    master.start()?;
    assert!(!master.wait_for_exit()?.success());
    let said = master.console();
    assert!(
        said.contains("a later release") && !said.contains("damaged"),
        "{said}"
    );
    Ok(())
}

#[test]
fn a_new_cluster_has_the_level_of_its_oldest_founder() -> Result {
    let mut lab = Lab::empty()?;
    let options = lab.cluster_options(3);
    lab.add_master(&options)?.start()?;
    lab.add_master(&options)?.start()?;
    lab.add_master(&options)?
        .use_programs(&old_programs())
        .start()?;
    (0..3).try_for_each(|master| lab.wait_for_keys(master, "minions", 0))?;
    let status = lab.masters[0].status();
    assert_eq!(
        (&status["level"], column(&status, "highest_level")),
        (&json!(1), json!([2, 2, 1]))
    );
    // The old master does not pass the others' levels on.
    let status = lab.masters[2].with_programs(programs()).status();
    assert_eq!(column(&status, "highest_level"), json!([null, null, 1]));

    lab.masters[2].stop()?;
    let ran = lab.masters[0].run("brine-cluster", &["upgrade", "-y"])?;
    let silent = format!("{} does not answer", lab.address(2));
    assert!(
        ran.code == Some(1) && ran.stderr.contains(&silent),
        "{ran:?}"
    );
    assert_eq!(lab.masters[0].status()["level"], 1);
    Ok(())
}

#[test]
fn a_master_that_replaces_its_wiped_self_and_one_that_is_removed_are_on_record() -> Result {
    let mut lab = Lab::start(3, &[])?;
    assert_eq!(lab.masters[0].status()["level"], 2);
    let changes = |lab: &Lab| -> Value {
        let log = lab.masters[0].query("brine-key", &["--log"]);
        let lines = log.as_array().into_iter().flatten();
        let lines = lines.filter(|line| {
            line["event"]
                .as_str()
                .is_some_and(|event| event.starts_with("Master"))
        });
        lines
            .map(|line| json!([line["event"], line["master"], line["who"]]))
            .collect()
    };
    assert_eq!(changes(&lab), json!([]));

    let third = lab.address(2).to_string();
    lab.masters[2].wipe()?;
    lab.masters[2].start()?;
    let mut expected = vec![
        json!(["MasterJoined", third, "brine-master"]),
        json!(["MasterRemoved", third, "brine-master"]),
    ];
    wait_until("the replacement to be on record", || {
        changes(&lab) == json!(expected)
    })?;
    lab.wait_for_keys(2, "minions", 0)?;

    // A master that removes itself can no longer propose anything, so the leader records that.
    let ran = lab.masters[2].run("brine-cluster", &["remove", &third])?;
    assert_eq!(ran.code, Some(0), "{ran:?}");
    let user = nix::unistd::User::from_uid(nix::unistd::getuid())?.ok_or("no such user")?;
    expected.push(json!(["MasterRemoved", third, user.name]));
    assert_eq!(changes(&lab), json!(expected));
    Ok(())
}
