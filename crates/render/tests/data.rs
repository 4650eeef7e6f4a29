//! YAML and merging. Each expected value is Salt 3008's.

use brine_render::merge::{self, Strategy};
use brine_render::yaml::{self, Flow, Layout};
use brine_render::{Data, dict, list, python};
use proptest::prelude::*;
use proptest::strategy::Strategy as _;
use proptest::test_runner::{Config, RngSeed};

fn load(text: &str) -> Data {
    yaml::load("a.sls", text).unwrap()
}

#[test]
fn words_have_salts_types_also_as_keys() {
    for (text, expected) in [
        (
            "[0644, 089, -010, 22:22, 80:80, 1_000, .inf, 1e3, 2020-01-02, None, ~, Off]",
            "[644, '089', -8, 1342, '80:80', 1000, inf, '1e3', '2020-01-02', 'None', None, False]",
        ),
        ("{80: a, '80': b, on: c}", "{80: 'a', '80': 'b', True: 'c'}"),
        ("[!!str 1, !!binary 6Q==]", r"['1', b'\xe9']"),
        (
            "a: &a {x: 1, y: 2}\nb: {z: 0, <<: *a, y: 3}",
            "{'a': {'x': 1, 'y': 2}, 'b': {'x': 1, 'z': 0, 'y': 3}}",
        ),
        (
            "a:\n  b: [1,\n 2]\nc: |\n  last",
            "{'a': {'b': [1, 2]}, 'c': 'last'}",
        ),
    ] {
        assert_eq!(python::repr(&load(text)), expected);
    }
}

#[test]
fn a_faulty_document_is_refused_with_its_line() {
    let bomb = (1..30).fold("a0: &a0 [x]".to_owned(), |text, n| {
        format!("{text}\na{n}: &a{n} [*a{0}, *a{0}]", n - 1)
    });
    for (text, cause, line) in [
        ("a: 1\nb: 2\na: 3", "conflicting ID 'a'", 3),
        ("a: 1\n---\nb: 2", "second document", 2),
        ("a: {{ b }}", "unfilled", 1),
        ("a: 1\nb: !x 2", "tag", 2),
        ("a: 1\n\0", "not text", 2),
        (&("[".repeat(101) + &"]".repeat(101)), "nest more than", 1),
        (&bomb, "more than 2000000 values", 19),
        (
            &bomb.replacen('x', &"x".repeat(1 << 16), 1),
            "more than 2000000 values",
            11,
        ),
    ] {
        let error = yaml::load("a.sls", text).unwrap_err();
        assert!(error.cause.contains(cause), "{error}");
        assert_eq!(error.places[0].line, line, "{error}");
    }
}

#[test]
fn a_key_reaches_through_mappings_and_lists() {
    let data = load("{a: [x, {b: 1}], 5: five, n: null}");
    let found = |key| merge::traverse(&data, key, ":").map(|value| python::repr(&value));
    let keys = ["a:0", "a:-1:b", "a:b", "5", "n", "a:7", "n:x"];
    assert_eq!(
        keys.map(|key| found(key).unwrap_or_default()),
        ["'x'", "1", "1", "'five'", "None", "", ""]
    );
}

#[test]
fn a_merge_leaves_its_first_mapping_as_it_was() {
    let (first, second) = (load("{a: {x: 1}, l: [1]}"), load("{a: {y: 2}, l: [2, 1]}"));
    let merged =
        |strategy: Strategy, joins| python::repr(&strategy.merge(&first, &second, joins).unwrap());
    assert_eq!(
        merged(Strategy::Recurse, true),
        "{'a': {'x': 1, 'y': 2}, 'l': [1, 2]}"
    );
    assert_eq!(
        merged(Strategy::Overwrite, false),
        "{'a': {'y': 2}, 'l': [2, 1]}"
    );
    assert_eq!(first, load("{a: {x: 1}, l: [1]}"));
}

fn data() -> impl proptest::strategy::Strategy<Value = Data> {
    let text = "(yes|no|~|0|7|e|\\.|-|:|#| |\n|\t|'|\"|é|<<|\\[|a){0,5}";
    let leaf = prop_oneof![
        Just(Data::from(())),
        any::<bool>().prop_map(Data::from),
        any::<i64>().prop_map(Data::from),
        prop::num::f64::NORMAL.prop_map(Data::from),
        text.prop_map(Data::from),
    ];
    leaf.prop_recursive(3, 20, 4, move |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..4).prop_map(list),
            prop::collection::vec((text, inner), 0..4).prop_map(dict),
        ]
    })
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn what_is_written_reads_back_the_same(data in data(), allows_unicode: bool) {
        for flow in [Flow::All, Flow::None, Flow::Innermost] {
            let written = Layout { flow, allows_unicode, ..Layout::default() }.dump(&data).unwrap();
            prop_assert!(load(&written) == data, "{}", written);
        }
    }
}
