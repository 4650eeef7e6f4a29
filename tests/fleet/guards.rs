//! Guards that must hold whatever the host was like before, and whoever knocks.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use brine_protocol::login::BusAccess;
use brine_wire::nats::BusConnection;
use serde_json::json;

use crate::Result;
use crate::insider::{Insider, SLOW_HEARTBEATS};
use crate::lab::{Lab, fingerprint, wait_for_warning, wait_for_words};

#[test]
fn no_policy_accepts_a_deleted_key_again_but_a_new_one() -> Result {
    let mut lab = Lab::start_with(1, "auto_accept: True\n", &[])?;
    let minion = lab.enrol("web1", 0, "minions")?;
    lab.key(0, &["-d", "web1"])?;
    lab.wait_for_state(0, "web1", "minions_pre")?;
    assert_eq!(lab.keys(0)["minions"], json!([]));

    lab.minions[minion].kill();
    lab.key(0, &["-d", "web1"])?;
    let rebuilt = lab.enrol("web1", 0, "minions")?;
    let accepted = &lab.masters[0].query("brine-key", &["-f", "web1"])["minions"]["web1"];
    assert_eq!(*accepted, fingerprint(&lab.minions[rebuilt]));
    Ok(())
}

#[test]
fn the_stores_are_private_in_folders_that_were_open() -> Result {
    let mut lab = Lab::empty()?;
    let data = lab.add_master("")?.dir.join("var/lib/brine/master");
    let stores = ["ledger", "jobs"].map(|store| data.join(store));
    for store in &stores {
        fs::create_dir_all(store)?;
        fs::set_permissions(store, Permissions::from_mode(0o755))?;
    }
    lab.masters[0].start()?;
    lab.wait_for_keys(0, "minions", 0)?;
    for store in stores {
        assert_eq!(
            store.metadata()?.permissions().mode() & 0o077,
            0,
            "{store:?}"
        );
    }
    Ok(())
}

#[test]
fn a_list_of_names_in_a_folder_that_anyone_can_write_admits_nobody() -> Result {
    let mut lab = Lab::empty()?;
    let folder = lab.file("open");
    fs::create_dir_all(folder.join("closed"))?;
    fs::write(folder.join("closed/autosign"), "web*\n")?;
    fs::set_permissions(&folder, Permissions::from_mode(0o777))?;
    let options = format!("autosign_file: {}/closed/autosign\n", folder.display());
    lab.add_master(&options)?.start()?;
    lab.enrol("web1", 0, "minions_pre")?;
    wait_for_warning(&lab.masters[0], "open is world-writable")
}

#[tokio::test]
async fn the_bus_reads_no_token_without_a_client_certificate() -> Result {
    let mut lab = Lab::start_with(1, SLOW_HEARTBEATS, &["a"])?;
    let address = lab.address(0);
    let insider = Insider::replace(&mut lab.minions[0], address).await?;
    let without = BusAccess {
        client_certificate: String::new(),
        ..insider.grant.bus.clone()
    };
    assert!(BusConnection::open(&without, 1).await.is_err());
    assert!(BusConnection::open(&insider.grant.bus, 1).await.is_ok());
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_minion_that_hoards_connections_to_the_bus_loses_them_all() -> Result {
    let mut lab = Lab::start_with(1, SLOW_HEARTBEATS, &["a", "b"])?;
    let address = lab.address(0);
    let mut insider = Insider::replace(&mut lab.minions[0], address).await?;
    let mut hoard = Vec::new();
    for _ in 0..20 {
        hoard.extend(BusConnection::open(&insider.grant.bus, 1).await);
    }
    wait_for_words(&lab.masters[0], "a has over 16 connections")?;
    while insider.hear().await?.is_some() {}
    assert_eq!(
        lab.job(0, &["-t80", "b", "test.ping"])?.json(),
        json!({"b": true})
    );
    Ok(())
}
