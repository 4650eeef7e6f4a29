use std::os::unix::fs::symlink;

use brine_config::{ConfigError, MinionConfig};
use serde_json::{Value, json};

use crate::{Folder, assert_errors, master, minion};

#[test]
fn files_as_people_save_them_read_as_clean_ones() {
    let clean = "id: web1\nmaster_port: 4606\nopen_mode: true\n";
    let utf16 = |bytes: fn(u16) -> [u8; 2]| {
        format!("\u{feff}{clean}")
            .encode_utf16()
            .flat_map(bytes)
            .collect()
    };
    let variants: [Vec<u8>; _] = [
        format!("\u{feff}{clean}").into(),
        clean.replace('\n', "\r\n").into(),
        clean.replace('\n', "\r").into(),
        clean.replace('\n', "  # note\n\n").into(),
        clean.trim_end().into(),
        clean.replace("true", "True").into(),
        clean.replace("true", "'yes'").into(),
        clean.replace("4606", "\"4606\"").into(),
        format!("---\n{clean}...\n").into(),
        format!("{clean}user:\ngrains:\nmaster_finger: ''\nkeysize: ~\n").into(),
        format!("{}{clean}", "# note\n".repeat(5000)).into(),
        [b"# caf\xe9\n", clean.as_bytes()].concat(),
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
        [utf16(u16::to_le_bytes), b"\n".to_vec()].concat(),
    ];
    let mut folder = Folder::new().with("minion", clean);
    let read = |folder: &Folder| format!("{:?}", folder.minion().unwrap().config);
    let expected = read(&folder);
    for variant in variants {
        folder = folder.with("minion", &variant);
        assert_eq!(read(&folder), expected, "{}", variant.escape_ascii());
    }
}

#[test]
fn a_file_without_options_means_the_defaults() {
    let defaults = format!("{:?}", Folder::new().master().unwrap().config);
    for content in ["", "\n", "\u{feff}", "# nothing\r\n", "---\n", "{}"] {
        assert_eq!(format!("{:?}", master(content).unwrap()), defaults);
    }
}

#[test]
fn broken_yaml_names_the_line_and_the_slip() {
    assert_errors(
        minion,
        &[
            (
                "master:10.0.0.1",
                "minion, line 1: a space must follow the colon",
            ),
            (
                "master:10.0.0.1\n\nid: a\n",
                "minion, line 1: a space must follow the colon",
            ),
            (
                "id: a\nmaster:10.0.0.1\n",
                "minion, line 2: a space must follow the colon",
            ),
            (
                "id: a\nmaster:10.0.0.1\n# note\nuser: b\n",
                "minion, line 2: a space must follow the colon",
            ),
            (
                "grains:\n  role:web\n  dc: east\n",
                "minion, line 2: a space must follow the colon",
            ),
            (
                "grains:\n  role:web\n",
                "minion, line 1: grains: expected indented",
            ),
            (
                "grains:\n\trole: web\n",
                "minion, line 2: YAML does not allow a tab",
            ),
            (
                "id: a\n\tmaster: b\n",
                "minion, line 2: YAML does not allow a tab",
            ),
            (
                "master:\n\t- a\n",
                "minion, line 2: YAML does not allow a tab",
            ),
            ("id: a\n  master: b\n", "minion, line 2: unexpected colon"),
            (
                "id: a\n  master:b\n",
                "minion, line 1: id: the value runs on",
            ),
            (
                "id: a\nmaster = b\nuser: c\n",
                "minion, line 2: expected `name: value`",
            ),
            (
                "id: a\nmaster: [b, c\n",
                "minion, line 2: broken YAML: unclosed bracket",
            ),
            (
                "id:\u{a0}a\nuser: b\n",
                "minion, line 1: this line has a no-break",
            ),
            (
                "grains:\n\u{a0}\u{a0}role: web\n",
                "minion, line 2: this line has a no-break",
            ),
            (
                "```yaml\nid: a\n```\n",
                "minion, line 1: this is a Markdown code fence",
            ),
            ("- a\n", "minion, line 1: expected `name: value`"),
            (
                "id: a\n---\nid: b\n",
                "minion, line 3: a second YAML document",
            ),
            ("id: {{ name }}\n", "minion, line 1: a name must be text"),
            ("id: a\n\0master: b\n", "minion, line 2: this is not text"),
        ],
    );
    assert_eq!(
        minion(b"\nid: caf\xe9").unwrap_err(),
        "minion, line 2: this line is not UTF-8; save the file as UTF-8"
    );
}

#[test]
fn limits_hold() {
    let error = minion("#".repeat((1 << 20) + 1)).unwrap_err();
    assert_eq!(error, "cannot read minion: a config file has at most 1 MiB");

    let nested = |depth| format!("a: {}{}", "[".repeat(depth), "]".repeat(depth));
    assert!(minion(nested(32)).is_ok());
    assert_eq!(
        minion(nested(33)).unwrap_err(),
        "minion, line 1: values nest more than 32 deep"
    );
    assert!(minion(nested(100_000)).is_err());

    let level = |n: u8| format!("a{n}: &a{n} [{}]\n", format!("*a{}, ", n - 1).repeat(10));
    let laughs = format!("a0: &a0 ha\n{}", (1..12).map(level).collect::<String>());
    assert_errors(
        minion,
        &[
            (
                &laughs,
                "minion, line 6: the file's values expand to more than 4 MiB",
            ),
            (
                "a: &a [*a]",
                "minion, line 1: an alias cannot be inside its own anchor",
            ),
        ],
    );
}

#[test]
fn later_drop_ins_win_and_other_files_are_skipped() {
    let folder = Folder::new()
        .with("minion", "id: main\nuser: main\nkeysize: 4096")
        .with("minion.d/20.conf", "id: second\nuser:\nkeysize:")
        .with("minion.d/10.conf", "id: first\nuser: first")
        .with("minion.d/30.conf", "")
        .with("minion.d/40.conf.bak", "id: backup")
        .with("minion.d/.#40.conf", "[");
    let config = folder.minion().unwrap().config;
    assert_eq!(config.id.as_str(), "second");
    assert_eq!(config.daemon.user.as_deref(), Some("first"));
    assert_eq!(config.keysize, 4096);

    let error = folder
        .with("minion.d/50.conf", "\nmaster:a")
        .minion()
        .unwrap_err();
    assert!(
        error.starts_with("minion.d/50.conf, line 2: a space"),
        "{error}"
    );
}

#[test]
fn grains_merge_as_in_salt() {
    let loaded = Folder::new()
        .with("minion", "grains: {main: 1}")
        .with(
            "minion.d/a.conf",
            "grains: {app: {x: 1}, tags: [1, 2], both: {option: 1}}",
        )
        .with("minion.d/b.conf", "grains: {app: {y: 1}, tags: [2, 3]}")
        .with("grains", "both: {file: 1}\r\nrack: 4\r\n")
        .minion()
        .unwrap();
    let expected =
        json!({"app": {"x": 1, "y": 1}, "tags": [1, 2, 3], "both": {"option": 1}, "rack": 4});
    assert_eq!(Value::from(loaded.config.grains), expected);
    assert_eq!(
        loaded.warnings,
        [
            "minion.d/b.conf, line 1: this replaces the whole mapping at minion, line 1; to merge \
        them, move that one into a file beside this one"
        ]
    );
}

#[test]
fn grains_are_sorted_by_name_however_the_files_order_them() {
    let loaded = Folder::new()
        .with("minion.d/a.conf", "grains: {z: [{d: 1, c: -.5}], m: 1}")
        .with("minion.d/b.conf", "grains: {a: 1}")
        .minion()
        .unwrap();
    assert_eq!(
        Value::from(loaded.config.grains).to_string(),
        r#"{"a":1,"m":1,"z":[{"c":-0.5,"d":1}]}"#
    );
}

#[test]
fn unknown_and_repeated_options_only_warn() {
    let loaded = Folder::new()
        .with("minion", "id: a\nmastre: b\nengines: {x: 1}\nid: c\n")
        .minion()
        .unwrap();
    assert_eq!(loaded.config.id.as_str(), "c");
    assert_eq!(
        loaded.warnings,
        [
            "minion, line 4: this replaces line 1, which has the same name",
            "minion, line 2: unknown option `mastre` is ignored; did you mean `master`?",
            "minion, line 3: Salt's option `engines` is ignored",
        ]
    );
}

#[test]
fn what_cannot_be_read_is_never_taken_for_empty() {
    let folder = Folder::new().with("master/file", "");
    assert_eq!(
        folder.master().unwrap_err(),
        "cannot read master: it is not a regular file"
    );
    symlink("gone", folder.path().join("minion")).unwrap();
    assert!(
        folder
            .minion()
            .unwrap_err()
            .starts_with("cannot read minion: No such file")
    );
    for dir in ["missing", "master/file"].map(|name| folder.path().join(name)) {
        assert!(
            matches!(MinionConfig::load(&dir), Err(ConfigError::Read { path, .. }) if path == dir)
        );
    }
}
