use std::path::Path;
use std::time::Duration;

use brine_config::MinionConfig;

use crate::{Folder, assert_errors, master, minion};

const MASTER: &str = "\
interface: '::'
ipv6: True
user: salt
keep_jobs: 48
worker_threads: 12
pki_dir: /etc/salt/pki/master
cachedir: /var/cache/salt/master
sock_dir: /var/run/salt/master
log_file: /var/log/salt/master
file_roots:
  base:
    - /srv/salt
ext_pillar:
  - git:
    - master https://git.example.com/pillar.git:
      - root: pillar
reactor:
  - 'salt/minion/*/start':
    - /srv/reactor/start.sls
publisher_acl:
  deploy:
    - web*:
      - test.*
peer:
  .*:
    - grains.items
publisher_acl_blacklist: {users: [], modules: []}
max_minions: 0
require_minion_sign_messages: True
";

fn finger() -> String {
    format!("master_finger: {}\n", ["12"; 32].join(":"))
}

#[test]
fn a_production_master_loads_and_stays_out_of_salts_folders() {
    let loaded = Folder::new().with("master", MASTER).master().unwrap();
    let (config, defaults) = (loaded.config, master("").unwrap());
    assert_eq!(config.keep_jobs, Duration::from_hours(48));
    assert_eq!(config.daemon.pki_dir, defaults.daemon.pki_dir);
    assert_eq!(config.daemon.cachedir, defaults.daemon.cachedir);
    assert_eq!(config.daemon.log_file, defaults.daemon.log_file);
    assert_eq!(config.sock_dir, defaults.sock_dir);
    assert_eq!(loaded.warnings.len(), 9, "{:#?}", loaded.warnings);
    for expected in [
        "master, line 6: pki_dir: this path is Salt's, so /etc/brine/pki/master is used",
        "master, line 5: Salt's option `worker_threads` is ignored",
        "master, line 24: Salt's option `peer` is ignored: nobody gets the access that it grants",
    ] {
        assert!(loaded.warnings.contains(&expected.to_owned()), "{expected}");
    }
}

#[test]
fn keep_jobs_seconds_beats_keep_jobs() {
    let config = master("keep_jobs: 1\nkeep_jobs_seconds: 90").unwrap();
    assert_eq!(config.keep_jobs, Duration::from_secs(90));
}

#[test]
fn a_folder_with_salts_keys_is_refused_wherever_it_is() {
    let paths = "root_dir: .\npki_dir: keys";
    let pem = |length| format!("-----BEGIN PUBLIC KEY-----\n{}", "A".repeat(length));
    let folder = Folder::new()
        .with("minion", paths)
        .with("master", paths)
        .with("keys/minion_master.pub", pem(60));
    let pki_dir = folder.minion().unwrap().config.daemon.pki_dir;
    assert_eq!(pki_dir, folder.path().join(Path::new("keys")));
    let folder = folder.with("keys/minion_master.pub", pem(392));
    let refusal = "line 2: pki_dir: this folder holds Salt's keys";
    assert!(folder.minion().unwrap_err().contains(refusal));
    let folder = folder
        .with("keys/minion_master.pub", "")
        .with("keys/master.pem", "");
    assert!(folder.master().unwrap_err().contains(refusal));
}

#[test]
fn no_option_of_salts_is_taken_for_a_slip() {
    let names = include_str!("../../src/salt/options.txt").split_whitespace();
    let all: String = names.map(|name| format!("{name}:\n")).collect();
    let folder = Folder::new().with("master", &all).with("minion", &all);
    for warnings in [
        folder.master().unwrap().warnings,
        folder.minion().unwrap().warnings,
    ] {
        assert!(warnings.len() > 400);
        let is_known = |said: &String| {
            said.contains("Salt's option") || said.ends_with("so it protects nothing")
        };
        assert!(warnings.iter().all(is_known));
    }
}

#[test]
fn a_slip_gets_a_suggestion_only_if_brines_option_is_the_nearest() {
    let said = |line| {
        Folder::new()
            .with("minion", line)
            .minion()
            .unwrap()
            .warnings
    };
    assert!(said("Master-Port: 1")[0].ends_with("did you mean `master_port`?"));
    assert!(said("inculde: a")[0].ends_with("did you mean `include`?"));
    assert!(said("state_dirs_: a")[0].ends_with("did you mean `state_dir`?"));
    assert!(said("states_dirz: a")[0].ends_with("is ignored"));
}

#[test]
fn a_restriction_that_would_be_lost_is_an_error() {
    let check = |load: &dyn Fn(String) -> Option<String>, cases: &[(&str, &str, &str)]| {
        for (name, restricting, lax) in cases {
            let error = load(format!("{name}: {restricting}")).unwrap_or_default();
            assert!(
                error.contains(&format!("line 1: {name}: this protection is not supported")),
                "{name}: {error}"
            );
            assert_eq!(load(format!("{name}: {lax}")), None);
        }
    };
    check(
        &|content| master(content).err(),
        &[
            ("publisher_acl_blacklist", "{users: [a]}", "{users: }"),
            ("max_minions", "'100'", "0"),
            ("key_pass", "sdb://keyring/key", "None"),
            ("ssl", "{cert_reqs: CERT_REQUIRED}", "{keyfile: a}"),
            ("fips_mode", "yes", "False"),
        ],
    );
    check(
        &|content| minion(content).err(),
        &[
            ("disable_modules", "[cmd]", "[]"),
            ("whitelist_modules", "test", "~"),
            ("cmd_blacklist_glob", "['rm *']", "''"),
            ("grains_blacklist", "[serialnumber]", "[]"),
            ("sudo_user", "deploy", "root"),
            ("verify_master_pubkey_sign", "True", "False"),
        ],
    );
}

#[test]
fn master_finger_stands_in_for_a_signed_master_key() {
    let verified = format!("verify_master_pubkey_sign: True\n{}", finger());
    assert!(minion(&verified).is_ok());
    assert!(minion(format!("{verified}open_mode: True")).is_err());
}

#[test]
fn a_value_that_salt_would_look_up_is_never_taken_as_written() {
    assert_errors(
        master,
        &[(
            "cluster_id: a\ncluster_secret: sdb://vault/cluster/secret",
            "master, line 2: cluster_secret: Brine does not look up sdb://",
        )],
    );
    assert_errors(
        minion,
        &[(
            "master: mine.pick\nmaster_type: func",
            "minion, line 2: master_type: expected str, failover",
        )],
    );
    let failover = minion("master: [a, b]\nmaster_type: failover\nrandom_master: True");
    assert_eq!(failover.unwrap().masters.len(), 2);
}

#[test]
fn a_minion_without_a_master_runs_only_locally() {
    let folder = Folder::new().with("minion", "id: alone\nmaster_type: disable");
    let error = folder.minion().unwrap_err();
    assert!(error.contains("use `brine-call --local`"), "{error}");
    let local = MinionConfig::load_local(folder.path()).unwrap();
    assert_eq!(local.config.id.as_str(), "alone");
}
