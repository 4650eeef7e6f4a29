use brine_render::to_json;
use brine_states::{Need, needs, pillar, top};
use serde_json::json;

use crate::Files;

const TOP: top::Options<'static> = top::Options {
    file: "top.sls",
    environment: None,
    keeps_apart: false,
};

#[test]
fn included_files_come_first_and_once() {
    let files = Files(&[
        (
            "main.sls",
            "own: t.n\ninclude: [app, 'lib.*', {dev: extra}]\nexclude: [{id: unwanted}]",
        ),
        ("app/init.sls", "include: [.part, ..main]\napp: t.n"),
        ("app/part.sls", "part: t.n\nunwanted: t.n"),
        ("lib/b.sls", "b: t.n"),
        ("lib/a.sls", "include: [app]\na: t.n"),
        ("dev:extra.sls", "extra: t.n"),
    ]);
    assert_eq!(files.order(), "part app a b extra own");
}

#[test]
fn order_and_names_place_a_state_and_a_requisite_pulls_one_forward() {
    let main = "last: {t.n: [order: last]}\nend: {t.n: [order: -1]}\nlist: {t.n: [names: [z, a, z]]}\n\
                early: {t.n: [order: 1, require: [pulled]]}\npulled: t.n";
    assert_eq!(
        Files(&[("main.sls", main)]).order(),
        "pulled early z a end last"
    );
}

#[test]
fn extend_adds_requisites_and_replaces_the_rest_and_use_fills_gaps() {
    let files = Files(&[
        (
            "main.sls",
            "include: [lib]\nextend: {a: {t: [mode: 2, require: [c]]}}\nc: {t.n: [user: u, mode: 3, use_in: [a], watch_in: [t: a]]}",
        ),
        ("lib.sls", "a: {t.n: [mode: 1, require: [b]]}\nb: t.n"),
    ]);
    let plan = files.plan().unwrap();
    let extended = to_json(&plan.states().last().unwrap().to_data());
    let fields = ["mode", "user", "require", "watch"].map(|name| extended[name].clone());
    assert_eq!(
        fields,
        [json!(2), json!("u"), json!(["b", "c"]), json!([{"t": "c"}])]
    );
}

#[test]
fn a_fault_names_the_state_or_the_file() {
    for (main, words) in [
        (
            "include: [lost]",
            "SLS lost in saltenv base is not available; SLS 'main' includes it",
        ),
        ("include: [..up]", "goes beyond the top"),
        (
            "include: [lib]\nb: t.n",
            "conflicting ID is 'b' and is found in SLS 'base:main' and SLS 'base:lib'",
        ),
        (
            "a: {t.n: }",
            "state 'a' in SLS 'main' has a colon after 't.n'",
        ),
        ("a: {t.n: [], t.m: []}", "multiple state declarations"),
        ("a: {t: [k: v]}", "No function declared in state 'a'"),
        ("5: t.n", "not text"),
        (
            "a: {t.n: [require: b]}",
            "`require` that needs to be formed as a list",
        ),
        (
            "a: {t.n: [require: [t.n: b]]}",
            "write only the module, 't'",
        ),
        (
            "a: {t.n: [require: [t: b]]}",
            "does not exist for requisite [require: (t: b)] in state [a]",
        ),
        (
            "a: {t.n: [watch_in: [t: b]]}",
            "names (t: b), which does not exist",
        ),
        ("extend: {b: {t: [k: v]}}", "Cannot extend ID 'b'"),
        (
            "c: t.n\na: {t.n: [require: [b]]}\nb: {t.n: [watch: [a]]}",
            "state 'a' in SLS 'main' waits for state 'b' in SLS 'main' waits for state 'a'",
        ),
    ] {
        let faults = Files(&[("main.sls", main), ("lib.sls", "b: t.n")])
            .plan()
            .err()
            .unwrap();
        assert!(faults[0].contains(words), "{main}: {faults:?}");
    }
}

#[test]
fn the_top_file_of_base_speaks_for_every_environment_that_it_names() {
    let files = Files(&[
        ("top.sls", "base: {'*': [a], nobody: [b]}\ndev: {'*': [c]}"),
        (
            "dev:top.sls",
            "dev: {'*': [overruled]}\nbase: {'*': [foreign]}",
        ),
        ("qa:top.sls", "qa: {'*': [{match: glob}, d]}"),
    ]);
    let matches = |options| serde_json::Value::from_iter(top::states(&files, options).unwrap());
    assert_eq!(
        matches(TOP),
        json!({"base": ["a"], "dev": ["c"], "qa": ["d"]})
    );
    assert_eq!(
        matches(top::Options {
            environment: Some("dev"),
            ..TOP
        }),
        json!({"dev": ["overruled"]})
    );
}

#[test]
fn pillar_merges_in_order_and_any_fault_fails_it_without_quoting_a_line() {
    let compile = |second: &str| {
        let files = [
            (
                "top.sls",
                "base: {late: [{order: 1}, b], '*': [a], optional: [{ignore_missing: true}, lost]}",
            ),
            ("a.sls", "include: [{c: {key: 'x:y'}}]\nk: {one: 1, two: 1}"),
            ("b.sls", second),
            ("c.sls", "z: 1"),
        ];
        let options = pillar::Options {
            top: TOP,
            strategy: Default::default(),
            joins_lists: false,
            includes_win: false,
        };
        pillar::compile(&Files(&files), options)
    };
    let pillar = compile("k: {two: secret, none: 0}").unwrap();
    assert_eq!(
        to_json(&pillar),
        json!({"x": {"y": {"z": 1}}, "k": {"one": 1, "two": "secret", "none": 0}})
    );
    assert_eq!(
        to_json(&pillar::mask(&pillar))["k"],
        json!({"one": "**********", "two": "**********", "none": 0})
    );
    let faults = compile("k: secret: x").unwrap_err().concat();
    assert!(
        faults.contains("b.sls, line 1") && !faults.contains("secret"),
        "{faults}"
    );
}

#[test]
fn needs_are_found_in_every_branch_but_not_in_a_files_content() {
    let text = "include:\n  - a.b\n{% if salt['x.y']() %}\n{{ id }}:\n  file.managed:\n    - attrs: i\n    - contents: |\n        \
                not.state:\n        - nor: this\n  pkg:\n    - latest\n{% endif %}\nshort: cmd.run\n";
    let expected = [
        (3, Need::Function("x.y".into())),
        (5, Need::State("file.managed".into())),
        (
            6,
            Need::Argument {
                state: "file.managed".into(),
                name: "attrs".into(),
            },
        ),
        (
            7,
            Need::Argument {
                state: "file.managed".into(),
                name: "contents".into(),
            },
        ),
        (11, Need::State("pkg.latest".into())),
        (13, Need::State("cmd.run".into())),
    ];
    assert_eq!(needs("a.sls", text, "jinja|yaml", false), expected);
}

#[test]
fn needs_are_found_in_the_values_of_arguments() {
    let text = "a:\n  file.managed:\n    - template: mako\n    - encoding: UTF-8\n    - mode: __slot__:salt:a.b()\n    \
                - unless:\n      - fun: c.d\nb:\n  module.run:\n    - e.f: []\nc: {g.h: [k: v]}\n";
    let found = needs("a.sls", text, "jinja|yaml", false);
    for need in [
        (3, Need::Value("template: mako".into())),
        (5, Need::Value("slots".into())),
        (7, Need::Function("c.d".into())),
        (10, Need::Function("e.f".into())),
        (11, Need::State("g.h".into())),
    ] {
        assert!(found.contains(&need), "{need:?} is not in {found:?}");
    }
    assert_eq!(found.iter().filter(|(line, _)| *line == 4).count(), 1);
}
