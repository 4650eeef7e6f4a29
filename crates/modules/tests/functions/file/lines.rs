use serde_json::json;

use crate::Minion;

#[tokio::test]
async fn lines_are_commented_and_keep_their_bytes() {
    let (minion, old) = (Minion::new(), b"port 1\r\n port 2\r\ncaf\xe9");
    let path = minion.path("f");
    minion.write("f", old);
    let diff = minion.get("file.comment", json!([path, "^port"])).await;
    assert!(diff.as_str().unwrap().contains("+#port 1"), "{diff}");
    assert_eq!(
        std::fs::read(&path).unwrap(),
        b"#port 1\r\n port 2\r\ncaf\xe9"
    );
    assert_eq!(std::fs::read(minion.path("f.bak")).unwrap(), old);
    assert_eq!(
        minion
            .get("file.comment_line", json!([path, "^port"]))
            .await,
        false
    );
    minion.get("file.uncomment", json!([path, "^port"])).await;
    assert_eq!(std::fs::read(&path).unwrap(), old);
}

#[tokio::test]
async fn a_line_and_a_block_are_set_once() {
    let minion = Minion::new();
    let path = minion.path("f");
    minion.write("f", "a=1\n");
    let line = json!([path, "a=2", "^a=", "replace"]);
    assert!(minion.get("file.line", line.clone()).await.is_string());
    assert_eq!(minion.get("file.line", line).await, false);
    minion
        .refuses(
            "file.blockreplace",
            json!([path, "#<", "#>", "b"]),
            "Markers were not found",
        )
        .await;
    let block = json!([path, "#<", "#>", "b", true]);
    minion
        .call("file.blockreplace", block.clone(), json!({"dry_run": true}))
        .await;
    assert_eq!(minion.read("f"), "a=2\n");
    minion.get("file.blockreplace", block.clone()).await;
    assert_eq!(minion.get("file.blockreplace", block).await, "");
    assert_eq!(minion.read("f"), "a=2\n#<\nb\n#>\n");
}
