use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::Duration;

use brine_config::LogLevel;

use crate::{Folder, assert_errors, master};

const CLUSTER: &str = "cluster_id: 1.10\ncluster_secret: 0123456789012345\n";

#[test]
fn defaults() {
    let config = master("").unwrap();
    assert_eq!(config.interface.to_string(), "0.0.0.0");
    assert_eq!((config.publish_port, config.ret_port), (4505, 4506));
    assert_eq!(config.daemon.pki_dir, Path::new("/etc/brine/pki/master"));
    assert_eq!(config.daemon.log_level_logfile, LogLevel::Warning);
    assert_eq!(config.data_dir, Path::new("/var/lib/brine/master"));
    assert_eq!(
        config.operator_socket(),
        Path::new("/var/run/brine/master/operator.sock")
    );
    assert_eq!(config.publish_session, Some(Duration::from_secs(86_400)));
    assert_eq!(
        config.policy.autosign_timeout,
        Some(Duration::from_secs(7200))
    );
    assert!(!config.policy.auto_accept && !config.policy.open_mode && config.cluster.is_none());
}

#[test]
fn zero_means_no_limit() {
    let config = master("publish_session: 0\nkeep_jobs_seconds: 0\nautosign_timeout: 0").unwrap();
    assert_eq!(config.publish_session, None);
    assert_eq!(config.keep_jobs, Duration::MAX);
    assert_eq!(config.policy.autosign_timeout, None);
}

#[test]
fn values_are_read_in_their_units() {
    let config =
        master("heartbeat_interval: 0.25\nautosign_timeout: 2\nlog_level: DEBUG\ninterface: '::'")
            .unwrap();
    assert_eq!(config.heartbeat_interval, Duration::from_millis(250));
    assert_eq!(
        config.policy.autosign_timeout,
        Some(Duration::from_secs(120))
    );
    assert_eq!(config.daemon.log_level_logfile, LogLevel::Debug);
    assert_eq!(config.interface.to_string(), "::");
}

#[test]
fn root_dir_moves_every_path_once() {
    let config = master("root_dir: /srv/b/\npki_dir: /keys\ncachedir: /srv/b/cache\ndata_dir: data\nsock_dir: /srv/bb\nnats_server: /opt/nats").unwrap();
    assert_eq!(
        config.daemon.log_file,
        Path::new("/srv/b/var/log/brine/master")
    );
    assert_eq!(config.daemon.pki_dir, Path::new("/srv/b/keys"));
    assert_eq!(config.daemon.cachedir, Path::new("/srv/b/cache"));
    assert_eq!(config.data_dir, Path::new("/srv/b/data"));
    assert_eq!(config.sock_dir, Path::new("/srv/b/srv/bb"));
    assert_eq!(config.nats_server.unwrap(), Path::new("/opt/nats"));
}

#[test]
fn a_key_list_is_found_under_root_dir_or_as_written() {
    let folder = Folder::new()
        .with(
            "master",
            "root_dir: ./root\nautosign_file: sign\nautoreject_file: reject",
        )
        .with("root/sign", "")
        .with("sign", "")
        .with("reject", "");
    let policy = folder.master().unwrap().config.policy;
    assert_eq!(
        policy.autosign_file.unwrap(),
        folder.path().join("root/sign")
    );
    assert_eq!(
        policy.autoreject_file.unwrap(),
        folder.path().join("reject")
    );
}

#[test]
fn cluster_names_and_secrets_are_text() {
    let config = master(format!(
        "{CLUSTER}cluster_pool_port: 5000\ncluster_peers: [a, 'b:1']\ncluster_address: '[::1]'"
    ))
    .unwrap();
    let cluster = config.cluster.unwrap();
    assert_eq!(
        (cluster.id.as_str(), cluster.secret.expose()),
        ("1.10", "0123456789012345")
    );
    assert_eq!(
        cluster
            .peers
            .iter()
            .map(ToString::to_string)
            .collect::<Vec<_>>(),
        ["a:5000", "b:1"]
    );
    assert_eq!(cluster.address.as_deref(), Some("::1"));
    assert_eq!(cluster.snapshot_every, 10_000);
    assert_eq!(format!("{:?}", cluster.secret), "ClusterSecret(..)");
}

#[test]
fn bad_values_say_what_is_expected() {
    assert_errors(
        master,
        &[
            (
                "\nret_port: 0",
                "master, line 2: ret_port: expected a whole number from 1 to 65535",
            ),
            (
                "ret_port: 4505",
                "master, line 1: ret_port and publish_port are both 4505",
            ),
            (
                &format!("{CLUSTER}ret_port: 4520"),
                "master, line 3: ret_port and cluster_pool_port are both",
            ),
            (
                "auto_accept: maybe",
                "master, line 1: auto_accept: expected True or False",
            ),
            (
                "timeout: NaN",
                "master, line 1: timeout: expected a number of seconds",
            ),
            (
                "publish_session: 1e300",
                "master, line 1: publish_session: expected a number of seconds",
            ),
            (
                "keep_jobs_seconds: 59",
                "master, line 1: keep_jobs_seconds: expected a number of seconds from 60",
            ),
            (
                "interface: eth0",
                "master, line 1: interface: expected an IP address",
            ),
            (
                "log_level: loud",
                "master, line 1: log_level: not a log level",
            ),
            ("user: [a]", "master, line 1: user: expected one value"),
            (
                "cluster_peers: []",
                "master, line 1: a cluster also needs cluster_id",
            ),
            (
                "cluster_id: a",
                "master, line 1: a cluster also needs cluster_secret; make one",
            ),
            (
                "cluster_secret: short",
                "master, line 1: cluster_secret: expected at least 16 characters; make one",
            ),
            (
                "cluster_secret: PASTE-THE-OUTPUT-OF-openssl-rand-hex-32",
                "master, line 1: cluster_secret: this is the manual's placeholder; make one",
            ),
            (
                "cluster_address: a:1",
                "master, line 1: cluster_address: expected a host's name",
            ),
        ],
    );
}

#[test]
fn no_message_gives_the_secret_away() {
    for line in [
        "cluster_secret: hunter2",
        "cluster_secret:hunter2hunter2hunter2",
        "cluster_secret hunter2hunter2: hunter2",
        "cluster_secret: \"hunter2hunter2hunter2",
        "cluster_secret: *hunter2hunter2hunter2",
        "cluster_secret: !hunter2hunter2hunter2",
        "cluster_secret: @hunter2hunter2hunter2",
        "cluster_secret: {hunter2, hunter2}",
        "cluster_secret: hunter2: hunter2hunter2",
        "cluster_peers: a\n  cluster_secret:hunter2hunter2hunter2",
    ] {
        let said = Folder::new()
            .with("master", format!("timeout: 1\n{line}\n"))
            .master();
        let said = said.map_or_else(|error| error, |loaded| loaded.warnings.concat());
        assert!(
            said.starts_with("master, line ") && !said.contains("hunter"),
            "{line}: {said}"
        );
    }
}

#[test]
fn a_secret_that_everyone_can_read_is_warned_about() {
    let folder = Folder::new().with("master.d/cluster.conf", CLUSTER);
    assert_eq!(folder.master().unwrap().warnings, [""; 0]);
    fs::set_permissions(
        folder.path().join("master.d/cluster.conf"),
        Permissions::from_mode(0o644),
    )
    .unwrap();
    assert_eq!(
        folder.master().unwrap().warnings,
        [
            "master.d/cluster.conf, line 2: cluster_secret: every user can read this file; run \
        `chmod o-r` on it"
        ]
    );
}
