use serde_json::{Value, json};

use crate::Folder;

#[test]
fn include_beats_drop_ins_which_beat_the_main_file() {
    let loaded = Folder::new()
        .with(
            "minion",
            "include: [extra/*, last]\nid: main\nuser: main\nkeysize: 4096",
        )
        .with("minion.d/a.conf", "id: drop-in\nuser: drop-in")
        .with("extra/1", "id: extra\ngrains: {a: 1, l: [1]}")
        .with("extra/.swap", "[")
        .with("last", "include: deep/er\ngrains: {b: 1, l: [2]}\nid: last")
        .with("deep/er", "include: est")
        .with("deep/est", "id: deepest")
        .minion()
        .unwrap();
    let config = loaded.config;
    assert_eq!(config.id.as_str(), "deepest");
    assert_eq!(config.daemon.user.as_deref(), Some("drop-in"));
    assert_eq!(config.keysize, 4096);
    assert_eq!(
        Value::from(config.grains),
        json!({"a": 1, "b": 1, "l": [1, 2]})
    );
    assert_eq!(loaded.warnings, [""; 0]);
}

#[test]
fn default_include_moves_or_ends_the_drop_ins() {
    let id = |line: &str| {
        let loaded = Folder::new()
            .with("minion", format!("id: main\n{line}"))
            .with("minion.d/a.conf", "id: usual")
            .with("other/a.yml", "id: other")
            .minion()
            .unwrap();
        assert_eq!(loaded.warnings, [""; 0]);
        loaded.config.id.to_string()
    };
    assert_eq!(id("default_include: minion.d/*.conf"), "usual");
    assert_eq!(id("default_include:"), "usual");
    assert_eq!(id("default_include: other/**.yml"), "other");
    assert_eq!(id("default_include: none/*"), "main");
    assert_eq!(id("default_include: ''"), "main");
}

#[test]
fn a_missing_include_and_a_file_read_twice_warn_once() {
    let loaded = Folder::new()
        .with("minion", "include: [gone, minion.d/*]")
        .with("minion.d/a.conf", "grains: {a: 1}\nid: a\nid: b\nnope: 1")
        .minion()
        .unwrap();
    assert_eq!(
        loaded.warnings,
        [
            "minion.d/a.conf, line 3: this replaces line 2, which has the same name",
            "minion, line 1: include: \"gone\" matches no file",
            "minion.d/a.conf, line 4: unknown option `nope` is ignored",
        ]
    );
}

#[test]
fn a_cycle_is_named() {
    let folder = Folder::new()
        .with("master", "include: a")
        .with("a", "include: sub/b")
        .with("sub/b", "\ninclude: ../a");
    assert_eq!(
        folder.master().unwrap_err(),
        "sub/b, line 2: include: a cycle: a includes sub/b includes a"
    );
}

#[test]
fn depth_and_fan_out_are_bounded() {
    let chain = |last: usize, copies: usize| {
        let line = |n: usize| format!("include: [{}]", format!("f{n}, ").repeat(copies));
        (1..last)
            .fold(Folder::new(), |folder, n| {
                folder.with(&format!("f{n}"), line(n + 1))
            })
            .with(&format!("f{last}"), "timeout: 9")
            .with("master", line(1))
            .master()
    };
    assert_eq!(chain(8, 1).unwrap().config.timeout.as_secs(), 9);
    assert_eq!(
        chain(9, 1).unwrap_err(),
        "f8, line 1: include: files nest more than 8 deep"
    );
    let error = chain(8, 10).unwrap_err();
    assert!(
        error.ends_with("more than 512 files are included"),
        "{error}"
    );
}

#[test]
fn an_empty_drop_in_is_fine_and_a_broken_include_is_named() {
    let folder = Folder::new()
        .with("minion", "master: a\ninclude: more")
        .with("minion.d/empty.conf", "")
        .with("more", "");
    assert_eq!(folder.minion().unwrap().config.masters[0].host, "a");
    let error = folder
        .with("more", "id: a\n\tuser: b")
        .minion()
        .unwrap_err();
    assert!(error.starts_with("more, line 2: "), "{error}");
}

#[test]
fn a_missing_include_stops_a_reload_and_an_emptied_protection_is_warned_of() {
    let folder = Folder::new().with("master", "include: [none/*, acl]\nautoreject_file:");
    let warnings = folder.master().unwrap().warnings;
    assert!(warnings[2].ends_with("autoreject_file: this is empty, so it protects nothing"));
    let reload =
        |folder: &Folder| folder.shorten(brine_config::MasterConfig::reload(folder.path()));
    assert!(
        reload(&folder)
            .unwrap_err()
            .ends_with("include: \"acl\" is missing")
    );
    assert!(reload(&folder.with("acl", "")).is_ok());
}
