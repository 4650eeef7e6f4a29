use std::os::unix::fs::symlink;

use serde_json::json;

use crate::{Minion, set_mode};

#[tokio::test]
async fn an_executable_gets_its_arguments_and_gives_a_result() {
    let minion = Minion::new();
    minion.script("functions/my.json", "cat");
    let request = json!({"function": "my.json", "args": [1], "kwargs": {"a": [2]}, "id": "web1", "jid": null});
    assert_eq!(
        minion.call("my.json", json!([1]), json!({"a": [2]})).await,
        (request, 0)
    );

    minion.script(
        "functions/my.say",
        r#"echo "$BRINE_ARG_1$*"; echo note >&2; exit $BRINE_ARG_code"#,
    );
    for (text, code, expected) in [
        ("$(id)", 0, json!("$(id)")),
        ("1.10", 0, json!("1.10")),
        ("7", 0, json!(7)),
        ("7", 3, json!("7\nnote")),
    ] {
        assert_eq!(
            minion
                .call("my.say", json!([text]), json!({"code": code}))
                .await,
            (expected, code)
        );
    }
}

#[tokio::test]
async fn it_is_listed_with_its_manual_and_shadows_nothing() {
    let minion = Minion::new();
    minion.script(
        "functions/my.a",
        "# Says a.\n#\n#   Twice.\necho a\n# Not this.",
    );
    minion.script("functions/my.b", "# Not this.");
    minion.write("functions/my.b.md", "Says b.\n");
    for name in [
        "functions/test.ping",
        "functions/test.new",
        "functions/my.a~",
        "out.side",
    ] {
        minion.script(name, "echo mine");
    }
    let manuals = json!({"my.a": "Says a.\n\n  Twice.", "my.b": "Says b."});
    assert_eq!(minion.get("sys.doc", json!(["my"])).await, manuals);
    let listed = minion
        .get("sys.list_functions", json!(["my", "test.pi*", "test.new"]))
        .await;
    assert_eq!(listed, json!(["my.a", "my.b", "test.ping"]));
    assert_eq!(minion.get("test.ping", json!([])).await, true);
    for name in [
        "test.new",
        "../out.side",
        minion.path("out.side").to_str().unwrap(),
    ] {
        minion.refuses(name, json!([]), "is not available").await;
    }
}

#[tokio::test]
async fn what_others_can_write_is_refused() {
    let minion = Minion::new();
    minion.script("far/away/script", "echo ran");
    minion.script("functions/my.other", "");
    symlink("../far/away/script", minion.path("functions/my.own")).unwrap();
    for (name, mode) in [
        ("far/away/script", 0o757),
        ("far", 0o775),
        ("functions", 0o1777),
        ("", 0o777),
    ] {
        assert_eq!(minion.get("my.own", json!([])).await, "ran");
        set_mode(&minion.path(name), mode);
        minion
            .refuses("my.own", json!([]), "others can write to")
            .await;
        set_mode(&minion.path(name), 0o755);
    }
    // Only root can give a file away.
    if std::os::unix::fs::chown(minion.path("far/away/script"), Some(65_000), None).is_ok() {
        minion
            .refuses("my.own", json!([]), "others can write to")
            .await;
    }
}
