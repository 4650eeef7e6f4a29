//! Each expected text is what Salt 3008 renders, unless the test says that Brine refuses it.

use std::sync::Arc;

use brine_render::{
    Arguments, Data, Error, Host, Jinja, Pipeline, Syntax, Use, dict, list, to_json,
};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::json;

const FILES: [(&str, &str); 7] = [
    (
        "app/map.jinja",
        "{% set seen = [tpldir, mine is defined, given] %}",
    ),
    ("app/leaks.jinja", "{% set leaked = 1 %}x\n"),
    ("app/data.yaml", "\u{feff}port: {{ 79 + 1 }}\r\n"),
    ("app/broken.jinja", "fine\n{{ nowhere }}\n"),
    ("app/middle.jinja", "{% import './broken.jinja' as b %}"),
    ("loop.jinja", "{% include 'loop.jinja' %}"),
    (
        "macros.jinja",
        "{% macro m(a) %}{{ a }}{{ varargs }}{{ kwargs }}{% endmacro %}",
    ),
];

/// Has the one function `test.arg`, and decrypts by counting.
struct Echo;

impl Host for Echo {
    fn find(&self, function: &str) -> Result<(), String> {
        (function == "test.arg")
            .then_some(())
            .ok_or(format!("no {function} here"))
    }

    fn call(&self, _: &str, arguments: Arguments) -> Result<Data, String> {
        Ok(list([list(arguments.positional), dict(arguments.named)]))
    }

    fn decrypt(&self, message: &str) -> Result<Vec<u8>, String> {
        Ok(message.lines().count().to_string().into())
    }
}

fn with_engine<T>(work: impl FnOnce(&Jinja, &Arc<dyn Host>, &Data) -> T) -> T {
    let load = |path: &str| {
        Ok(FILES
            .iter()
            .find(|(name, _)| *name == path)
            .map(|(_, text)| text.to_string()))
    };
    let jinja = Jinja::new(Syntax::default(), Arc::new(load)).unwrap();
    work(
        &jinja,
        &(Arc::new(Echo) as _),
        &dict([("given", "g"), ("tpldir", "main")]),
    )
}

fn render(text: &str) -> Result<String, Error> {
    with_engine(|jinja, host, variables| jinja.render(host, "main/init.sls", text, variables))
}

#[track_caller]
fn assert_renders(cases: &[(&str, &str)]) {
    for (template, expected) in cases {
        assert_eq!(
            render(template)
                .map_err(|error| error.to_string())
                .as_deref(),
            Ok(*expected),
            "{template}"
        );
    }
}

#[test]
fn lists_and_mappings_are_shared_and_can_be_changed() {
    assert_renders(&[
        (
            "{% set a = {'l': []} %}{% set b = a.l %}{% do b.append(1) %}{{ a }}",
            "{'l': [1]}",
        ),
        (
            "{% set a = [1] + [2] %}{% set b = a[:1] %}{% do a.pop() %}{% do b.extend('x') %}{{ a }}{{ b }}",
            "[1][1, 'x']",
        ),
        (
            "{% set a = 'b,a'.split(',') %}{% do a.sort() %}{{ a }}",
            "['a', 'b']",
        ),
        (
            "{% set a = dict(k=1) %}{% do a.setdefault('l', []).append(2) %}{{ a }}",
            "{'k': 1, 'l': [2]}",
        ),
        (
            "{% for i in [1, 2] %}{% set a = [] %}{% do a.append(i) %}{{ a }}{% endfor %}",
            "[1][2]",
        ),
        (
            "{% set a = {'items': 1} %}{{ a.items() | list }} {{ a['items'] }}",
            "[('items', 1)] 1",
        ),
        (
            "{% set a = [] %}{% do a.append(1) if true %}{% set b, c = a, 2 %}{{ b }}{{ c }}",
            "[1]2",
        ),
    ]);
}

#[test]
fn loops_go_as_in_python() {
    assert_renders(&[
        (
            "{% for x in 1, +2 if x %}{{ x, loop.length }}{% endfor %}",
            "(1, 2)(2, 2)",
        ),
        (
            "{% set l = [1] %}{% for a in l %}{% do l.append(2) if a < 2 %}{{ a }}{% endfor %}",
            "12",
        ),
    ]);
    assert_eq!(
        render("{% for x in none %}{% endfor %}").unwrap_err().cause,
        "cannot loop over None"
    );
}

#[test]
fn percent_formats_text_and_divides_numbers() {
    assert_renders(&[
        ("{{ '%d%% of %s' % (3.7, 1.5) }}", "3% of 1.5"),
        (
            "{{ '%s-%03d' % ('a', 7) ~ '!' }} {{ '%(k)s' % {'k': [1]} }}",
            "a-007! [1]",
        ),
        (
            "{{ 2 * 7 % 4 }} {{ -7 % 3 }} {{ 7 % -3 }} {{ 7 % 2 ** 2 + 1 }} {{ 9 % 5 % 3 }} {{ 7.5 % 2 }}",
            "2 2 -2 4 1 1.5",
        ),
        (
            "{{ ['%s' % 'a' | upper, 5 % 2 == 1] }} {{ 'y' if 4 % 2 else 'n' }}",
            "['A', True] n",
        ),
    ]);
}

#[test]
fn an_import_sees_its_importer_only_with_context() {
    let import = |marker| {
        format!(
            "{{% set mine, given = 1, 'own' %}}{{% from 'app/map.jinja' import seen {marker} %}}{{{{ seen }}}}"
        )
    };
    assert_renders(&[
        (&import(""), "['app', False, 'g']"),
        (&import("with context"), "['main', True, 'own']"),
        (
            "{% include 'app/leaks.jinja' %} {{ leaked is defined }}",
            "x False",
        ),
        (
            "{% import_yaml '../app/data.yaml' as d -%} {{ d.port }}",
            "80",
        ),
        ("{% load_json as d %}[{{ 1 }}]{% endload %}{{ d }}", "[1]"),
        (
            "{% from 'macros.jinja' import m %}{{ m(1, 2, k=3) }}",
            "1(2,){'k': 3}",
        ),
    ]);
}

#[test]
fn values_print_as_in_python() {
    assert_renders(&[
        (
            r#"{{ [none, 1e20, 1e-5, "it's", 'a\n'] }} {{ {'k': 'a\nb'} }}"#,
            r#"[None, 1e+20, 1e-05, "it's", 'a\n'] {'k': "a\nb"}"#,
        ),
        (
            r"{{ 's/\//x/' }} {{ 'a b  c'.rsplit(none, 1) }} {{ '7'.zfill(3) }}",
            r"s/\//x/ ['a b', 'c'] 007",
        ),
        (
            "{{ 2.675 | round(2) }} {{ '0x1f' | int(base=16) }} {{ 'x' | int(5) }} {{ '' | d('e', true) }}",
            "2.67 31 5 e",
        ),
        ("{{ 'a\n\nb' | indent(2, true) }}", "  a\n\n  b"),
        (
            "{{ {'b': 1, 'A': 2} | dictsort(true) }} {{ ['b', 'A', 'b'] | unique | sort(true) }}",
            "[('A', 2), ('b', 1)] ['b', 'A']",
        ),
        (
            "{{ {'b': ['no', '010', '1:30'], 'a': none} | yaml }} {{ {1: 'é<'} | tojson }}",
            r#"{a: null, b: ['no', '010', '1:30']} {"1": "\u00e9\u003c"}"#,
        ),
        (
            r"{{ 'ab' | regex_search('(a)(x)?') }} {{ 'a1' | regex_replace('(?<=a)(\\d)', '<\\1>') }}",
            "('a', None) a<1>",
        ),
        (
            "{{ ['10.0.0.1', '::1', 'x'] | ipv4 }} {{ '::1' | ipwrap }} {{ 'example' | uuid }}",
            "['10.0.0.1'] [::1] 9ade8beb-355a-50d8-9011-1c99848a7719",
        ),
        (
            "{{ 'a' is iterable }} {{ none is iterable }} {{ {} is sequence }} {{ (1,) is list }}",
            "True False True False",
        ),
    ]);
}

#[test]
fn a_template_as_people_save_it_renders_the_same() {
    assert_renders(&[
        ("{% if true %}\r\na\r\n{% endif %}\r\n", "\na\n\n"),
        ("{{\u{a0}1 }}\u{a0}", "1\u{a0}"),
        ("{% set self = 1 %}{{ self }}", "1"),
        (
            "#jinja2: {\"trim_blocks\": true}\n{% if true %}\na{% endif %}",
            "a",
        ),
    ]);
}

#[test]
fn functions_are_called_by_either_spelling_and_can_be_asked_for() {
    assert_renders(&[
        (
            "{{ salt['test.arg'](1, k=[2]) }} {{ salt.test.arg(*[1]) }}",
            "[[1], {'k': [2]}] [[1], {}]",
        ),
        (
            "{{ 'test.arg' in salt }} {{ 'no.such' in salt }}",
            "True False",
        ),
    ]);
    assert_eq!(
        render("{{ salt.no.such() }}").unwrap_err().cause,
        "no no.such here"
    );
    let used =
        brine_render::uses("{% if false %}\n{{ salt['a.b']() | nonesuch | yaml }}{% endif %}");
    assert_eq!(
        used,
        [
            (2, Use::Function("a.b".into())),
            (2, Use::Filter("nonesuch".into()))
        ]
    );
}

#[test]
fn an_error_names_each_file_line_and_source_on_its_way() {
    let error = render("{% set a = [] %}\n{% import 'app/middle.jinja' as m %}")
        .unwrap_err()
        .to_string();
    let (cause, places) = error.split_once('\n').unwrap();
    assert!(cause.contains("nowhere"), "{error}");
    assert_eq!(
        places,
        "  in app/broken.jinja, line 2: {{ nowhere }}\n  \
         from app/middle.jinja, line 1: {% import './broken.jinja' as b %}\n  \
         from main/init.sls, line 2: {% import 'app/middle.jinja' as m %}"
    );
}

#[test]
fn brine_refuses_a_template_without_an_end() {
    let refusals = || {
        for (template, cause) in [
            ("{% include 'loop.jinja' %}", "recursion"),
            (
                "{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}",
                "recursion",
            ),
            (
                "{% set a = [] %}{% do a.append([a]) %}",
                "cannot hold itself",
            ),
            (
                "{% set n = namespace(a=[]) %}{% for i in range(200) %}{% set n.a = [n.a] %}{% endfor %}",
                "nest more than",
            ),
            (
                "{% set a = 'x' * 9999999 %}{% for i in range(9) %}{{ a }}{% endfor %}",
                "writes over 64 MiB",
            ),
            (
                "{% for i in range(9999) %}{% set a = 'x' * (9999999 + i) %}{% endfor %}",
                "steps",
            ),
            (
                "{% set n = namespace() %}{% set n.a = [n] %}{{ n }}",
                "nest more than",
            ),
            (
                "{% set n = namespace(a=[]) %}{% do n.a.append(n) %}",
                "cannot hold itself",
            ),
            (
                "{% set n = namespace(a=1) %}{% for i in range(60) %}{% set n.a = [n.a, n.a] %}{% endfor %}",
                "parts",
            ),
            ("{{ '%10000000000s' % 1 }}", "too wide"),
            ("{{ '{:.10000000000}'.format(1.5) }}", "too wide"),
            ("{{ '{}'.format(nope) }}", "undefined"),
            ("{{ none | join }}", "over None"),
        ] {
            let error = render(template).unwrap_err();
            assert!(error.cause.contains(cause), "{template}: {}", error.cause);
        }
    };
    std::thread::Builder::new()
        .stack_size(64 << 20)
        .spawn(refusals)
        .unwrap()
        .join()
        .unwrap();
}

#[test]
fn the_first_line_chooses_the_renderers() {
    let through = |text: &str| {
        let pipeline = Pipeline::of(text, "jinja|yaml").unwrap();
        to_json(
            &with_engine(|jinja, host, variables| {
                pipeline.render(jinja, host, "a.sls", text, variables)
            })
            .unwrap(),
        )
    };
    assert_eq!(through("a: {{ 1 }}"), json!({"a": 1}));
    assert_eq!(through("\u{feff}#!jinja | json\r\n[{{ 1 }}]"), json!([1]));
    assert_eq!(through("#!text\n{{ 1 }}"), json!("{{ 1 }}"));
    let secret =
        "#!yaml|gpg\na: |-\n  <-----BEGIN PGP MESSAGE-----\n  x\n  -----END PGP MESSAGE----->";
    assert_eq!(through(secret), json!({"a": "<3>"}));
    assert_eq!(Pipeline::of("#!py\n", "yaml"), Err("py".into()));
}

const WORDS: &str =
    "a 1 'x' [ ] { } ( ) , : . | % * - = if else in is not as with context kwargs self ~ list";
const TAGS: &str =
    "set do if for from import import_yaml load_yaml endload include macro endmacro endif";

proptest! {
    #![proptest_config(Config { cases: 500, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn any_run_of_words_renders_or_names_a_line_of_its_own(
        tags in prop::collection::vec((0..14_usize, prop::collection::vec(0..28_usize, 0..7)), 1..4)
    ) {
        let line = |(tag, words): &(usize, Vec<usize>)| {
            let words = Vec::from_iter(words.iter().filter_map(|word| WORDS.split(' ').nth(*word))).join(" ");
            TAGS.split(' ').nth(*tag).map_or(format!("{{{{ {words} }}}}\n"), |tag| format!("{{% {tag} {words} %}}\n"))
        };
        if let Err(error) = render(&tags.iter().map(line).collect::<String>()) {
            prop_assert!(error.places.iter().all(|place| place.line <= tags.len()), "{}", error);
        }
    }
}
