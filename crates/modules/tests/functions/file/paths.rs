use std::os::unix::fs::{MetadataExt, symlink};

use serde_json::json;

use crate::Minion;

#[tokio::test]
async fn a_link_that_leads_nowhere_has_a_destination() {
    let minion = Minion::new();
    let (link, ring) = (minion.path("link"), minion.path("ring"));
    symlink("gone", &link).unwrap();
    symlink("ring", &ring).unwrap();
    let gone = json!(minion.path("").canonicalize().unwrap().join("gone"));
    assert_eq!(minion.get("file.readlink", json!([link, true])).await, gone);
    assert_eq!(
        minion.get("file.stats", json!([link])).await["target"],
        gone
    );
    assert_eq!(minion.get("file.find", json!([link])).await, json!([link]));
    minion
        .refuses("file.readlink", json!([ring, true]), "too many links")
        .await;
}

#[tokio::test]
async fn a_file_is_not_removed_as_a_folder() {
    let minion = Minion::new();
    minion.write("f", "kept");
    assert_eq!(
        minion.get("file.remove", json!([minion.path("f/")])).await,
        false
    );
    assert_eq!(minion.read("f"), "kept");
}

#[tokio::test]
async fn find_searches_content_and_prints_columns() {
    let minion = Minion::new();
    for (name, content) in [("d/.hidden", "x"), ("d/a", "one\ntwo\n"), ("d/b", "")] {
        minion.write(name, content);
    }
    let uid = minion.path("d").metadata().unwrap().uid();
    for (glob, kwargs, expected) in [
        ("d/*", json!({"print": "name"}), json!(["a", "b"])),
        ("d/.h*", json!({"print": "name"}), json!([".hidden"])),
        (
            "d",
            json!({"grep": "^two$", "print": "name,size,type"}),
            json!([["a", 8, "f"]]),
        ),
        (
            "d",
            json!({"iregex": "B", "owner": uid, "print": "md5"}),
            json!(["d41d8cd98f00b204e9800998ecf8427e"]),
        ),
        ("d", json!({"owner": uid + 1}), json!([])),
    ] {
        let found = minion
            .call("file.find", json!([minion.path(glob)]), kwargs)
            .await;
        assert_eq!(found, (expected, 0));
    }
}
