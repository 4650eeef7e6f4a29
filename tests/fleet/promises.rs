//! One test for each promise, by its name.

use std::sync::Arc;
use std::time::Duration;

use brine_lab::wait_until;
use brine_protocol::login::{Reply, Wait};
use brine_protocol::session::{Announcement, Broadcast, Down, Order, Up, subject};
use brine_protocol::{Call, Completion, Jid, JobId, Return, Secret, SigningKey, Timestamp};
use brine_wire::nats::BusConnection;
use futures_util::{FutureExt, StreamExt};
use nix::sys::signal::Signal;
use serde_json::json;

use crate::Result;
use crate::insider::{Insider, SLOW_HEARTBEATS, key_of, knock};
use crate::lab::{Lab, PATIENT, cause, each, finish, logins};

#[test]
fn durable() -> Result {
    let mut lab = Lab::start(3, &["kept", "gone"])?;
    lab.minions[1].kill();
    let leader = lab.leader(0)?;
    lab.key(leader, &["-d", "gone"])?;
    lab.masters[leader].wipe()?;
    let survivor = (leader + 1) % 3;
    lab.wait_for_keys(survivor, "minions", 1)?;
    assert_eq!(lab.keys(survivor)["minions"], json!(["kept"]));

    lab.key(survivor, &["-r", "kept", "--include-accepted"])?;
    lab.minions[0].kill();
    lab.masters.iter_mut().for_each(|master| master.kill());
    lab.masters
        .iter_mut()
        .try_for_each(|master| master.start())?;
    for master in 0..3 {
        lab.wait_for_keys(master, "minions", 0)?;
        let keys = lab.keys(master);
        assert_eq!(
            (&keys["minions"], &keys["minions_rejected"]),
            (&json!([]), &json!(["kept"]))
        );
        assert_eq!(lab.epoch(master), 3);
    }
    Ok(())
}

#[test]
fn linearizable() -> Result {
    let mut lab = Lab::start(3, &["web1"])?;
    lab.minions[0].kill();
    let changes = [("-r", "minions_rejected"), ("-a", "minions")];
    for (round, (change, state)) in (0..6).zip(changes.into_iter().cycle()) {
        // The reader sleeps through the change, and is asked as it wakes. It may be the leader.
        let (writer, reader) = (round % 3, (round + 1) % 3);
        lab.masters[reader].signal(Signal::SIGSTOP)?;
        lab.key(writer, &[change, "web1", "--include-all"])?;
        let read = lab.masters[reader]
            .command("brine-key", &["-L", "--out=json"])
            .spawn()?;
        lab.masters[reader].signal(Signal::SIGCONT)?;
        assert_eq!(
            finish(read)?.json()[state],
            json!(["web1"]),
            "round {round}"
        );
    }

    let leader = lab.leader(0)?;
    for other in [1, 2] {
        lab.masters[(leader + other) % 3].kill();
    }
    let ran = lab.masters[leader].run("brine-key", &["-L"])?;
    assert!(
        ran.code == Some(1) && ran.stdout.is_empty() && ran.stderr.contains("no quorum"),
        "{ran:?}"
    );
    Ok(())
}

#[test]
fn any_master() -> Result {
    let mut lab = Lab::start(3, &["web1"])?;
    let options = lab.cluster_options(3);
    lab.add_master(&options)?.start()?;
    lab.wait_for_keys(3, "minions", 1)?;
    let pin = lab.minions[0].pki_dir().join("minion_master.pub");
    let pinned = std::fs::read(&pin)?;
    for master in (0..4).rev() {
        lab.minions[0].configure(&format!("master: {}", lab.address(master)))?;
        lab.minions[0].start()?;
        lab.wait_for_attached(0, (0..4).map(|at| usize::from(at == master)).collect())?;
        lab.ping((master + 1) % 4, &["web1"])?;
    }
    assert_eq!(std::fs::read(&pin)?, pinned);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn revoked() -> Result {
    let mut lab = Lab::start_with(3, SLOW_HEARTBEATS, &["thief", "tap", "web1"])?;
    let leader = lab.leader(0)?;
    let (lagging, address) = ((leader + 1) % 3, lab.address((leader + 1) % 3));
    let mut thief = Insider::replace(&mut lab.minions[0], address).await?;
    // An accepted minion hears every broadcast, so this one stands for a tap on the wire.
    let mut tap = Insider::replace(&mut lab.minions[1], address).await?;
    let (old, signer) = (thief.grant.aes_key.clone(), thief.grant.broadcast_signer);
    let standby = loop {
        if let Down::Standby(standby) = thief.hear().await?.unwrap() {
            break standby.grant;
        }
    };
    // A smaller job would not be broadcast.
    let [before, after] = ["before", "after"].map(|word| word.repeat(200));
    lab.publish(leader, &["*", "test.echo", &before])?;
    for insider in [&mut thief, &mut tap] {
        let order = insider
            .hear_broadcast()
            .await?
            .unwrap()
            .open(&old.key, &signer)?
            .order;
        assert_eq!(order.call.args, [json!(before)]);
        insider
            .say(&Up::Completed(order.job, Completion::Interrupted))
            .await?;
        insider.round_trip().await?;
    }

    // The thief's master learns of the delete and of the jobs after it all at once.
    lab.masters[lagging].signal(Signal::SIGSTOP)?;
    lab.key(leader, &["-d", "thief"])?;
    lab.publish(leader, &["*", "test.echo", &after])?;
    lab.publish(leader, &["-L", "thief,web1", "test.echo", "after"])?;
    lab.publish(leader, &["*", "test.echo", "after"])?;
    lab.masters[lagging].signal(Signal::SIGCONT)?;

    let tapped = tap.hear_broadcast().await?.unwrap();
    assert_eq!(tapped.epoch(), old.epoch.next());
    assert!(tapped.open(&old.key, &signer).is_err());
    while let Some(message) = thief.hear().await? {
        match message {
            // A standby holds no AES key.
            Down::Dismissed(_) | Down::Standby(_) => {}
            // Jobs from before the delete, the lab's first ping among them, may be sent again.
            Down::Job(order) if !json!(order.call.args).to_string().contains("after") => {}
            other => panic!("a deleted minion was sent {other:?}"),
        }
    }
    while let Some(broadcast) = thief.hear_broadcast().await? {
        assert!(broadcast.open(&old.key, &signer).is_err());
    }

    assert!(BusConnection::open(&tap.grant.bus, 1).await.is_ok());
    let refusal = BusConnection::open(&thief.grant.bus, 1)
        .await
        .err()
        .unwrap();
    assert!(
        refusal.to_string().contains("authorization violation"),
        "{refusal}"
    );
    for master in 0..3 {
        lab.wait_for_keys(master, "minions", 2)?;
        let reply = knock(lab.address(master), "thief", &key_of(&lab.minions[0])?).await?;
        assert!(matches!(reply, Reply::Wait(Wait::Pending)), "{reply:?}");
    }
    let refusal = Insider::attach(standby).await.err().unwrap();
    assert!(
        !refusal.is::<tokio::time::error::Elapsed>(),
        "the other bus throws it out"
    );
    Ok(())
}

#[test]
fn quiet_rotation() -> Result {
    let stayers = ["a", "b", "c"];
    let lab = Lab::start(3, &["a", "b", "c", "leaver"])?;
    let job = lab.spawn_job(1, &[PATIENT, "?", "cmd.run", &lab.held_command("job")])?;
    lab.wait_for_starts("job", 3)?;
    lab.key(2, &["-d", "leaver"])?;
    lab.ping(0, &stayers)?;
    lab.release("job")?;

    assert_eq!(finish(job)?.json(), each(&stayers, "done"));
    assert_eq!(lab.epoch(0), 2);
    // A session has one login and one connection, so neither was repeated.
    assert_eq!(
        lab.minions[..3].iter().map(logins).collect::<Vec<_>>(),
        [1, 1, 1]
    );
    Ok(())
}

#[test]
fn once() -> Result {
    let mut lab = Lab::start(3, &["restarted", "moved", "late"])?;
    lab.minions[2].kill();
    let jid = lab.publish(0, &["--ttl=600", "*", "cmd.run", &lab.held_command("job")])?;
    lab.wait_for_starts("job", 2)?;

    // Each of these has the job sent again, well within its deadline.
    lab.minions[0].start()?;
    lab.masters[1].kill();
    lab.minions[2].start()?;
    lab.wait_for_starts("job", 3)?;
    lab.release("job")?;
    wait_until("both returns", || {
        ["moved", "late"].map(|id| lab.look_up(0, &jid)[id].take()) == ["done", "done"]
    })?;
    lab.minions
        .iter_mut()
        .try_for_each(|minion| minion.start())?;
    let later = lab.job(2, &[PATIENT, "*", "cmd.run", "true"])?;

    assert_eq!(later.code, Some(0), "{later:?}");
    assert_eq!(
        cause(&lab.look_up(0, &jid)["restarted"]),
        Some("interrupted")
    );
    assert_eq!(lab.starts("job"), 3);
    Ok(())
}

#[test]
fn accounted() -> Result {
    let ids = ["crashed", "cut-off", "deleted", "down", "slow", "frozen"];
    let mut lab = Lab::start_with(3, SLOW_HEARTBEATS, &ids)?;
    lab.minions[3].kill();
    lab.wait_for_attached(0, json!([1, 2, 2]))?;
    lab.minions[5].signal(Signal::SIGSTOP)?;
    let targets = ids.join(",") + ",typo";
    let jid = lab.publish(
        0,
        &[
            "--ttl=6",
            "-L",
            &targets,
            "cmd.run",
            &lab.held_command("job"),
        ],
    )?;
    lab.wait_for_starts("job", 4)?;
    lab.minions[0].start()?;
    lab.key(0, &["-d", "deleted"])?;
    lab.masters[1].signal(Signal::SIGSTOP)?;

    let account = |lab: &Lab| {
        let shown = lab.look_up(2, &jid);
        targets
            .split(',')
            .map(|id| {
                cause(&shown[id])
                    .or(shown[id].as_str())
                    .unwrap_or("?")
                    .to_owned()
            })
            .collect::<Vec<_>>()
    };
    // "cut-off" and "slow" are on the master that hangs.
    let expected = [
        "interrupted",
        "unreachable",
        "revoked",
        "offline",
        "unreachable",
        "unreachable",
        "unknown",
    ];
    wait_until("the deadline", || account(&lab) == expected)?;
    lab.masters[1].signal(Signal::SIGCONT)?;
    let expected = [
        "interrupted",
        "running",
        "revoked",
        "offline",
        "running",
        "unreachable",
        "unknown",
    ];
    wait_until("the master to wake", || account(&lab) == expected)?;
    lab.release("job")?;
    let expected = [
        "interrupted",
        "done",
        "revoked",
        "offline",
        "done",
        "unreachable",
        "unknown",
    ];
    wait_until("the late returns", || account(&lab) == expected)?;

    // Those that missed the deadline do not run it when they are back.
    lab.minions[5].signal(Signal::SIGCONT)?;
    lab.minions[3].start()?;
    assert_eq!(
        lab.job(0, &[PATIENT, "*", "cmd.run", "true"])?.code,
        Some(0)
    );
    assert_eq!(lab.starts("job"), 4);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn confined() -> Result {
    let mut lab = Lab::start_with(1, SLOW_HEARTBEATS, &["spy", "web1", "down"])?;
    lab.minions[2].kill();
    let address = lab.address(0);
    let mut spy = Insider::replace(&mut lab.minions[0], address).await?;

    // It cannot read a job for another, or that job's return.
    let mut taps = Vec::new();
    for wanted in [">", "brine.>", "brine.down.*", subject::EVERY_UP, "$SYS.>"] {
        taps.push(spy.bus.client.subscribe(wanted).await?);
    }
    spy.round_trip().await?;
    assert_eq!(
        lab.job(0, &[PATIENT, "web*", "test.echo", "secret"])?
            .json(),
        each(&["web1"], "secret")
    );
    assert!(spy.round_trip().await?.is_empty());

    // It cannot publish, although it holds the AES key.
    let call = Call {
        function: "cmd.run".into(),
        args: vec![json!(lab.held_command("forged"))],
        ..Call::default()
    };
    let (now, aes_key) = (Timestamp::now(), &spy.grant.aes_key);
    let order = Order {
        marked_read_only: false,
        needs: brine_protocol::Level::ONE,
        revisions: Vec::new(),
        job: JobId::random(),
        jid: Jid::next(now, 0, None),
        call: Arc::new(call),
        deadline: now.plus(Duration::from_secs(600)),
    };
    let forged = Broadcast::new(
        &Announcement {
            order,
            attached: u64::MAX,
        },
        aes_key,
        &SigningKey::from_seed(&Secret::random()),
    );
    spy.bus
        .client
        .publish(subject::BROADCAST, forged.encode().into())
        .await?;
    spy.round_trip().await?;
    for heard in taps.iter_mut().chain([&mut spy.broadcasts]) {
        assert!(heard.next().now_or_never().flatten().is_none());
    }

    // Whatever it answers counts for itself alone, and once.
    let job = lab.spawn_job(0, &["-t4", "-L", "spy,down", "cmd.run", "true"])?;
    let Some(Down::Job(order)) = spy.hear().await? else {
        panic!("the spy is a target")
    };
    for claim in ["first", "for down"] {
        spy.say(&Up::Completed(
            order.job,
            Completion::Returned(Return::new(&json!(claim), 0, 100)),
        ))
        .await?;
    }
    spy.bus
        .client
        .publish(subject::up(spy.session.id()), "garbage".into())
        .await?;
    let shown = finish(job)?.json();
    assert_eq!(
        (&shown["spy"], cause(&shown["down"])),
        (&json!("first"), Some("offline"))
    );

    // Nor does its key open another's id.
    let reply = knock(address, "down", &key_of(&lab.minions[0])?).await?;
    assert!(
        matches!(reply, Reply::Wait(Wait::Denied { .. })),
        "{reply:?}"
    );
    assert_eq!(
        lab.job(0, &[PATIENT, "web1", "cmd.run", "true"])?.code,
        Some(0)
    );
    assert_eq!(lab.starts("forged"), 0);
    Ok(())
}
