//! The life of a key, and what goes wrong with keys in the field.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use brine_lab::wait_until;
use serde_json::json;
use tokio::net::{TcpListener, TcpStream};

use crate::Result;
use crate::lab::{Lab, PATIENT, each, fingerprint, wait_for_words};

#[test]
fn masters_that_were_down_or_are_new_list_the_same_keys_and_serve_the_same_minions() -> Result {
    let mut lab = Lab::start(3, &["old", "gone"])?;
    lab.masters[0].kill();
    lab.minions[1].kill();
    lab.enrol("new", 1, "minions_pre")?;
    lab.key(2, &["-a", "new"])?;
    lab.key(1, &["-d", "gone"])?;
    let options = lab.cluster_options(3);
    lab.add_master(&options)?.start()?;
    lab.masters[0].start()?;

    let expected = json!({"minions": ["new", "old"], "minions_pre": [], "minions_rejected": [], "minions_denied": []});
    for master in [3, 0, 1, 2] {
        lab.wait_for_keys(master, "minions", 0)?;
        assert_eq!(lab.keys(master), expected);
        lab.ping(master, &["new", "old"])?;
    }
    Ok(())
}

#[test]
fn a_change_on_a_follower_shows_in_the_next_read_anywhere_and_in_the_log() -> Result {
    let mut lab = Lab::start(3, &[])?;
    lab.enrol("web1", 0, "minions_pre")?;
    lab.minions[0].kill();
    let follower = (lab.leader(0)? + 1) % 3;
    for (change, expected) in [
        ("-a", vec!["minions"]),
        ("-r", vec!["minions_rejected"]),
        ("-d", vec![]),
    ] {
        lab.key(follower, &[change, "web1", "--include-all"])?;
        for master in 0..3 {
            let keys = lab.keys(master);
            let states = keys
                .as_object()
                .unwrap()
                .iter()
                .filter(|(_, ids)| **ids == json!(["web1"]));
            assert_eq!(states.map(|(state, _)| state).collect::<Vec<_>>(), expected);
        }
    }

    let log = lab.masters[0].query("brine-key", &["--log", "web1"]);
    let field = |name: &str| {
        log.as_array()
            .unwrap()
            .iter()
            .map(|event| event[name].clone())
            .collect::<Vec<_>>()
    };
    assert_eq!(
        field("event"),
        [
            "KeyRequested",
            "KeyAccepted",
            "KeyRejected",
            "AesRotated",
            "KeyDeleted"
        ]
    );
    let operator = nix::unistd::User::from_uid(nix::unistd::Uid::current())?
        .unwrap()
        .name;
    assert_eq!(
        (&field("who")[1], &field("master")[1]),
        (&json!(operator), &json!(lab.address(follower)))
    );
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn behind_one_round_robin_address_minions_meet_one_identity_while_a_master_joins() -> Result {
    let mut lab = Lab::start(3, &[])?;
    let (balancer, masters) = (
        TcpListener::bind((lab.address(9), 4506)).await?,
        [3, 0, 1, 2].map(|at| lab.address(at)),
    );
    tokio::spawn(async move {
        for master in masters.into_iter().cycle() {
            let (mut near, _) = balancer.accept().await.unwrap();
            tokio::spawn(async move {
                tokio::io::copy_bidirectional(
                    &mut near,
                    &mut TcpStream::connect((master, 4506)).await?,
                )
                .await
            });
        }
    });

    // Without the other masters the joiner cannot catch up, and must not answer from an empty ledger.
    lab.masters.iter_mut().for_each(|master| master.kill());
    let options = lab.cluster_options(3);
    lab.add_master(&options)?.start()?;
    let ids = ["a", "b", "c", "d"];
    for id in ids {
        lab.add_minion(id, 9, "acceptance_wait_time: 0.5")?
            .start()?;
    }
    for minion in &lab.minions {
        wait_for_words(minion, "cannot log in")?;
        assert!(!minion.pki_dir().join("minion_master.pub").exists());
    }
    let ran = lab.masters[3].run("brine-key", &["-L", "--allow-stale"])?;
    assert!(
        ran.code == Some(1) && ran.stderr.contains("no cluster yet"),
        "{ran:?}"
    );

    lab.masters[..3]
        .iter_mut()
        .try_for_each(|master| master.start())?;
    lab.wait_for_keys(3, "minions_pre", 4)?;
    lab.key(3, &["-A"])?;
    lab.ping(3, &ids)?;
    let identity = fs::read(lab.masters[3].pki_dir().join("master.pub"))?;
    for minion in &lab.minions {
        assert_eq!(
            fs::read(minion.pki_dir().join("minion_master.pub"))?,
            identity
        );
    }
    Ok(())
}

#[test]
fn a_reinstalled_host_is_denied_until_its_key_takes_the_place_of_the_old() -> Result {
    let mut lab = Lab::start(1, &["web1"])?;
    lab.enrol("web1", 0, "minions_denied")?;
    let [old, new] = [0, 1].map(|minion| fingerprint(&lab.minions[minion]));
    let answering = |lab: &Lab| Result::Ok(lab.job(0, &[PATIENT, "web1", "key.finger"])?.json());
    let listed = lab.masters[0].query("brine-key", &["-f", "web1"]);
    assert_eq!(
        listed,
        json!({"minions": {"web1": old}, "minions_denied": {"web1": new}})
    );
    wait_for_words(
        &lab.minions[1],
        &format!("this key ({new}) is denied, because another ({old})"),
    )?;
    assert_eq!(answering(&lab)?, json!({"web1": old}));

    lab.minions[1].kill();
    lab.key(0, &["-d", "web1", "--only-denied"])?;
    assert_eq!(
        (lab.keys(0)["minions_denied"].take(), lab.epoch(0)),
        (json!([]), 1)
    );
    assert_eq!(answering(&lab)?, json!({"web1": old}));

    lab.minions[1].start()?;
    lab.wait_for_state(0, "web1", "minions_denied")?;
    lab.key(0, &["-a", "web1", "--include-denied"])?;
    assert_eq!((answering(&lab)?, lab.epoch(0)), (json!({"web1": new}), 2));
    Ok(())
}

#[test]
fn a_damaged_key_file_stops_that_minion_alone_and_is_left_as_it_is() -> Result {
    let mut lab = Lab::start(1, &["hurt", "fine"])?;
    let path = lab.minions[0].pki_dir().join("minion.pem");
    let whole = fs::read(&path)?;
    assert_eq!(path.metadata()?.permissions().mode() & 0o777, 0o600);
    for (length, cause) in [
        (0, "it is empty"),
        (whole.len() / 2, "it is not a whole, valid key"),
    ] {
        fs::write(&path, &whole[..length])?;
        lab.minions[0].start()?;
        assert_eq!(lab.minions[0].wait_for_exit()?.code(), Some(1));
        assert!(
            lab.minions[0]
                .console()
                .contains(&format!("minion.pem: {cause}"))
        );
        assert_eq!(fs::read(&path)?.len(), length);
    }
    fs::write(&path, whole)?;
    lab.minions[0].start()?;
    lab.ping(0, &["hurt", "fine"])
}

#[test]
fn odd_ids_are_kept_apart_or_refused() -> Result {
    let ids = ["web", "Web", "web 1", "web.1", "web.>", ">", "007"];
    let mut lab = Lab::start(1, &ids)?;
    for id in ids {
        assert_eq!(
            lab.job(0, &[PATIENT, id, "grains.items"])?.json()[id]["id"],
            id
        );
    }
    lab.key(0, &["-d", "web.>"])?;
    assert_eq!(
        lab.job(0, &[PATIENT, "web?*", "test.ping"])?.json(),
        each(&["web 1", "web.1"], true)
    );

    for (id, character) in [("web*", "'*'"), ("../web", "'/'"), ("a,b", "','")] {
        let minion = lab.add_minion(id, 0, "")?;
        minion.start()?;
        assert_eq!(minion.wait_for_exit()?.code(), Some(1));
        assert!(
            minion.console().contains(&format!("holds {character}")),
            "{}",
            minion.console()
        );
    }
    Ok(())
}

#[test]
fn a_deleted_minion_is_pending_again_and_a_rejected_one_exits_unless_told_to_wait() -> Result {
    let mut lab = Lab::start(1, &["quits"])?;
    lab.key(0, &["-d", "quits"])?;
    lab.add_minion("waits", 0, "rejected_retry: True")?
        .start()?;
    lab.wait_for_keys(0, "minions_pre", 2)?;

    lab.key(0, &["-R"])?;
    assert_eq!(lab.minions[0].wait_for_exit()?.code(), Some(77));
    assert!(
        lab.minions[0]
            .console()
            .contains("the masters have rejected the id quits")
    );
    wait_for_words(&lab.minions[1], "the id waits is rejected")?;
    lab.key(0, &["-a", "waits", "--include-rejected"])?;
    lab.ping(0, &["waits"])
}

#[test]
fn a_minion_refuses_another_cluster_until_it_is_pinned_anew() -> Result {
    let mut lab = Lab::start(1, &["web1"])?;
    lab.masters[0].wipe()?;
    lab.masters[0].start()?;
    let pin = lab.minions[0].pki_dir().join("minion_master.pub");
    wait_for_words(&lab.minions[0], "minion_master.pub to pin the new one")?;
    assert_eq!(lab.keys(0)["minions_pre"], json!([]));
    fs::remove_file(pin)?;
    lab.wait_for_state(0, "web1", "minions_pre")
}

#[test]
fn master_finger_admits_only_the_cluster_that_it_names() -> Result {
    let mut lab = Lab::start(1, &[])?;
    let right = lab.masters[0].query("brine-key", &["-F"])["local"]["master.pub"].take();
    lab.add_minion(
        "wrong",
        0,
        &format!("master_finger: '{}'", ["ab"; 32].join(":")),
    )?
    .start()?;
    lab.add_minion("right", 0, &format!("master_finger: {right}"))?
        .start()?;
    wait_for_words(
        &lab.minions[0],
        &format!("its cluster's key is {}", right.as_str().unwrap()),
    )?;
    wait_until("the right one alone", || {
        lab.keys(0)["minions_pre"] == json!(["right"])
    })?;
    assert!(!lab.minions[0].pki_dir().join("minion_master.pub").exists());
    Ok(())
}
