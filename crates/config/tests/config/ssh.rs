//! The roster.

use std::fs;

use brine_config::{Loaded, MasterConfig, SshLogin, SshRoster};

fn load(master: &str, roster: &str, given: &SshLogin) -> Result<Loaded<SshRoster>, String> {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("master"), master).unwrap();
    fs::write(folder.path().join("roster"), roster).unwrap();
    assert_eq!(MasterConfig::load(folder.path()).unwrap().warnings, [""; 0]);
    SshRoster::load(folder.path(), None, given, None).map_err(|error| {
        let cause = std::error::Error::source(&error).map(ToString::to_string);
        format!("{error}: {}", cause.unwrap_or_default())
    })
}

#[test]
fn a_field_comes_from_the_host_its_defaults_the_flags_or_the_master_in_that_order() {
    let master =
        "roster_defaults: {port: 2, user: default}\nssh_port: 4\nssh_priv: master\nssh_sudo: True";
    let given = SshLogin {
        user: Some("flag".into()),
        private_key: Some("flag".into()),
        ..SshLogin::default()
    };
    let roster = "007: 10.0.0.7\ndb.example.com:\n  port: '1'\nv6: {host: '[::1]'}";
    let hosts = load(master, roster, &given).unwrap().config.hosts;
    let fields = |id: &str| {
        let SshLogin {
            host,
            port,
            user,
            private_key,
            sudo,
            ..
        } = hosts[id].clone();
        format!(
            "{} {} {} {} {}",
            host.unwrap(),
            port.unwrap(),
            user.unwrap(),
            private_key.unwrap(),
            sudo.unwrap()
        )
    };
    assert_eq!(fields("007"), "10.0.0.7 2 default flag true");
    assert_eq!(
        fields("db.example.com"),
        "db.example.com 1 default flag true"
    );
    assert_eq!(fields("v6"), "::1 2 default flag true");
}

#[test]
fn a_password_is_warned_about_once_and_never_shown() {
    let roster = "b: {passwd: hunter2}\na: {passwd: hunter2}";
    let warnings = load("", roster, &SshLogin::default()).unwrap().warnings;
    let [warning] = &warnings[..] else {
        panic!("{warnings:?}")
    };
    assert!(warning.contains("line 1: `passwd` is ignored") && !warning.contains("hunter2"));
}

#[test]
fn a_stray_field_costs_a_warning() {
    let roster = "a:\n  host: b\n  password hunter2: x\n  note: y";
    let Loaded { config, warnings } = load("", roster, &SshLogin::default()).unwrap();
    assert_eq!((config.hosts.len(), warnings.len()), (1, 1));
    assert!(warnings[0].ends_with("line 3: a roster has no such field, so it is ignored"));
}

#[test]
fn user_at_host_needs_no_entry() {
    let folder = tempfile::tempdir().unwrap();
    let hosts = |target| {
        let loaded = SshRoster::load(folder.path(), None, &SshLogin::default(), Some(target));
        let hosts = loaded.unwrap().config.hosts.into_iter();
        Vec::from_iter(hosts.map(|(id, login)| {
            format!(
                "{id} {} {}",
                login.user.unwrap_or_default(),
                login.host.unwrap()
            )
        }))
    };
    assert_eq!(hosts("ops@::1"), ["ops@::1 ops ::1"]);
    fs::write(folder.path().join("roster"), "db: root@10.0.0.7\nx@y: z").unwrap();
    assert_eq!(hosts("ops@db"), ["ops@db ops 10.0.0.7"]);
    for other in ["x@y", "web", "ops@*", "ops@-oProxyCommand=x"] {
        assert_eq!(hosts(other), ["db  root@10.0.0.7", "x@y  z"], "{other}");
    }
}

#[test]
fn what_could_send_a_job_astray_is_an_error() {
    for (roster, words) in [
        ("a:\n  hots: b", "line 2: a roster has no such field"),
        ("a:\n  address: b", "line 2: a roster has no such field"),
        ("a: {host: b, prot: 2}", "a roster has no such field"),
        ("a: {host: b, Username: c}", "a roster has no such field"),
        ("a: -oProxyCommand=x", "expected a host's name"),
        ("a: 'b;c'", "expected a host's name"),
        ("a: b:22", "a port goes under `port`"),
        ("a: {user: '$(id)'}", "expected a user's name"),
        ("my host: {port: 22}", "needs a `host`"),
        ("a:\nhost: b", "line 1: expected a host"),
        ("a: b\na: c", "this repeats line 1"),
        ("a/b: c", "which an id cannot"),
        (
            "{% for n in range(3) %}\nweb{{ m }}: a\n{% endfor %}",
            "in the roster, line 2",
        ),
    ] {
        let error = load("", roster, &SshLogin::default()).unwrap_err();
        assert!(error.contains(words), "{roster}: {error}");
    }
}

#[test]
fn a_roster_may_list_its_hosts_in_a_loop() {
    let roster = "{% for n in range(1, 3) %}\nweb{{ n }}: 10.0.0.{{ n }}\n{% endfor %}";
    let hosts = load("", roster, &SshLogin::default()).unwrap().config.hosts;
    let ids: Vec<_> = hosts.keys().map(|id| id.as_str()).collect();
    assert_eq!(ids, ["web1", "web2"]);
}
