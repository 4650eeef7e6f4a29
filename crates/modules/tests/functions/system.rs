mod network;

use std::net::TcpListener;

use serde_json::json;

use crate::Minion;

#[tokio::test]
async fn df_is_read_with_spaces_and_despite_one_bad_mount() {
    let table = "Filesystem 1024-blocks Used Available Capacity Mounted on\n//nas/a b  10  4  6  40% /mnt/my disk";
    let minion = Minion::with_programs(&[("df", &format!("echo '{table}'; exit 1"))]);
    let row = json!({"filesystem": "//nas/a b", "1K-blocks": "10", "used": "4", "available": "6", "capacity": "40%"});
    assert_eq!(
        minion.get("disk.usage", json!([])).await,
        json!({"/mnt/my disk": row})
    );
    assert_eq!(
        minion.get("disk.percent", json!(["/mnt/my disk"])).await,
        "40%"
    );
    minion
        .refuses("disk.usage", json!(["h /"]), "only the letters")
        .await;
}

#[tokio::test]
async fn status_reads_this_host() {
    let minion = Minion::new();
    for (function, pointer) in [
        ("uptime", "/since_t"),
        ("loadavg", "/15-min"),
        ("cpustats", "/cpu/idle"),
        ("netdev", "/lo/tx_bytes"),
        ("nproc", ""),
    ] {
        let value = minion.get(&format!("status.{function}"), json!([])).await;
        assert!(
            value
                .pointer(pointer)
                .is_some_and(|figure| figure.is_number()),
            "{value}"
        );
    }
    assert_eq!(
        minion.get("status.meminfo", json!([])).await["MemTotal"]["unit"],
        "kB"
    );
    assert!(minion.get("status.diskusage", json!(["/"])).await["/"]["total"].is_u64());
}

#[tokio::test]
async fn network_knows_the_loopback() {
    let minion = Minion::new();
    let lo = &minion.get("network.interfaces", json!([])).await["lo"];
    assert_eq!(
        json!([lo["up"], lo["hwaddr"], lo["inet"][0]["netmask"]]),
        json!([true, "00:00:00:00:00:00", "255.0.0.0"])
    );
    for (args, expected) in [
        (json!(["l*", true, "127.0.0.0/31"]), json!(["127.0.0.1"])),
        (json!(["lo", true, "127.0.0.2/31"]), json!([])),
        (json!([null, false, "127.0.0.0/8"]), json!([])),
    ] {
        assert_eq!(minion.get("network.ip_addrs", args).await, expected);
    }
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = json!(["127.0.0.1", listener.local_addr().unwrap().port()]);
    assert_eq!(minion.get("network.connect", address).await["result"], true);
}

#[tokio::test]
async fn a_host_to_ping_is_no_option() {
    let minion = Minion::with_programs(&[("ping", "exit 1")]);
    assert_eq!(
        minion.get("network.ping", json!(["-f", 2, true])).await,
        false
    );
    assert_eq!(minion.read("log"), "ping -W2 -c4 -- -f\n");
}

#[tokio::test]
async fn the_date_is_written_as_in_the_c_locale() {
    let dates = Minion::new()
        .get("status.time", json!(["%x %m/%d/%y"]))
        .await;
    let (short, spelt) = dates.as_str().unwrap().split_once(' ').unwrap();
    assert_eq!(short, spelt);
}
