//! Who may do what, at the operator socket.

mod shares;
mod table;

use std::fs;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use brine_lab::{Daemon, wait_until};
use brine_protocol::access::{Backend, Identity, Realm, Token};
use brine_protocol::operator::{MAX_MESSAGE_BYTES, Publish, Request, Response};
use brine_protocol::{Call, JobId, Target, TargetKind, Timestamp, ticket};
use brine_wire::{Channel, tls};
use serde_json::json;

use crate::Result;
use crate::lab::{Lab, PATIENT, cause, each};
use crate::users::{User, operator_socket};

fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::runtime::Runtime::new()?.block_on(work)
}

/// The responses up to the last, or up to the start of a stream of events.
fn exchange(stream: UnixStream, request: &Request) -> Result<Vec<Response>> {
    block_on(async {
        stream.set_nonblocking(true)?;
        let stream = tokio::net::UnixStream::from_std(stream)?;
        let (mut channel, mut responses) = (Channel::new(stream, MAX_MESSAGE_BYTES), Vec::new());
        channel.send(request).await?;
        loop {
            use Response::{Denied, Done, Events, Failed};
            if let Done | Failed(_) | Denied(_) | Events(_) =
                responses.push_mut(channel.receive().await?)
            {
                return Ok(responses);
            }
        }
    })
}

fn ask(master: &Daemon, request: &Request) -> Result<Vec<Response>> {
    exchange(UnixStream::connect(operator_socket(master))?, request)
}

fn ask_as(master: &Daemon, token: &Token, request: Request) -> Result<Vec<Response>> {
    let (token, request) = (token.clone(), request.into());
    ask(master, &Request::As { token, request })
}

fn log_in(master: &Daemon, name: &str) -> Result<Token> {
    let request = Request::LogIn {
        backend: Backend::Pam,
        name: name.into(),
        groups: Vec::new(),
    };
    match ask(master, &request)?.remove(0) {
        Response::LoggedIn { token, .. } => Ok(token),
        other => Err(format!("{other:?}").into()),
    }
}

fn is_denied(responses: &[Response]) -> bool {
    matches!(responses, [Response::Denied(_)])
}

fn publish(target: &str, function: &str) -> Publish {
    Publish {
        needs: brine_protocol::Level::ONE,
        revision: None,
        metadata: None,
        wave_of: None,
        job: JobId::random(),
        target: Target::new(TargetKind::Glob, target),
        call: Call::from_list(function, &[]),
        ttl: Duration::from_secs(60),
        timeout: None,
        allow_stale: false,
    }
}

#[test]
fn as_root_a_local_user_has_what_publisher_acl_grants_and_is_named_for_it() -> Result {
    let (nobody, daemon) = (User::named("nobody")?, User::named("daemon")?);
    let acl = "publisher_acl:\n  nobody:\n    - test.ping\n    - 'web*': [cmd.run]\n  daemon%: ['@key']\n";
    let mut lab = Lab::start_with(1, acl, &["web1", "db1"])?;
    lab.enrol("new", 0, "minions_pre")?;
    let master = &lab.masters[0];
    let brine = |args: &[&str]| {
        nobody.run(
            master,
            "brine",
            &[&[PATIENT, "-s", "--out=json"], args].concat(),
        )
    };
    assert_eq!(
        brine(&["*", "test.ping"])?.json(),
        each(&["db1", "web1"], true)
    );
    assert_eq!(
        brine(&["-G", "id:web1", "cmd.run", "echo a"])?.json(),
        json!({"web1": "a"})
    );

    let touch = format!("touch {}", lab.file("ran").display());
    for args in [
        &["*", "cmd.run", &touch][..],
        &["-C", "web1 or not web1", "cmd.run", &touch],
        &["db1", "test.ping,cmd.run", ",", &touch],
        &["-b", "1", "db1", "cmd.run", &touch],
        &["web1", "cmd.run_all", &touch],
    ] {
        let ran = brine(args)?;
        assert!(
            ran.code == Some(1) && ran.stderr.contains("permission denied"),
            "{ran:?}"
        );
    }
    assert!(
        master
            .console()
            .contains("refused nobody: no grant allows cmd.run on 1 of the 2")
    );
    let jobs = master.query("brine-run", &["jobs.list_jobs", "search_function=cmd.*"]);
    let [(own, job)] = Vec::from_iter(jobs.as_object().unwrap())[..] else {
        panic!("a refused job was recorded: {jobs}");
    };
    assert!(job["User"] == "nobody" && !lab.file("ran").exists());

    let look_up = |jid| nobody.run(master, "brine-run", &["jobs.lookup_jid", jid, "--out=json"]);
    assert_eq!(look_up(own)?.json(), json!({"web1": "a"}));
    let roots = lab.publish(0, &["web1", "test.ping"])?;
    assert!(look_up(&roots)?.stderr.contains("'@jobs'"));

    assert!(
        nobody
            .run(master, "brine-key", &["-ya", "new"])?
            .stderr
            .contains("'@key'")
    );
    assert_eq!(
        daemon.run(master, "brine-key", &["-ya", "new"])?.code,
        Some(0)
    );
    assert_eq!(
        master.query("brine-key", &["--log", "new"])[1]["who"],
        "daemon"
    );
    Ok(())
}

#[test]
fn as_root_by_default_no_other_user_gets_in_even_through_an_open_socket() -> Result {
    let nobody = User::named("nobody")?;
    let lab = Lab::start(1, &[])?;
    let (master, socket) = (&lab.masters[0], operator_socket(&lab.masters[0]));
    assert!(
        nobody
            .run(master, "brine-key", &["-L"])?
            .stderr
            .contains("permission denied on")
    );
    for path in [socket.as_path(), socket.parent().unwrap()] {
        fs::set_permissions(path, std::os::unix::fs::PermissionsExt::from_mode(0o777))?;
    }
    assert!(
        nobody
            .run(master, "brine-key", &["-L"])?
            .stderr
            .contains("needs the grant")
    );
    assert!(master.console().contains("refused nobody"));
    Ok(())
}

#[test]
fn neither_a_ticket_nor_a_jobs_identity_widens_a_grant() -> Result {
    let acl = "external_auth: {pam: {ann: [{web1: [test.ping]}]}}\n";
    let lab = Lab::start_with(1, acl, &["web1", "web2"])?;
    let ann = log_in(&lab.masters[0], "ann")?;
    let roots = publish("web1", "grains.items");
    ask(&lab.masters[0], &Request::Publish(roots.clone()))?;
    let theft = Publish {
        job: roots.job,
        ..publish("web1", "test.ping")
    };
    assert!(is_denied(&ask_as(
        &lab.masters[0],
        &ann,
        Request::Publish(theft)
    )?));

    // Tickets as from a master that died before it recorded the job, when `web*` meant only web1.
    let backup = ask(&lab.masters[0], &Request::Backup { allow_stale: false })?;
    let own = ask_as(
        &lab.masters[0],
        &ann,
        Request::Publish(publish("web1", "test.ping")),
    )?;
    let (Response::Backup(backup), Response::Ticket(ticket)) = (&backup[0], &own[0]) else {
        panic!("{own:?}");
    };
    let resume = async |job: Publish| {
        let who = Identity {
            realm: Realm::External(Backend::Pam),
            name: "ann".into(),
            groups: Vec::new(),
            sudo_user: None,
        };
        let terms =
            ticket::Terms::new(who, "20260101000000000000".parse()?, Timestamp::now(), &job);
        let (master, key) = (&ticket.masters[0], ticket.cluster_key);
        let mut channel = tls::connect_to_cluster(master, ticket::PROTOCOL, key, 1 << 20).await?;
        channel
            .send(&terms.seal(&backup.root_key.derive("brine tickets", &[])))
            .await?;
        channel.send(&job).await?;
        Ok(channel.receive::<Response>().await?)
    };
    assert!(is_denied(&[block_on(resume(publish(
        "web*",
        "test.ping"
    )))?]));
    assert!(matches!(
        block_on(resume(publish("web1", "test.ping")))?,
        Response::Job { .. }
    ));
    Ok(())
}

#[test]
fn grants_hold_in_every_tier_and_the_branch_records_who_asked() -> Result {
    let acl = "external_auth: {pam: {'*': ['@key', {'eu/*': ['test.*']}]}}\norder_masters: True\n";
    let top = Lab::start_with(1, acl, &["web1"])?;
    let below =
        "syndic_acl: {'ann (pam)@lab': ['@key', {web2: [test.ping]}], '[!a]*@lab': [test.ping]}\n";
    let eu = Lab::start_with(1, below, &["web1", "web2"])?;
    let mut syndics = eu.syndics_below(&top, "eu", "syndic_manage_keys: True\n")?;
    syndics[0].start()?;
    top.accept_branch("eu")?;
    top.wait_for_roster(0, 3)?;
    let (master, ann) = (&top.masters[0], log_in(&top.masters[0], "ann")?);
    let outcomes = |target| -> Result<String> {
        let timeout = Some(Duration::from_secs(80));
        let request = Request::Publish(Publish {
            timeout,
            ..publish(target, "test.ping")
        });
        Ok(format!("{:?}", ask_as(master, &ann, request)?))
    };
    assert!(outcomes("web1")?.contains("on 1 of the 2 minions"));
    assert!(outcomes("web2")?.contains("Returned"));
    assert_eq!(outcomes("eu/*")?.matches("Refused").count(), 2);
    let jobs = eu.masters[0]
        .query("brine-run", &["jobs.list_jobs"])
        .to_string();
    assert_eq!(
        jobs.matches("ann (pam)@lab from above").count(),
        1,
        "{jobs}"
    );

    // The branch limits even the owner of the tier above.
    let ran = top.job(0, &[PATIENT, "web2", "cmd.run", "true"])?;
    assert_eq!(
        (cause(&ran.json()["web2"]), ran.code),
        (Some("refused"), Some(1))
    );
    let ran = master.run("brine-run", &["manage.versions"])?;
    assert!(ran.stderr.contains("its state is unknown"), "{ran:?}");
    // Nor does the identity of a job that the branch has run open its returns.
    let local = Publish {
        timeout: Some(Duration::from_secs(80)),
        ..publish("web2", "grains.items")
    };
    let ran = ask(&eu.masters[0], &Request::Publish(local.clone()))?;
    assert!(format!("{ran:?}").contains("Returned"));
    let theft = Publish {
        ttl: Duration::from_secs(3),
        timeout: Some(Duration::from_secs(3)),
        ..local
    };
    let stolen = format!("{:?}", ask(master, &Request::Publish(theft))?);
    assert!(!stolen.contains("Returned"), "{stolen}");

    let rotate = || Request::Keys {
        branch: "eu/".parse().ok(),
        request: brine_protocol::operator::KeyRequest::Rotate {
            request: brine_protocol::RequestId::random(),
        },
    };
    assert!(format!("{:?}", ask(master, &rotate())?).contains("permission denied"));
    assert!(matches!(
        ask_as(master, &ann, rotate())?[..],
        [.., Response::Done]
    ));
    let log = eu.masters[0].query("brine-key", &["--log"]);
    assert_eq!(
        log.as_array().unwrap().last().unwrap()["who"],
        "ann (pam)@lab from above"
    );
    assert!(
        eu.masters[0]
            .console()
            .contains("refused ann (pam)@lab from above")
    );
    Ok(())
}

#[test]
fn a_token_expires_and_a_master_without_a_quorum_honours_none() -> Result {
    let mut lab = Lab::start_with(2, "external_auth: {pam: {ann: ['@cluster']}}\n", &[])?;
    let lasting = log_in(&lab.masters[0], "ann")?;
    lab.masters[0].configure("token_expire: 2\n")?;
    lab.masters[0].start()?;
    lab.wait_for_keys(0, "minions", 0)?;
    let brief = log_in(&lab.masters[0], "ann")?;
    let status =
        |lab: &Lab, token| format!("{:?}", ask_as(&lab.masters[1], token, Request::Status));
    wait_until("the token to expire", || {
        status(&lab, &brief).contains("has expired")
    })?;
    assert!(status(&lab, &lasting).contains("Done"));
    lab.masters[0].kill();
    assert!(status(&lab, &lasting).contains("no quorum"));
    Ok(())
}

#[test]
fn check_config_finds_a_broken_grant() -> Result {
    let mut lab = Lab::empty()?;
    let ran = lab
        .add_master("publisher_acl: {ann: ['*']}\n")?
        .run("brine-master", &["--check-config"])?;
    assert!(
        ran.code == Some(1) && ran.stderr.contains("line 4, in the grants of \"ann\""),
        "{ran:?}"
    );
    Ok(())
}

#[test]
fn a_folder_with_secrets_is_never_opened_to_all_for_its_socket() -> Result {
    let mut lab = Lab::empty()?;
    let options = "publisher_acl: {ann: [test.ping]}\nsock_dir: /both\npki_dir: /both\n";
    let ran = lab.add_master(options)?.run("brine-master", &[])?;
    assert!(ran.stderr.contains("cannot also be pki_dir"), "{ran:?}");
    Ok(())
}

#[test]
fn as_root_each_step_has_the_rights_that_its_starter_has_then() -> Result {
    let (nobody, grants) = (User::named("nobody")?, |more| {
        format!("publisher_acl: {{nobody: [{{'@state': [orchestrate]}}, {more}]}}\n")
    });
    let mut lab = Lab::start(1, &["web1", "web2", "db"])?;
    lab.masters[0].configure(&grants("{'web*': [cmd.run]}"))?;
    lab.masters[0].start()?;
    lab.wait_for_attached(0, json!([3]))?;
    lab.ping(0, &["db", "web1", "web2"])?;
    let touch = format!("echo >> {}", lab.file("ran").display());
    let step = |target| {
        format!("{target}: {{salt.function: [name: cmd.run, tgt: {target}, arg: ['{touch}']]}}\n")
    };
    let steps = step("web1") + &step("db") + "key: {salt.wheel: [name: key.delete, match: db]}";
    lab.masters[0].serve(&[("salt/orch.sls", &steps)])?;
    let ran = nobody.run(&lab.masters[0], "brine-run", &["state.orch", "orch"])?;
    assert_eq!(
        (
            ran.stdout.matches("Result: False").count(),
            lab.starts("ran")
        ),
        (2, 1),
        "{ran:?}"
    );
    let steps = lab.masters[0].query(
        "brine-run",
        &[
            "jobs.list_jobs",
            "search_function=cmd.run",
            "search_user=nobody",
        ],
    );
    assert_eq!(steps.as_object().map(|steps| steps.len()), Some(1));

    let ran = nobody.run(
        &lab.masters[0],
        "brine",
        &[
            "--async",
            "-b1",
            "web*",
            "cmd.run",
            &lab.held_command("held"),
        ],
    )?;
    let jid = ran.stdout.split_whitespace().last().ok_or("no jid")?;
    lab.wait_for_starts("held", 1)?;
    lab.masters[0].configure(&grants("test.ping"))?;
    lab.masters[0].start()?;
    lab.release("held")?;
    let ended = crate::held::ending(&lab.masters[0], jid)?;
    assert!(
        ended["halted"]
            .to_string()
            .contains("no grant allows cmd.run"),
        "{ended}"
    );
    assert_eq!(lab.starts("held"), 1);
    Ok(())
}
