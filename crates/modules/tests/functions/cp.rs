use std::fs::{self, File};
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use base64::prelude::{BASE64_STANDARD, Engine};
use brine_protocol::Value;
use serde_json::json;
use sha2::{Digest, Sha256};

use crate::{Minion, assert_fails};

const ID: &str = "0123456789abcdef";

async fn send(minion: &Minion, dest: &str, offset: usize, data: &str, more: Value) -> (Value, i32) {
    let args = json!([
        minion.path(dest),
        "name",
        ID,
        offset,
        BASE64_STANDARD.encode(data)
    ]);
    minion.call("cp.recv_chunk", args, more).await
}

fn end(content: &str) -> Value {
    json!({"size": content.len(), "sha256": hex::encode(Sha256::digest(content)), "mode": "0750"})
}

fn partial(minion: &Minion) -> PathBuf {
    minion.path(&format!(".brine-cp-{ID}"))
}

#[tokio::test]
async fn a_file_appears_only_whole_however_chunks_repeat() {
    let minion = Minion::new();
    minion.write("name", "old");
    for (offset, data, held) in [(0, "ab", 2), (0, "ab", 2), (2, "cd", 4), (0, "ab", 4)] {
        assert_eq!(
            send(&minion, "", offset, data, json!({})).await,
            (json!(held), 0)
        );
    }
    assert_fails(
        send(&minion, "", 5, "f", end("abcdef")).await,
        "ERROR: a chunk is missing",
    );
    assert_eq!(minion.read("name"), "old");
    assert_eq!(
        minion.get("file.get_mode", json!([partial(&minion)])).await,
        "0600"
    );
    let path = json!(minion.path("name").canonicalize().unwrap());
    for _ in 0..2 {
        assert_eq!(
            send(&minion, "", 4, "ef", end("abcdef")).await,
            (path.clone(), 0)
        );
    }
    assert_eq!(minion.read("name"), "abcdef");
    assert_eq!(minion.get("file.get_mode", json!([path])).await, "0750");
    assert!(!partial(&minion).exists());
    assert_fails(
        send(&minion, "", 4, "eg", end("abcdeg")).await,
        "ERROR: the transfer is not under way",
    );
}

#[tokio::test]
async fn a_damaged_or_aborted_transfer_leaves_nothing() {
    let minion = Minion::new();
    assert_fails(
        send(&minion, "f", 0, "ab", end("ax")).await,
        "ERROR: what has come has the SHA-256",
    );
    assert_fails(
        send(&minion, "f", 0, "ab", end("abc")).await,
        "ERROR: 2 bytes have come",
    );
    assert!(!partial(&minion).exists());
    send(&minion, "f", 0, "ab", json!({})).await;
    assert_eq!(
        minion
            .get("cp.abort", json!([minion.path("f"), "name", ID]))
            .await,
        true
    );
    assert!(!partial(&minion).exists() && !minion.path("f").exists());
    assert_eq!(
        fs::read_dir(minion.path("cache/transfers"))
            .unwrap()
            .count(),
        0
    );
}

#[tokio::test]
async fn folders_are_made_on_request_and_old_leftovers_go() {
    let minion = Minion::new();
    assert_fails(
        send(&minion, "a/b/", 0, "", end("")).await,
        "ERROR: cannot write in",
    );
    send(&minion, "f", 0, "ab", json!({})).await;
    let mut last = end("");
    last["makedirs"] = true.into();
    let other = json!([minion.path("a/b/"), "empty", "fedcba9876543210", 0, ""]);
    assert_eq!(
        minion
            .call("cp.recv_chunk", other.clone(), last.clone())
            .await
            .1,
        0
    );
    assert!(minion.path("a/b/empty").is_file() && partial(&minion).exists());

    let long_ago = SystemTime::now() - Duration::from_secs(2 * 60 * 60);
    File::open(partial(&minion))
        .unwrap()
        .set_modified(long_ago)
        .unwrap();
    minion.call("cp.recv_chunk", other, last).await;
    assert!(!partial(&minion).exists());
    minion
        .get("cp.recv_folder", json!([minion.path("x/y"), "0700"]))
        .await;
    assert_eq!(
        minion
            .get("file.get_mode", json!([minion.path("x/y")]))
            .await,
        "0700"
    );
}

#[tokio::test]
async fn nothing_is_written_anywhere_else() {
    let minion = Minion::new();
    minion
        .refuses(
            "cp.recv_chunk",
            json!([minion.path("a/"), "../x", ID, 0, ""]),
            "'name' must be",
        )
        .await;
    minion
        .refuses(
            "cp.recv_chunk",
            json!([minion.path(""), "x", "0123456789abcdef/x", 0, ""]),
            "'transfer' must be",
        )
        .await;
    minion.write("other", "kept");
    std::os::unix::fs::symlink("other", partial(&minion)).unwrap();
    assert_fails(
        send(&minion, "f", 0, "ab", json!({})).await,
        "ERROR: cannot write in",
    );
    assert_eq!(minion.read("other"), "kept");
}
