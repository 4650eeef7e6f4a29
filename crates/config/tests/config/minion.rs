use serde_json::{Value, json};

use crate::{Folder, assert_errors, minion};

fn masters(content: &str) -> Vec<String> {
    minion(content)
        .unwrap()
        .masters
        .iter()
        .map(ToString::to_string)
        .collect()
}

#[test]
fn master_takes_every_form_of_address() {
    assert_eq!(masters(""), ["salt:4506"]);
    assert_eq!(masters("master: a\nmaster_port: 1"), ["a:1"]);
    assert_eq!(masters("master: 10.0.0.1:22"), ["10.0.0.1:22"]);
    assert_eq!(masters("master: ::1"), ["[::1]:4506"]);
    assert_eq!(masters("master: '[::1]:5'"), ["[::1]:5"]);
    assert_eq!(masters("master: [::1]:5 # note"), ["[::1]:5"]);
    assert_eq!(masters("master: [a, b:2, a]"), ["a:4506", "b:2"]);
    assert_eq!(
        masters("master:\n  - a\n  # note\n  - [::1]:5\n"),
        ["a:4506", "[::1]:5"]
    );
}

#[test]
fn an_id_is_text_as_typed() {
    for id in [
        "007",
        "1.10",
        "no",
        "null",
        "1e3",
        "0x1f",
        "1_000",
        "2020-01-01",
    ] {
        assert_eq!(minion(format!("id: {id}")).unwrap().id.as_str(), id);
    }
}

#[test]
fn the_id_falls_back_on_the_file_and_then_the_host() {
    let host = nix::unistd::gethostname().unwrap().into_string().unwrap();
    let id = |options, file| {
        let folder = Folder::new()
            .with("minion", options)
            .with("minion_id", file);
        folder.minion().unwrap().config.id.to_string()
    };
    assert_eq!(id("id: set", "saved"), "set");
    assert_eq!(id("id:", "\u{feff}saved \r\n"), "saved");
    assert_eq!(id("", "localhost\n"), host);
    assert_eq!(id("minion_id_caching: False", "saved"), host);
}

#[test]
fn grains_are_typed_as_salt_types_them() {
    let config = minion(
        "grains:\n  numbers: [007, 010, 0x1f, 0b11, 1_000, -3, +3, 1.10, .5, 1.5e+3]\n  \
         flags: [on, OFF, Yes, no, ~]\n  text: [08, 1e3, y, yEs, '1', 2020-01-01, 1.2.3, 0o7, _1, .]\n  \
         blank:\n  base: &base {a: 1, b: 1}\n  derived: {<<: *base, b: 2}\n  block: |\n    - [::1]:5\n",
    );
    let expected = json!({
        "numbers": [7, 10, 31, 3, 1000, -3, 3, 1.1, 0.5, 1500.0],
        "flags": [true, false, true, false, null],
        "text": ["08", "1e3", "y", "yEs", "1", "2020-01-01", "1.2.3", "0o7", "_1", "."],
        "blank": null,
        "base": {"a": 1, "b": 1},
        "derived": {"a": 1, "b": 2},
        "block": "- [::1]:5\n",
    });
    assert_eq!(Value::from(config.unwrap().grains), expected);
}

#[test]
fn jobs_are_always_bounded() {
    for (value, expected) in [("", 256), ("-1", 256), ("0", 256), ("'8'", 8)] {
        assert_eq!(
            minion(format!("process_count_max: {value}"))
                .unwrap()
                .process_count_max,
            expected
        );
    }
}

#[test]
fn master_finger_is_read() {
    let finger = ["12"; 32].join(":");
    assert_eq!(
        minion(format!("master_finger: {finger}"))
            .unwrap()
            .master_finger
            .unwrap()
            .to_string(),
        finger
    );
}

#[test]
fn bad_values_say_what_is_expected() {
    assert_errors(
        minion,
        &[
            (
                "master: a, b",
                "minion, line 1: master: expected HOST, HOST:PORT or [IPV6]:PORT",
            ),
            (
                "master: [a, 'b:0']",
                "minion, line 1: master: entry 2: expected HOST",
            ),
            ("master: []", "minion, line 1: master: the list is empty"),
            (
                "id: a/b",
                "minion, line 1: id: the minion id \"a/b\" holds '/'",
            ),
            (
                "keysize: 1024",
                "minion, line 1: keysize: expected a whole number from 2048 to 8192",
            ),
            (
                "master_finger: ab:cd",
                "minion, line 1: master_finger: expected 32 pairs",
            ),
            (
                "process_count_max: 5000",
                "minion, line 1: process_count_max: expected a whole number from 1 to",
            ),
        ],
    );
}
