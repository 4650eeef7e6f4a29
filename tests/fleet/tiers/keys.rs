//! Who is a branch, and what a branch may say.

use brine_protocol::MinionKey;
use brine_protocol::branch::{Down, Question, Up};
use brine_protocol::login::{Hello, Reply};
use brine_protocol::operator::Response;
use brine_protocol::roster::Listing;
use brine_protocol::{Outcome, Return, Timestamp};
use brine_wire::{WireError, tls};

use super::*;
use crate::lab::{finish, wait_for_warning, wait_for_words};

#[test]
fn only_as_syndic_makes_a_branch() -> Result {
    let mut top = Lab::start(1, &[])?;
    let mut eu = Branch::offer(&top, "eu", Lab::start(3, &["a"])?, "")?;
    wait_for_words(&eu.syndics[0], "order_masters: True")?;
    top.masters[0].configure("order_masters: True\nauto_accept: True\n")?;
    top.masters[0].start()?;
    for syndic in &eu.syndics {
        wait_for_words(syndic, "brine-key --as-syndic -a eu")?;
    }
    for args in [&["-A"][..], &["-a", "eu"], &["-L"]] {
        let ran = top.masters[0].run("brine-key", &[&["-y"], args].concat())?;
        assert!(
            ran.stderr.contains("`brine-key --as-syndic -a eu`"),
            "{ran:?}"
        );
    }
    assert_eq!(
        top.keys(0),
        json!({ "minions": [], "minions_denied": [], "minions_pre": ["eu"], "minions_rejected": [] })
    );

    eu.syndics.iter_mut().for_each(Daemon::kill);
    top.accept_branch("eu")?;
    let ran = top.job(0, &["*", "test.ping"])?;
    assert_eq!(
        (causes(&ran), ran.code),
        (json!({ "eu/": "offline" }), Some(1))
    );
    eu.syndics[2].start()?;
    top.wait_for_roster(0, 1)?;
    top.ping(0, &["a"])?;

    let closed = top.masters[0].run("brine-key", &["--branch", "eu", "-L"])?;
    assert!(
        closed.code == Some(1) && closed.stderr.contains("syndic_manage_keys"),
        "{closed:?}"
    );

    // The pin is the cluster's, so a syndic that has never linked has it too.
    let stranger = Lab::start_with(1, UPPER, &[])?;
    let mut moved = eu.syndics_below(&stranger, "eu", "")?;
    moved[0].start()?;
    wait_for_words(&moved[0], "set `syndic_finger`")?;
    let finger = stranger.masters[0].query("brine-key", &["-F"])["local"]["master.pub"].clone();
    eu.syndics_below(&stranger, "eu", &format!("syndic_finger: {finger}\n"))?;
    moved[0].start()?;
    stranger.wait_for_state(0, "eu", "minions_pre")
}

#[test]
fn revoked_holds_across_tiers_and_each_cluster_rotates_alone() -> Result {
    let top = Lab::start_with(3, UPPER, &["hq"])?;
    let mut eu = Branch::start(&top, "eu", 1, &[])?;
    let mut rack = Branch::start(&eu, "rack7", 1, &["a", "b"])?;
    let epochs = |eu: &Lab, rack: &Lab| [top.epoch(0), eu.epoch(0), rack.epoch(0)];

    // The link is at the first upper master, and the operator at another.
    rack.enrol("c", 0, "minions_pre")?;
    assert_eq!(
        top.masters[1].query("brine-key", &["--branch", "eu/rack7", "-l", "pre"]),
        json!({ "minions_pre": ["c"] })
    );
    top.key(1, &["--branch", "eu/rack7", "-a", "c"])?;
    top.ping(1, &["a", "b", "c", "hq"])?;
    top.key(2, &["--branch", "eu/rack7", "-d", "c"])?;
    top.ping(2, &["a", "b", "hq"])?;
    assert_eq!(epochs(&eu, &rack), [1, 1, 2]);
    let log = rack.masters[0].query("brine-key", &["--log", "c"]);
    let delete = log
        .as_array()
        .unwrap()
        .iter()
        .find(|line| line["event"] == "KeyDeleted")
        .unwrap();
    assert!(
        delete["who"].as_str().unwrap().ends_with("@lab from above"),
        "{delete}"
    );

    // The top has not heard of this delete, nor of the accept after it.
    eu.syndics[0].kill();
    rack.key(0, &["-d", "b"])?;
    let waiting = top.spawn_job(
        0,
        &[PATIENT, "-L", "a,b", "cmd.run", &top.held_command("job")],
    )?;
    wait_until("the job", || {
        top.masters[0].query("brine-run", &["jobs.list_jobs", "search_function=cmd.run"])
            != json!({})
    })?;
    rack.wait_for_state(0, "b", "minions_pre")?;
    rack.key(0, &["-a", "b"])?;
    rack.ping(0, &["a", "b"])?;
    top.release("job")?;
    eu.syndics[0].start()?;
    assert_eq!(
        (causes(&finish(waiting)?), top.starts("job")),
        (json!({ "a": "done", "b": "revoked" }), 1)
    );

    top.key(1, &["-d", "eu"])?;
    top.ping(0, &["hq"])?;
    assert_eq!(epochs(&eu, &rack), [2, 1, 3]);
    top.wait_for_state(0, "eu", "minions_pre")?;
    eu.ping(0, &["a", "b"])
}

#[tokio::test]
async fn confined_holds_for_a_branch() -> Result {
    let mut top = Lab::start_with(1, UPPER, &["hq"])?;
    let mut us = Branch::start(&top, "us", 1, &["victim"])?;
    top.wait_for_roster(0, 2)?;
    top.minions[0].kill();
    us.minions[0].kill();
    top.wait_for_attached(0, json!([0]))?;
    us.wait_for_attached(0, json!([0]))?;

    let key = MinionKey::generate(2048)?;
    let (mut link, binding, cluster) = tls::connect_to_log_in::<WireError>(
        tokio::net::TcpStream::connect((top.address(0), 4506)).await?,
        brine_protocol::login::PROTOCOL,
        tls::HANDSHAKE_LIMIT,
        |_| Ok(()),
    )
    .await?;
    link.send(&Hello::new("eu/".parse()?, &key, &binding, false, 0)?)
        .await?;
    top.accept_branch("eu")?;
    while !matches!(link.receive().await?, Reply::Linked) {}
    link.send(&Up::Open {
        level: brine_protocol::Level::ONE,
        identity: key.public().fingerprint(),
        master: cluster.fingerprint().to_string(),
    })
    .await?;
    let changes = vec![(
        "own".parse()?,
        Some(Listing::Minion {
            notes: Default::default(),
            since: 1,
            grains: None,
        }),
    )];
    link.send(&Up::Roster {
        changes,
        is_last: true,
    })
    .await?;
    top.wait_for_roster(0, 3)?;

    let waiting = top.spawn_job(0, &["-t6", "*", "cmd.run", "true"])?;
    loop {
        match link.receive().await? {
            Down::Pulse { clock: echo, .. } => {
                link.send(&Up::Pulse {
                    level: brine_protocol::Level::ONE,
                    echo,
                    clock: Timestamp::now(),
                    has_quorum: true,
                })
                .await?
            }
            Down::Ask(id, Question::Follow(job)) => {
                assert_eq!(job.targets, [("own".parse()?, 1).into()]);
                let claim = |path: &str| {
                    (
                        path.parse().unwrap(),
                        Outcome::Returned(Return::new(&"forged".into(), 0, 100)),
                    )
                };
                for response in [
                    Response::Outcomes(
                        ["hq", "victim", "us/victim", "us/", "own"]
                            .map(claim)
                            .into(),
                    ),
                    Response::Done,
                ] {
                    link.send(&Up::Answer(id, response)).await?;
                }
                break;
            }
            other => panic!("{other:?}"),
        }
    }
    assert_eq!(
        causes(&finish(waiting)?),
        json!({ "hq": "offline", "own": "forged", "victim": "offline" })
    );
    Ok(())
}

#[test]
fn a_delete_that_misses_a_branchs_minion_fails_and_a_lost_link_shows_at_both_ends() -> Result {
    let top = Lab::start_with(1, &format!("{UPPER}metrics_port: 9100\n"), &["web1"])?;
    let mut eu = Branch::start(&top, "eu", 1, &["web9"])?;
    top.wait_for_roster(0, 2)?;
    for glob in ["web9", "web*"] {
        let ran = top.masters[0].run("brine-key", &["-y", "-d", glob])?;
        let advice = "`brine-key --branch eu -d web9`";
        assert!(
            ran.code == Some(1) && ran.stderr.contains(advice),
            "{ran:?}"
        );
        assert_eq!(ran.stdout.contains("web1"), glob == "web*", "{ran:?}");
    }

    // The master reads `syndic_master` at its start.
    eu.masters[0].start()?;
    wait_until("the link", || eu.masters[0].status()["uplinks"] == 1)?;
    wait_for_syndics(&top, 0, "eu", 1)?;
    assert_eq!(
        top.masters[0].status()["branches"],
        json!([{"name": "eu", "links": 1}])
    );
    eu.syndics[0].kill();
    wait_for_warning(&top.masters[0], "the branch eu has no link")?;
    wait_for_warning(&eu.masters[0], "no link to the tier above")?;
    let metrics = crate::operations::get(&top, 0, "/metrics")?;
    assert!(
        metrics.contains("brine_branch_links{branch=\"eu\"} 0"),
        "{metrics}"
    );
    Ok(())
}
