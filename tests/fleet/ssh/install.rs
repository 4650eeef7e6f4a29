//! `brine-ssh --install-minion`.

use std::fs;
use std::path::PathBuf;

use brine_lab::Ran;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::json;

use super::server::Sshd;
use crate::Result;
use crate::lab::Lab;

fn install(sshd: &Sshd, lab: &Lab, id: &str) -> Result<Ran> {
    let root = sshd.file("root");
    let args = [
        id,
        "--install-minion",
        "--install-root",
        root.to_str().unwrap(),
    ];
    Ok(sshd.command(&lab.masters[0].dir, &args).output()?.into())
}

/// Ends the minion whose process id is in this file.
struct Started(PathBuf);

impl Drop for Started {
    fn drop(&mut self) {
        let pid = fs::read_to_string(&self.0).ok();
        if let Some(pid) = pid.and_then(|pid| pid.trim().parse().ok()) {
            let _ = kill(Pid::from_raw(pid), Signal::SIGKILL);
        }
    }
}

#[test]
fn a_host_becomes_an_accepted_minion_once_and_is_never_taken_from_its_cluster() -> Result {
    let (sshd, lab) = (Sshd::start()?, Lab::start(1, &[])?);
    sshd.roster(json!({"web1": {"grains": {"role": "web"}}, "twin": {}}))?;
    let first = install(&sshd, &lab, "web1")?;
    let started = Started(sshd.file("pid"));
    let pid = first
        .stdout
        .split_once("process ")
        .and_then(|(_, rest)| rest.split(';').next());
    fs::write(&started.0, pid.unwrap_or_default())?;
    assert_eq!(first.code, Some(0), "{first:?}");

    let (fingers, shown) = (lab.masters[0].query("brine-key", &["-F"]), first.json());
    assert_eq!(fingers["minions"], json!({"web1": shown["web1"]["finger"]}));
    let config = fs::read_to_string(sshd.file("root/etc/brine/minion.d/brine-ssh.conf"))?;
    assert!(config.contains(&format!(
        "\"master_finger\": {}\n",
        fingers["local"]["master.pub"]
    )));
    assert_eq!(
        lab.job(0, &[crate::lab::PATIENT, "web1", "grains.get", "role"])?
            .json(),
        json!({"web1": "web"})
    );
    let again = install(&sshd, &lab, "web1")?;
    assert_eq!(
        again.json()["web1"]["service"],
        "it was running already",
        "{again:?}"
    );

    sshd.roster(json!({"web1": {"minion_opts": {"salt_call_fallback": true}}, "twin": {}}))?;
    let broken = install(&sshd, &lab, "web1")?;
    assert!(broken.stdout.contains("left as it was"), "{broken:?}");
    assert_eq!(
        fs::read_to_string(sshd.file("root/etc/brine/minion.d/brine-ssh.conf"))?,
        config
    );
    sshd.roster(json!({"web1": {"grains": {"role": "web"}}, "twin": {}}))?;

    let renamed = install(&sshd, &lab, "twin")?;
    assert!(
        renamed.stdout.contains("a minion already, as web1"),
        "{renamed:?}"
    );
    let taken = install(&sshd, &Lab::start(1, &[])?, "web1")?;
    assert!(
        taken.stdout.contains("a minion of another cluster"),
        "{taken:?}"
    );
    lab.ping(0, &["web1"])?;

    lab.key(0, &["-d", "web1"])?;
    let revived = install(&sshd, &lab, "web1")?;
    assert!(
        revived.code == Some(1) && revived.stdout.contains("it was deleted here"),
        "{revived:?}"
    );
    assert_eq!(lab.keys(0)["minions"], json!([]));
    Ok(())
}

#[test]
fn under_systemd_it_gets_a_unit_and_it_never_takes_an_id_from_another_key() -> Result {
    let (sshd, lab) = (Sshd::start()?, Lab::start(1, &["web1"])?);
    sshd.roster(json!({"web1": {}}))?;
    fs::create_dir_all(sshd.file("root/run/systemd/system"))?;
    let (started, calls) = (Started(sshd.file("pid")), sshd.file("calls"));
    let systemctl = format!(
        "echo \"$*\" >> {}\nif [ \"$1\" = restart ]; then $(sed -n s/^ExecStart=//p {}) >/dev/null 2>&1 & echo $! > {}; fi",
        calls.display(),
        sshd.file("root/etc/systemd/system/brine-minion.service")
            .display(),
        started.0.display()
    );
    sshd.stand_in("systemctl", &systemctl)?;

    let holder = lab.masters[0].query("brine-key", &["-f", "web1"])["minions"].take();
    let ran = install(&sshd, &lab, "web1")?;
    assert!(
        ran.code == Some(1) && ran.stdout.contains("another key holds this id"),
        "{ran:?}"
    );
    assert_eq!(
        fs::read_to_string(calls)?,
        "daemon-reload\nenable brine-minion.service\nrestart brine-minion.service\n"
    );
    lab.wait_for_state(0, "web1", "minions_denied")?;
    let fingers = lab.masters[0].query("brine-key", &["-f", "web1"]);
    assert_eq!(fingers["minions"], holder);
    assert!(
        ran.stdout
            .contains(fingers["minions_denied"]["web1"].as_str().unwrap())
    );
    Ok(())
}
