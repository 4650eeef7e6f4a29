//! Processes and sockets. Only a child of the test is signalled.

use std::net::TcpListener;
use std::os::unix::process::ExitStatusExt;
use std::process::{self, Command, Stdio};

use serde_json::json;

use crate::{Minion, wait_until};

#[tokio::test]
async fn a_process_is_found_and_signalled() {
    let minion = Minion::new();
    let mark = minion.path("mark").display().to_string();
    let mut child = Command::new("sh")
        .args(["-c", "read line", &mark])
        .stdin(Stdio::piped())
        .spawn()
        .unwrap();
    let (pid, _stdin) = (child.id(), child.stdin.take());
    wait_until(|| {
        std::fs::read_to_string(format!("/proc/{pid}/cmdline"))
            .unwrap()
            .contains(&mark)
    });
    assert_eq!(minion.get("ps.pgrep", json!([mark])).await, json!(null));
    assert_eq!(
        minion.get("ps.pgrep", json!([mark, null, true])).await,
        json!([pid])
    );
    assert_eq!(
        minion
            .get("ps.proc_info", json!([pid, ["name", "ppid"]]))
            .await,
        json!({"name": "sh", "ppid": process::id()})
    );
    assert_eq!(
        minion
            .get("ps.pkill", json!([mark, null, "KILL", true]))
            .await,
        json!({"killed": [pid]})
    );
    assert_eq!(child.wait().unwrap().signal(), Some(9));
}

#[tokio::test]
async fn the_host_is_measured() {
    let minion = Minion::new();
    let top = minion.get("ps.top", json!([1, 0])).await;
    assert!(top[0]["cpu"]["user"].is_f64() && top[1].is_null(), "{top}");
    let memory = minion.get("ps.virtual_memory", json!([])).await;
    assert!(
        memory["total"].as_u64() > memory["available"].as_u64(),
        "{memory}"
    );
    for function in ["ps.num_cpus", "ps.boot_time"] {
        assert!(minion.get(function, json!([])).await.as_u64() > Some(0));
    }
}

#[tokio::test]
async fn netstat_names_the_listener() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let sockets = Minion::new().get("network.netstat", json!([])).await;
    let mut sockets = sockets.as_array().unwrap().iter();
    let own = sockets
        .find(|one| one["local-address"] == address && one["state"] == "LISTEN")
        .unwrap();
    assert_eq!(own["remote-address"], "0.0.0.0:*");
    assert!(
        own["program"]
            .as_str()
            .unwrap()
            .starts_with(&format!("{}/", process::id()))
    );
}
