//! Authorized keys and known hosts, in files of the minion's folder.

use std::fs;
use std::os::unix::fs::{MetadataExt, lchown, symlink};

use nix::unistd::Uid;
use serde_json::json;

use crate::Minion;

const KEYS: &str = "user: root, config: HERE/keys/%u";

#[tokio::test]
async fn authorized_keys_converge() {
    let minion = Minion::new();
    minion.write(
        "salt/keys",
        "# two\nssh-rsa Qg== b\nno-pty ssh-rsa Qw== c\n",
    );
    let sls = format!(
        "a: {{ssh_auth.present: [name: QQ== a, enc: ed25519, options: [no-pty], {KEYS}]}}\n\
         b: {{ssh_auth.present: [source: salt://keys, {KEYS}]}}"
    );
    assert_eq!(
        minion.converge(&sls).await["a"]["changes"],
        json!({"QQ==": "New"})
    );
    assert_eq!(
        minion.read("keys/root"),
        "no-pty ssh-ed25519 QQ== a\nssh-rsa Qg== b\nno-pty ssh-rsa Qw== c\n"
    );
    assert_eq!(
        minion.path("keys/root").metadata().unwrap().mode() & 0o777,
        0o600
    );

    minion
        .converge(&format!("Qg==: {{ssh_auth.absent: [{KEYS}]}}"))
        .await;
    let sls = format!("a: {{ssh_auth.manage: [ssh_keys: [ssh-rsa Qw== new], {KEYS}]}}");
    assert_eq!(
        minion.converge(&sls).await["a"]["changes"],
        json!({"QQ==": "Key removed", "Qw==": "Updated"})
    );
    let states = minion
        .apply(&format!("a: {{ssh_auth.manage: [{KEYS}]}}"), false)
        .await;
    assert_eq!(states["a"]["result"], false);
    assert_eq!(minion.read("keys/root"), "ssh-rsa Qw== new\n");
}

#[tokio::test]
async fn only_a_trusted_link_leads_to_the_files_of_another() {
    let minion = Minion::new();
    minion.write("real", "");
    symlink("real", minion.path("link")).unwrap();
    symlink("loop", minion.path("loop")).unwrap();
    let args = |key, file| json!(["root", key, "rsa", "a", [], minion.path(file)]);
    assert_eq!(
        minion.get("ssh.set_auth_key", args("QQ==", "link")).await,
        "new"
    );
    assert!(minion.path("link").is_symlink());
    minion
        .refuses("ssh.set_auth_key", args("QQ==", "loop"), "symbolic links")
        .await;
    minion
        .refuses("ssh.set_auth_key", args("QQ==", "."), "not a regular file")
        .await;

    // Only root can make a link that is another user's.
    if Uid::effective().is_root() {
        lchown(minion.path("link"), Some(2001), None).unwrap();
        minion
            .refuses("ssh.set_auth_key", args("Qg==", "link"), "not that user's")
            .await;
    }
    assert_eq!(minion.read("real"), "ssh-rsa QQ== a\n");
}

#[tokio::test]
async fn a_given_key_is_stored_whatever_the_fingerprint() {
    let minion = Minion::with_programs(&[]);
    let sls = "h.test: {ssh_known_hosts.present: [config: HERE/known, key: QQ==, enc: ssh-rsa, \
               hash_known_hosts: false, fingerprint: 'ab:cd']}";
    minion.converge(sls).await;
    assert_eq!(minion.read("known"), "h.test ssh-rsa QQ==\n");
}

#[tokio::test]
async fn a_fingerprint_vouches_for_one_key() {
    let scan = "echo 'h.test ssh-rsa QQ=='; echo 'h.test ssh-ed25519 Qg=='";
    let minion = Minion::with_programs(&[("ssh-keyscan", scan)]);
    let sls = |fingerprint| {
        format!(
            "h.test: {{ssh_known_hosts.present: [config: HERE/known, port: 2222, \
             fingerprint_hash_type: md5, fingerprint: '{fingerprint}']}}"
        )
    };
    assert_eq!(
        minion.apply(&sls("00:11"), false).await["h.test"]["result"],
        false
    );
    assert!(!fs::exists(minion.path("known")).unwrap());

    minion
        .converge(&sls("7f:c5:62:70:e7:a7:0f:a8:1a:59:35:b7:2e:ac:be:29"))
        .await;
    let known = minion.read("known");
    assert!(
        known.starts_with("|1|") && known.ends_with("= ssh-rsa QQ==\n"),
        "{known}"
    );
    assert_eq!(known.lines().count(), 1);
    assert_eq!(
        minion.read("log"),
        "ssh-keyscan -T 5 -p 2222 -- h.test\n".repeat(2)
    );
    let again = minion
        .apply(
            &sls("SHA256:VZrq0IJk1XldOQlxjN0Fq9SVcuhP5VWQ7vMaiKCP3/0"),
            false,
        )
        .await;
    assert!(again["h.test"]["result"] == true && again["h.test"]["changes"] == json!({}));

    minion
        .converge("h.test: {ssh_known_hosts.absent: [config: HERE/known, port: 2222]}")
        .await;
    assert_eq!(minion.read("known"), "");
}

#[tokio::test]
async fn host_keys_can_leave_out_the_private_ones() {
    let minion = Minion::new();
    minion.write("ssh/ssh_host_rsa_key", "private\n");
    minion.write("ssh/ssh_host_rsa_key.pub", "public\n");
    let keys = minion
        .get("ssh.host_keys", json!([minion.path("ssh"), false]))
        .await;
    assert_eq!(keys, json!({"rsa.pub": "public"}));
}
