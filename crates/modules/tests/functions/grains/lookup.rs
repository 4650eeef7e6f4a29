use serde_json::json;

use crate::Minion;

#[tokio::test]
async fn grains_are_read_with_salts_arguments() {
    let minion = Minion::new();
    assert_eq!(
        minion
            .get("grains.get", json!(["role", "", ":", false]))
            .await,
        "db"
    );
    assert_eq!(
        minion.get("grains.fetch", json!(["server_id"])).await,
        1_826_842_219
    );
    minion
        .get("grains.setval", json!(["serialnumber", "ABCDEFGH"]))
        .await;
    let grains = minion.get("grains.items", json!([true])).await;
    assert_eq!(
        json!([grains["id"], grains["serialnumber"], grains["role"]]),
        json!(["MINION.DOMAINNAME", "ABCDEFXX", "db"])
    );
}

#[tokio::test]
async fn targets_pick_data() {
    let minion = Minion::new();
    let lookup = json!({"db*": {"a": 1}, "G@role:db": {"a": 2}, "default": 3});
    let picked = minion
        .call(
            "match.filter_by",
            json!([lookup]),
            json!({"merge": {"b": 4}}),
        )
        .await;
    assert_eq!(picked, (json!({"a": 2, "b": 4}), 0));
    assert_eq!(
        minion
            .get("match.filter_by", json!([lookup, "glob", "db1"]))
            .await,
        json!({"a": 1})
    );
    assert_eq!(
        minion.get("match.filter_by", json!([lookup, "glob"])).await,
        3
    );
    let lists = json!({"web": ["x", "web*"], "db": ["db*"]});
    assert_eq!(
        minion.get("match.search_by", json!([lists])).await,
        json!(["web"])
    );
}
