mod lines;
mod paths;

use std::fs;
use std::os::unix::fs::symlink;

use brine_protocol::codec;
use serde_json::json;

use crate::{LIMIT, Minion, assert_fails};

#[tokio::test]
async fn a_file_is_written_read_copied_and_removed() {
    let minion = Minion::new();
    let [folder, a, b] = ["d/e", "d/e/a", "d/e/b"].map(|name| minion.path(name));
    minion
        .get("file.mkdir", json!([folder, null, null, 750]))
        .await;
    assert_eq!(
        minion.get("file.get_mode", json!([minion.path("d")])).await,
        "0750"
    );
    let wrote = minion.get("file.write", json!([a, "two", "three"])).await;
    assert_eq!(wrote, format!("Wrote 2 lines to \"{}\"", a.display()));
    minion.get("file.prepend", json!([a, "one"])).await;
    assert_eq!(
        minion.get("file.read", json!([a])).await,
        "one\ntwo\nthree\n"
    );
    let sum = "b6285c57e8797db5d4c51c80d6f11938afda9b11c6a003549709189e9b4b92a2";
    assert_eq!(minion.get("file.get_hash", json!([a])).await, sum);
    assert_eq!(minion.get("file.set_mode", json!([a, 640])).await, "0640");
    minion.get("file.copy", json!([a, b])).await;
    let stats = minion.get("file.stats", json!([b, "sha256"])).await;
    assert_eq!(
        json!([stats["mode"], stats["size"], stats["sum"], stats["type"]]),
        json!(["0640", 14, sum, "file"])
    );
    assert_eq!(
        minion.get("file.readdir", json!([folder])).await,
        json!([".", "..", "a", "b"])
    );
    assert_eq!(
        minion.get("file.grep", json!([b, "TWO", "-i"])).await["stdout"],
        "two"
    );
    minion.write("d/e/a", "no end");
    minion.get("file.append", json!([a, true])).await;
    assert_eq!(minion.read("d/e/a"), "no end\nTrue\n");
    assert_eq!(minion.get("file.remove", json!([folder])).await, true);
    assert_eq!(minion.get("file.remove", json!([folder])).await, false);
}

#[tokio::test]
async fn a_slip_destroys_nothing() {
    let minion = Minion::new();
    fs::create_dir_all(minion.path("d/e")).unwrap();
    minion.write("d/e/a", "kept");
    symlink("d", minion.path("link")).unwrap();
    let path = |name| minion.path(name);
    assert_fails(
        minion
            .call("file.remove", json!(["no-such"]), json!({}))
            .await,
        "ERROR executing 'file.remove': File path must be absolute: no-such",
    );
    minion
        .refuses(
            "file.remove",
            json!([path("d/e/..")]),
            "does not end in a name",
        )
        .await;
    for (src, dst) in [("d/e", "d"), ("d", "link/e/new"), ("d", "d")] {
        minion
            .refuses(
                "file.copy",
                json!([path(src), path(dst), true, true]),
                "inside the other",
            )
            .await;
    }
    minion
        .refuses("file.symlink", json!(["x", path("d/e/a")]), "File exists")
        .await;
    minion
        .refuses("file.set_mode", json!([path("d/e/a"), 999]), "octal")
        .await;
    minion
        .refuses(
            "file.chown",
            json!([path("d/e/a"), "no one"]),
            "does not exist",
        )
        .await;
    minion
        .get("file.copy", json!([path("d/e/a"), path("link/e/a")]))
        .await;
    minion.get("file.remove", json!([path("link/")])).await;
    assert!(!path("link").is_symlink());
    assert_eq!(minion.read("d/e/a"), "kept");
}

#[tokio::test]
async fn a_folder_is_copied_with_its_links_and_moved() {
    let minion = Minion::new();
    let path = |name| minion.path(name);
    minion.get("file.makedirs", json!([path("d/e/a")])).await;
    minion.get("file.touch", json!([path("d/e/a"), 5, 7])).await;
    assert_eq!(
        minion.get("file.stats", json!([path("d/e/a")])).await["mtime"],
        7.0
    );
    minion
        .get("file.symlink", json!(["nowhere", path("d/link")]))
        .await;
    minion
        .get("file.symlink", json!(["..", path("d/link"), true]))
        .await;
    minion
        .get("file.copy", json!([path("d"), path("x/y"), true]))
        .await;
    minion
        .get("file.move", json!([path("x/y"), path("d")]))
        .await;
    assert_eq!(
        minion.get("file.readlink", json!([path("d/y/link")])).await,
        ".."
    );
    assert!(path("d/y/e/a").is_file() && !path("x/y").exists());
}

#[tokio::test]
async fn reading_is_bounded_and_never_waits_for_a_pipe() {
    let minion = Minion::new();
    let [big, pipe] = ["big", "pipe"].map(|name| minion.path(name));
    minion.write("big", "é".repeat(LIMIT));
    let text = minion.get("file.read", json!([big])).await;
    assert!(codec::encode(&text).len() <= LIMIT);
    assert!(text.as_str().unwrap().ends_with(&format!(
        "é\n[output cut: the file has {} bytes]",
        2 * LIMIT
    )));
    minion
        .refuses("file.read", json!([big, true]), "has room for")
        .await;
    minion.write("big", [0xff, 0]);
    assert_eq!(minion.get("file.read", json!([big, true])).await, "/wA=");
    nix::unistd::mkfifo(&pipe, nix::sys::stat::Mode::S_IRWXU).unwrap();
    for function in ["file.read", "file.get_hash", "file.append"] {
        minion
            .refuses(function, json!([pipe]), "not a regular file")
            .await;
    }
}

#[tokio::test]
async fn replace_and_search_see_bytes_that_are_not_utf8() {
    let minion = Minion::new();
    let path = minion.path("f");
    fs::write(&path, b"owner=Ren\xe9 D\n# \xff\n").unwrap();
    assert_eq!(
        minion.get("file.search", json!([path, "Ren. D$"])).await,
        true
    );
    minion
        .get("file.replace", json!([path, "(?<=^owner=).+", "<\\g<0>>"]))
        .await;
    assert_eq!(fs::read(&path).unwrap(), b"owner=<Ren\xe9 D>\n# \xff\n");
}

#[tokio::test]
async fn replace_takes_pythons_patterns() {
    let (minion, old) = (Minion::new(), "Port 22\nport 23");
    for (pattern, repl, kwargs, new) in [
        (
            r"^Port (\d+)$",
            r"Port \g<1>0 $1 \1\n#",
            json!({}),
            "Port 220 $1 22\n#\nport 23",
        ),
        (
            "port",
            "x",
            json!({"flags": ["IGNORECASE"], "count": 1}),
            "x 22\nport 23",
        ),
        (
            "22",
            r"\1",
            json!({"backslash_literal": true}),
            "Port \\1\nport 23",
        ),
        (
            "^Host",
            "Host a",
            json!({"append_if_not_found": true}),
            "Port 22\nport 23\nHost a\n",
        ),
        (
            "^Host",
            "port 23",
            json!({"prepend_if_not_found": true}),
            old,
        ),
        ("22", "2", json!({"dry_run": true}), old),
    ] {
        minion.write("f", old);
        let (value, retcode) = minion
            .call(
                "file.replace",
                json!([minion.path("f"), pattern, repl]),
                kwargs,
            )
            .await;
        assert_eq!((minion.read("f").as_str(), retcode), (new, 0), "{value}");
    }
    minion
        .refuses(
            "file.replace",
            json!([minion.path("f"), "22", r"\1"]),
            "no group 1",
        )
        .await;
    minion.write("f", "a\nb\n");
    let diff = minion
        .get("file.replace", json!([minion.path("f"), "b\n", ""]))
        .await;
    assert_eq!(diff, "--- \n+++ \n@@ -1,2 +1 @@\n a\n-b\n");
    assert_eq!([minion.read("f"), minion.read("f.bak")], ["a\n", "a\nb\n"]);
}

#[tokio::test]
async fn find_applies_every_test_and_follows_no_link() {
    let minion = Minion::new();
    fs::create_dir_all(minion.path("d/e")).unwrap();
    minion.write("d/a.log", [0; 2048]);
    minion.write("d/e/B.LOG", "");
    symlink("e", minion.path("d/link")).unwrap();
    minion
        .get("file.touch", json!([minion.path("d/e/B.LOG"), 1, 1]))
        .await;
    for (kwargs, names) in [
        (
            json!({"maxdepth": 1}),
            vec!["d", "d/a.log", "d/e", "d/link"],
        ),
        (json!({"iname": "*.log"}), vec!["d/a.log", "d/e/B.LOG"]),
        (json!({"type": "dl", "mindepth": 1}), vec!["d/e", "d/link"]),
        (json!({"type": "f", "size": "+2k"}), vec!["d/a.log"]),
        (json!({"name": "*.log", "size": "-1k"}), vec![]),
        (json!({"mtime": "1w2d"}), vec!["d/e/B.LOG"]),
        (json!({"mtime": "-1h", "regex": r"[aB]\."}), vec!["d/a.log"]),
    ] {
        let expected = json!(Vec::from_iter(names.iter().map(|name| minion.path(name))));
        let found = minion
            .call("file.find", json!([minion.path("d")]), kwargs)
            .await;
        assert_eq!(found, (expected, 0));
    }
}
