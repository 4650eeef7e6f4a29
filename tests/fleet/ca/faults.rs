//! The CA while masters die.

use std::collections::BTreeSet;
use std::thread;

use brine_lab::{wait_for, wait_until};
use nix::sys::signal::Signal;

use super::Ca;
use crate::Result;

fn after<'a>(text: &'a str, label: &str) -> impl Iterator<Item = &'a str> {
    text.split(label)
        .skip(1)
        .filter_map(|rest| rest.trim_start().lines().next())
}

#[test]
fn a_crl_that_nears_its_end_is_signed_again_early_across_a_change_of_leader() -> Result {
    let mut ca = Ca::start(3, "ca_crl_ttl: 40\n")?;
    ca.certify("web1")?;
    let leader = ca.leader(0)?;
    let [first, second] = [1, 2].map(|step| (leader + step) % 3);
    ca.must(first, "revoke --certname web1")?;
    let number = |text: &str| {
        after(text, "CRL Number:")
            .next()
            .unwrap()
            .parse::<u64>()
            .unwrap()
    };
    let old = ca.crl(first)?;
    std::fs::copy(ca.file("crl.pem"), ca.file("old.pem"))?;

    ca.masters[leader].kill();
    ca.wait_for_keys(second, "minions", 0)?;
    wait_until("a new CRL", || {
        ca.crl(second).is_ok_and(|new| number(&new) > number(&old))
    })?;
    let with_old = ca.try_openssl("verify -crl_check -CAfile ca.pem -CRLfile old.pem web1.crt")?;
    assert!(
        !with_old.stderr.contains("expired"),
        "the old one had run out: {with_old:?}"
    );
    let new = ca.crl(first)?;
    assert!(
        number(&new) > number(&old) && after(&new, "Next Update:").ne(after(&old, "Next Update:"))
    );
    assert!(ca.is_revoked(first, "web1.crt")?);
    Ok(())
}

#[test]
fn all_masters_sign_and_revoke_at_once_while_the_leader_is_killed() -> Result {
    const HOSTS: usize = 18;
    let mut ca = Ca::start(3, "")?;
    let names: Vec<_> = (0..HOSTS).map(|n| format!("host{n}")).collect();
    for (n, name) in names.iter().enumerate() {
        assert_eq!(ca.request(n % 3, name, "")?, 200);
    }
    let (leader, lab) = (ca.leader(0)?, &ca);
    let is_done =
        |master, line: String| lab.run(master, &line).is_ok_and(|ran| ran.code == Some(0));
    // Each goes through all names, so that they race for every one.
    let work = |master| {
        let (mut signed, mut revoked) = (Vec::new(), Vec::new());
        for (n, name) in names.iter().enumerate() {
            if master == leader && n == HOSTS / 3 {
                lab.masters[leader].signal(Signal::SIGKILL).unwrap();
                break;
            }
            signed.extend(is_done(master, format!("sign --certname {name}")).then_some(name));
            revoked.extend(
                (n % 2 == 0 && is_done(master, format!("revoke --certname {name}")))
                    .then_some(name),
            );
        }
        (signed, revoked)
    };
    let (signed, revoked): (Vec<_>, Vec<_>) = thread::scope(|scope| {
        let threads = [0, 1, 2].map(|master| scope.spawn(move || work(master)));
        threads
            .map(|thread| thread.join().unwrap())
            .into_iter()
            .unzip()
    });
    let (signed, revoked) = (signed.concat(), BTreeSet::from_iter(revoked.concat()));
    assert_eq!(
        BTreeSet::from_iter(&signed).len(),
        signed.len(),
        "a request was signed twice"
    );
    assert!(!signed.is_empty() && !revoked.is_empty());

    ca.masters[leader].start()?;
    for master in 0..3 {
        let inventory = wait_for("the inventory", || {
            ca.run(master, "inventory --out json")
                .ok()?
                .json()
                .as_array()
                .cloned()
        })?;
        let column = |field: &str, only_revoked: bool| -> BTreeSet<_> {
            let lines = inventory
                .iter()
                .filter(|line| !only_revoked || line["revoked"].is_string());
            lines
                .map(|line| {
                    line[field]
                        .as_str()
                        .unwrap()
                        .trim_start_matches("0x")
                        .to_owned()
                })
                .collect()
        };
        assert_eq!(
            [column("serial", false).len(), column("name", false).len()],
            [inventory.len(); 2]
        );
        assert!(
            signed
                .iter()
                .all(|name| column("name", false).contains(*name))
        );
        assert!(
            revoked
                .iter()
                .all(|name| column("name", true).contains(*name))
        );
        let crl = ca.crl(master)?;
        let mut listed: Vec<_> = after(&crl, "Serial Number:").collect();
        listed.sort();
        assert_eq!(listed, Vec::from_iter(column("serial", true)));
    }
    assert_eq!(
        ca.masters[0].query("brine-cluster", &["verify"])["verified"],
        true
    );
    Ok(())
}

#[test]
fn a_backup_brings_back_the_ca_with_its_requests_and_revocations() -> Result {
    let mut ca = Ca::start(1, "")?;
    ca.certify("old")?;
    ca.must(0, "revoke --certname old")?;
    assert_eq!(ca.request(0, "waiting", "")?, 200);
    let (file, listing) = (
        ca.file("backup").display().to_string(),
        ca.must(0, "list --all")?,
    );
    assert_eq!(
        ca.masters[0].run("brine-cluster", &["backup", &file])?.code,
        Some(0)
    );
    ca.masters[0].wipe()?;
    assert_eq!(
        ca.masters[0]
            .run("brine-master", &["--restore", &file])?
            .code,
        Some(0)
    );
    ca.masters[0].start()?;
    ca.wait_for_keys(0, "minions", 0)?;

    assert_eq!(ca.must(0, "list --all")?, listing);
    ca.must(0, "sign --all")?;
    ca.download(0, "certificate/waiting", "waiting.crt")?;
    assert!(ca.is_revoked(0, "old.crt")? && !ca.is_revoked(0, "waiting.crt")?);
    assert_eq!(
        ca.masters[0].query("brine-cluster", &["verify"])["verified"],
        true
    );
    Ok(())
}
