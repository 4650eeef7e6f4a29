use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::os::unix::fs::{MetadataExt, lchown, symlink};

use serde_json::json;

use crate::{Minion, set_mode};

fn mode(minion: &Minion, name: &str) -> u32 {
    minion.path(name).metadata().unwrap().mode() & 0o7777
}

#[tokio::test]
async fn files_folders_and_links_converge_and_a_dry_run_touches_nothing() {
    let minion = Minion::with_pillar("ports: {80: http}");
    minion.write(
        "salt/t.j2",
        "{{ name.split('/')[-1] }} {{ ports[80] }} {{ accumulator.extra }}{{ loose }}\n",
    );
    minion.write("salt/tree/sub/a", b"\xe9\0");
    minion.write("salt/tree/skip.bak", "");
    minion.write("out/copy/stray", "");
    let sls = "
extra: {file.accumulated: [filename: HERE/out/deep/conf, text: [x]]}
HERE/out/deep/conf:
  file.managed: [source: [salt://none, salt://t.j2], template: jinja, loose: 1, makedirs: true, mode: 0640, context: {ports: {{ pillar.ports }} }]
HERE/out/copy: {file.recurse: [source: salt://tree, clean: true, exclude_pat: '*.bak', file_mode: 600]}
HERE/out/link: {file.symlink: [target: deep/conf]}
HERE/out/data: {file.serialize: [dataset: {b: 1, a: 'no'}]}
HERE/out/folder: {file.directory: [mode: 700]}
";
    minion.apply(sls, true).await;
    assert_eq!(fs::read_dir(minion.path("out")).unwrap().count(), 1);
    assert!(minion.path("out/copy/stray").exists());
    minion.converge(sls).await;
    assert_eq!(
        [minion.read("out/link"), minion.read("out/data")],
        ["conf http ['x']1\n", "a: 'no'\nb: 1\n"]
    );
    assert_eq!(
        ["deep", "deep/conf", "copy/sub/a", "folder"]
            .map(|name| mode(&minion, &format!("out/{name}"))),
        [0o750, 0o640, 0o600, 0o700]
    );
    assert_eq!(fs::read(minion.path("out/copy/sub/a")).unwrap(), b"\xe9\0");
    assert_eq!(fs::read_dir(minion.path("out/copy")).unwrap().count(), 1);
}

#[tokio::test]
async fn a_file_is_replaced_in_one_step_and_only_if_its_check_passes() {
    let minion = Minion::new();
    minion.write("conf", "old\n");
    set_mode(&minion.path("conf"), 0o604);
    let before = fs::File::open(minion.path("conf")).unwrap();
    let sls = |word| {
        format!("c: {{file.managed: [name: HERE/conf, contents: {word}, check_cmd: grep -q good]}}")
    };
    assert_eq!(minion.apply(&sls("bad"), false).await["c"]["result"], false);
    assert_eq!(minion.read("conf"), "old\n");
    let states = minion.converge(&sls("good")).await;
    assert_eq!(
        states["c"]["changes"],
        json!({"diff": "--- \n+++ \n@@ -1 +1 @@\n-old\n+good\n"})
    );
    assert_eq!(
        (
            std::io::read_to_string(before).unwrap(),
            mode(&minion, "conf")
        ),
        ("old\n".into(), 0o604)
    );
}

#[tokio::test]
async fn edits_converge_and_keep_the_bytes_around_them() {
    let minion = Minion::new();
    minion.write("f", b"caf\xe9\nport 1\n#tls on\nA=1\n");
    let sls = r"
replace: {file.replace: [name: HERE/f, pattern: '(?<=port )\d', repl: 2, backup: false]}
uncomment: {file.uncomment: [name: HERE/f, regex: ^tls]}
line: {file.line: [name: HERE/f, mode: ensure, content: host h, after: ^port]}
keyvalue: {file.keyvalue: [name: HERE/f, key: A, value: 2]}
block: {file.blockreplace: [name: HERE/f, marker_start: '#<', marker_end: '#>', content: in, append_if_not_found: true]}
append: {file.append: [name: HERE/f, text: last]}
";
    minion.converge(sls).await;
    assert_eq!(
        fs::read(minion.path("f")).unwrap(),
        b"caf\xe9\nport 2\nhost h\ntls on\nA=2\n#<\nin\n#>\nlast\n"
    );
}

#[tokio::test]
async fn clean_spares_what_is_required_or_excluded_and_follows_no_link() {
    let minion = Minion::new();
    for name in ["d/stray/f", "d/old/mine.keep", "outside/f"] {
        minion.write(name, "");
    }
    symlink("../outside", minion.path("d/link")).unwrap();
    let sls = "HERE/d/sub/f: {file.managed: [makedirs: true, require_in: [d]]}\n\
               d: {file.directory: [name: HERE/d, clean: true, exclude_pat: '*.keep']}";
    minion.converge(sls).await;
    let names = [
        "d/stray",
        "d/link",
        "d/old/mine.keep",
        "d/sub/f",
        "outside/f",
    ];
    assert_eq!(
        names.map(|name| minion.path(name).exists()),
        [false, false, true, true, true]
    );
}

#[tokio::test]
async fn as_root_another_users_link_is_not_followed_to_what_they_do_not_own() {
    let minion = Minion::new();
    minion.write("etc/shadow", "secret");
    for (link, target) in [("keys", "etc/shadow"), ("ssh", "etc")] {
        symlink(target, minion.path(link)).unwrap();
        lchown(minion.path(link), Some(4242), None).unwrap();
    }
    symlink("ssh/shadow", minion.path("through")).unwrap();
    minion.write("home/shadow", "theirs");
    symlink("../etc/shadow", minion.path("home/moved")).unwrap();
    lchown(minion.path("home"), Some(4242), None).unwrap();
    let sls = "
HERE/keys: {file.managed: [contents: x, user: 4242]}
HERE/ssh: {file.directory: [user: 4242]}
HERE/ssh/shadow: file.absent
HERE/through: {file.managed: [contents: x]}
HERE/home/moved: {file.managed: [contents: x]}
into: {file.copy: [name: HERE/ssh, source: HERE/home/shadow, subdir: True, force: True]}";
    for state in minion.apply(sls, false).await.as_object().unwrap().values() {
        assert!(
            state["comment"].to_string().contains("Refusing to follow"),
            "{state}"
        );
    }
    assert_eq!(
        (
            minion.read("etc/shadow"),
            minion.path("etc").metadata().unwrap().uid()
        ),
        ("secret".into(), 0)
    );
}

#[tokio::test]
async fn a_download_needs_its_digest_and_is_made_once() {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://me:hunter2@{}/app", server.local_addr().unwrap());
    let serving = std::thread::spawn(move || {
        for mut stream in server.incoming().take(3).flatten() {
            BufReader::new(&stream)
                .lines()
                .map_while(Result::ok)
                .find(String::is_empty);
            stream
                .write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 1\r\nConnection: close\r\n\r\nx")
                .unwrap();
        }
    });
    let minion = Minion::new();
    let sls = |hash: &str| {
        format!("a: {{file.managed: [name: HERE/app, source: '{url}', source_hash: '{hash}']}}")
    };
    for (hash, cause) in [
        ("", "set source_hash"),
        (&*"0".repeat(32), "but source_hash is"),
    ] {
        let comment = minion.apply(&sls(hash), false).await["a"]["comment"].to_string();
        assert!(
            comment.contains(cause) && !comment.contains("hunter2"),
            "{comment}"
        );
        assert!(!minion.path("app").exists());
    }
    let script = format!(
        "a: {{cmd.script: [source: ['{url}': '{}']]}}",
        "0".repeat(32)
    );
    let comment = minion.apply(&script, false).await["a"]["comment"].to_string();
    assert!(comment.contains("but source_hash is"), "{comment}");
    minion
        .converge(&sls("md5=9dd4e461268c8034f5c8564e155c67a6"))
        .await;
    serving.join().unwrap();
    assert_eq!(minion.read("app"), "x");

    minion.write("salt/spare", "y");
    let listed =
        format!("HERE/app: {{file.managed: [source: ['{url}', salt://spare], skip_verify: true]}}");
    minion.converge(&listed).await;
    assert_eq!(minion.read("app"), "y");
}

#[tokio::test]
async fn a_script_is_rendered_run_and_removed() {
    let minion = Minion::with_pillar("word: hello");
    minion.write(
        "salt/run.sh",
        "#!/bin/sh\necho {{ pillar.word }} \"$2\" > \"$1\"; echo $0",
    );
    let named = json!({"template": "jinja", "args": [minion.path("out"), "two words"]});
    let (ended, _) = minion
        .call("cmd.script", json!(["salt://run.sh"]), named)
        .await;
    assert_eq!(minion.read("out"), "hello two words\n");
    assert!(!std::path::Path::new(ended["stdout"].as_str().unwrap()).exists());
    assert_eq!(
        minion.get("cmd.exec_code", json!(["sh", "echo 1"])).await,
        "1"
    );
    let (said, _) = minion
        .call(
            "cmd.run",
            json!(["echo {{ grains.role }}"]),
            json!({"template": "jinja"}),
        )
        .await;
    assert_eq!(said, "db");
}

#[tokio::test]
async fn a_forced_copy_or_move_never_removes_its_own_source() {
    let minion = Minion::new();
    minion.write("app/release/data", "kept");
    symlink("app/release", minion.path("current")).unwrap();
    let sls = "
copy: {file.copy: [name: HERE/app, source: HERE/current, force: True]}
move: {file.rename: [name: HERE/app, source: HERE/current/data, force: True]}";
    let states = minion.apply(sls, false).await;
    for id in ["copy", "move"] {
        assert!(
            states[id]["comment"]
                .to_string()
                .contains("holds the other"),
            "{states}"
        );
    }
    assert_eq!(minion.read("app/release/data"), "kept");
}

#[tokio::test]
async fn a_recursive_mode_is_for_files_too_and_a_merge_keeps_an_octal_number() {
    let minion = Minion::new();
    minion.write("d/data", "mode: 0644\n");
    let sls = "
HERE/d: {file.directory: [mode: 750, recurse: [mode]]}
HERE/d/data: {file.serialize: [dataset: {a: 1}, merge_if_exists: true]}";
    minion.converge(sls).await;
    assert_eq!(mode(&minion, "d/data"), 0o750);
    assert_eq!(minion.read("d/data"), "a: 1\nmode: 420\n");
}
