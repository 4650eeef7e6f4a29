//! Facts about the host, under Salt's names. None costs a DNS lookup or a subprocess.

use std::path::Path;
use std::{env, process};

use brine_config::MinionConfig;
use brine_os::minion_key;
use brine_protocol::Value;
use nix::sys::utsname::uname;
use nix::unistd::{Gid, Group, Uid, User};
use serde_json::json;
use sha2::{Digest, Sha256};

use super::{Grains, hardware, network, os, system};
use crate::text::read;

/// Grains as they are gathered. One that cannot be found out is left out.
#[derive(Default)]
pub(super) struct Facts(pub(super) Grains);

impl Facts {
    pub(super) fn set(&mut self, name: &str, value: impl Into<Value>) {
        let value = value.into();
        if !value.is_null() {
            self.0.insert(name.to_owned(), value);
        }
    }
}

pub(super) fn gather(config: &MinionConfig) -> Grains {
    let mut facts = Facts::default();
    facts.set("id", config.id.as_str());
    facts.set("server_id", server_id(config.id.as_str()));
    facts.set("brineversion", env!("CARGO_PKG_VERSION"));
    if let Some(next) = minion_key::read_pins(&config.daemon.pki_dir.join(minion_key::PIN_FILE))
        .live
        .get(1)
    {
        facts.set(
            brine_protocol::root::NEXT_GRAIN,
            next.fingerprint().to_string(),
        );
    }
    match config.masters.as_slice() {
        [master] => facts.set("master", master.host.as_str()),
        masters => facts.set(
            "master",
            Value::from_iter(masters.iter().map(|master| master.host.as_str())),
        ),
    }
    if let Ok(system) = uname() {
        let name = system.nodename().to_string_lossy();
        let arch = system.machine().to_string_lossy();
        facts.set("localhost", &*name);
        facts.set("nodename", &*name);
        facts.set("kernel", system.sysname().to_string_lossy());
        facts.set("kernelrelease", system.release().to_string_lossy());
        facts.set("kernelversion", system.version().to_string_lossy());
        facts.set("cpuarch", &*arch);
        let release = read("/etc/os-release").or_else(|| read("/usr/lib/os-release"));
        os::add(&mut facts, &release.unwrap_or_default(), &arch);
        network::add(&mut facts, &name);
    }
    for (copy, name) in [
        ("lsb_distrib_id", "osfullname"),
        ("lsb_distrib_release", "osrelease"),
        ("lsb_distrib_codename", "oscodename"),
    ] {
        facts.set(copy, facts.0.get(name).cloned());
    }
    add_system(&mut facts);
    add_process(&mut facts);
    system::add(&mut facts);
    hardware::add(&mut facts);
    facts.0
}

/// The number that Salt makes of an id. Trees give it to MySQL, so it must not differ.
fn server_id(id: &str) -> u32 {
    let [.., a, b, c, d]: [u8; 32] = Sha256::digest(id).into();
    u32::from_be_bytes([a, b, c, d]) & 0x7fff_ffff
}

fn add_system(facts: &mut Facts) {
    facts.set("machine_id", read("/etc/machine-id"));
    let init = match read("/proc/1/comm").as_deref() {
        _ if Path::new("/run/systemd/system").is_dir() => "systemd".to_owned(),
        Some("init") => "sysvinit".to_owned(),
        Some(name @ ("runit" | "supervisord" | "dumb-init" | "tini")) => name.to_owned(),
        _ => "unknown".to_owned(),
    };
    facts.set("init", init);
    let parameters = read("/proc/cmdline").and_then(|line| shlex::split(&line));
    let pair = |word: &String| match word.split_once('=') {
        Some((name, value)) => json!([name, value]),
        None => json!([word, null]),
    };
    facts.set(
        "kernelparams",
        parameters.map(|words| Value::from_iter(words.iter().map(pair))),
    );
    if let Some(enforce) = read("/sys/fs/selinux/enforce") {
        let mode = if enforce == "1" {
            "Enforcing"
        } else {
            "Permissive"
        };
        facts.set("selinux", json!({"enabled": true, "enforced": mode}));
    } else if Path::new("/usr/sbin/selinuxenabled").exists() {
        facts.set("selinux", json!({"enabled": false, "enforced": "Disabled"}));
    }
}

fn add_process(facts: &mut Facts) {
    let (uid, gid) = (Uid::effective(), Gid::effective());
    facts.set("pid", process::id());
    facts.set("uid", uid.as_raw());
    facts.set("gid", gid.as_raw());
    facts.set(
        "username",
        User::from_uid(uid).ok().flatten().map(|user| user.name),
    );
    facts.set(
        "groupname",
        Group::from_gid(gid).ok().flatten().map(|group| group.name),
    );
    facts.set(
        "shell",
        env::var("SHELL").unwrap_or_else(|_| "/bin/sh".to_owned()),
    );
    if let Ok(path) = env::var("PATH") {
        facts.set("systempath", Value::from_iter(path.split(':')));
        facts.set("path", path);
    }
}
