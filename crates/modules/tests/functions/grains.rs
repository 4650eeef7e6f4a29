mod lookup;

use std::time::Duration;

use serde_json::json;
use tokio::time::timeout;

use crate::{Minion, load, set_mode};

const PATIENCE: Duration = Duration::from_secs(60);

#[tokio::test]
async fn keys_reach_into_mappings_and_lists() {
    let minion = Minion::new();
    minion.write("grains", "app: {net: {port: 80}}\ntags: [a, {b: 2}, c]");
    for (args, expected) in [
        (json!(["app:net:port"]), json!(80)),
        (json!(["tags:0"]), json!("a")),
        (json!(["tags:-1"]), json!("c")),
        (json!(["tags:b"]), json!(2)),
        (json!(["tags:3"]), json!("")),
        (json!(["app:net:port:x", null]), json!(null)),
        (json!(["app/net", 0, "/"]), json!({"port": 80})),
    ] {
        assert_eq!(minion.get("grains.get", args).await, expected);
    }
    let items = minion
        .get("grains.item", json!(["id", "app:net:port", "no", "result"]))
        .await;
    assert_eq!(
        items,
        json!({"id": "web1", "app:net:port": 80, "no": "", "result": false})
    );
}

#[tokio::test]
async fn setting_keeps_the_rest_of_the_file() {
    let minion = Minion::new();
    minion.write(
        "real",
        "# Ours\ntags:\n- a\n  # gone\n- b\n\n# The rack\nrack: 010 # ten\nold: 1",
    );
    set_mode(&minion.path("real"), 0o640);
    std::os::unix::fs::symlink("real", minion.path("grains")).unwrap();
    minion
        .get("grains.append", json!(["tags", ["no", "c"]]))
        .await;
    minion.get("grains.remove", json!(["tags", "c"])).await;
    minion.get("grains.delkey", json!(["old"])).await;
    minion.get("grains.set", json!(["app:port", 80])).await;
    minion.get("grains.setval", json!(["a: b", "x\ny"])).await;
    assert_eq!(
        minion.read("real"),
        "# Ours\ntags: [\"a\",\"b\",\"no\"]\n\n# The rack\nrack: 010 # ten\napp: {\"port\":80}\n\"a: b\": \"x\\ny\"\n"
    );
    assert_eq!(
        minion
            .get("file.get_mode", json!([minion.path("real")]))
            .await,
        "0640"
    );
}

#[tokio::test]
async fn a_file_that_cannot_be_edited_by_line_keeps_its_values() {
    let minion = Minion::new();
    for old in ["{\"a\": 1, \"b\": 1}", "a: &x 1\nb: *x\n"] {
        minion.write("grains", old);
        minion.get("grains.setval", json!(["a", 2])).await;
        assert_eq!(
            [minion.read("grains"), minion.read("grains.bak")],
            ["a: 2\nb: 1\n", old]
        );
    }
}

#[tokio::test]
async fn a_mapping_is_only_deleted_by_force() {
    let minion = Minion::new();
    let owner = json!({"owner": {"team": "ops"}});
    assert_eq!(minion.get("grains.setvals", json!([owner])).await, owner);
    minion
        .refuses(
            "grains.delkey",
            json!(["owner"]),
            "exists but is a dict or a list",
        )
        .await;
    minion
        .refuses(
            "grains.set",
            json!(["owner:team:lead", 1]),
            "The key 'team' value is 'ops'",
        )
        .await;
    let deleted = json!({"comment": "", "changes": {"owner": null}, "result": true});
    assert_eq!(
        minion.get("grains.delkey", json!(["owner", true])).await,
        deleted
    );
    assert_eq!(
        minion.get("grains.has_value", json!(["owner"])).await,
        false
    );
}

#[tokio::test]
async fn a_change_that_cannot_hold_changes_nothing() {
    let minion = Minion::new();
    minion.write("grains", "a: 1");
    minion
        .refuses(
            "grains.setvals",
            json!([{"a": 2, "role": "web"}]),
            "config sets 'role'",
        )
        .await;
    minion
        .refuses(
            "grains.setval",
            json!(["a", "x".repeat(2 << 20)]),
            "too large",
        )
        .await;
    assert_eq!(minion.read("grains"), "a: 1");

    minion.write("grains", "a: [");
    minion
        .refuses("grains.setval", json!(["b", 2]), "grains")
        .await;
    minion
        .refuses("saltutil.refresh_grains", json!([]), "grains")
        .await;
    assert_eq!(minion.read("grains"), "a: [");
    assert_eq!(minion.get("grains.get", json!(["a"])).await, 1);
}

#[tokio::test]
async fn every_kind_of_change_is_announced() {
    let minion = Minion::new();
    minion.context.grains().await;
    minion.get("grains.setval", json!(["a", 1])).await;
    timeout(PATIENCE, minion.context.grains_changed())
        .await
        .unwrap();
    minion.get("saltutil.refresh_grains", json!([])).await;
    assert!(
        timeout(Duration::ZERO, minion.context.grains_changed())
            .await
            .is_err()
    );

    minion.write("grains", "a: by hand");
    timeout(PATIENCE, minion.context.grains_changed())
        .await
        .unwrap();
    assert_eq!(minion.context.grains().await["a"], "by hand");
}

#[tokio::test]
async fn concurrent_writers_lose_nothing() {
    let minion = Minion::new();
    let mut writers = tokio::task::JoinSet::new();
    for number in 0..8 {
        let (context, call) = (
            load(minion.folder.path()),
            crate::to_call("grains.append", json!(["n", number]), json!({})),
        );
        writers.spawn(async move { brine_modules::run(&context, &call).await.retcode });
    }
    assert_eq!(writers.join_all().await, [0; 8]);
    assert_eq!(
        minion.context.grains().await["n"].as_array().unwrap().len(),
        8
    );
}
