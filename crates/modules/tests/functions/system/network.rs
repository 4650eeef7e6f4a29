use serde_json::json;

use crate::Minion;

#[tokio::test]
async fn addresses_are_picked_and_described() {
    let minion = Minion::new();
    let loopback = json!(["127.0.0.1"]);
    for (function, args, expected) in [
        (
            "ip_addrs",
            json!(["none,lo", true, "127.0.0.0/255.255.255.0"]),
            loopback.clone(),
        ),
        (
            "ip_addrs",
            json!([["none", "l?"], true, "127.0.0.1", "private"]),
            loopback,
        ),
        (
            "reverse_ip",
            json!(["1.2.3.4"]),
            json!("4.3.2.1.in-addr.arpa"),
        ),
        (
            "reverse_ip",
            json!(["2001::a"]),
            json!(format!("a.{}1.0.0.2.ip6.arpa", "0.".repeat(27))),
        ),
        ("is_private", json!(["198.18.0.1"]), json!(true)),
        ("is_private", json!(["fd00::1"]), json!(true)),
        ("is_private", json!(["100.64.0.1"]), json!(false)),
        ("is_loopback", json!(["::1"]), json!(true)),
    ] {
        assert_eq!(
            minion.get(&format!("network.{function}"), args).await,
            expected,
            "{function}"
        );
    }
}
