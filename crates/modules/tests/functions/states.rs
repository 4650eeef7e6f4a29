//! State runs as a whole: what they see, who applies each state, and what they report.

mod files;
mod system;

use std::process::Command;

use serde_json::json;

use crate::{Minion, load, wait_until};

impl Minion {
    /// Adds options to its config.
    fn configure(&mut self, options: &str) {
        self.write("minion", format!("{}\n{options}\n", self.read("minion")));
        self.context = load(self.folder.path());
    }

    fn with_pillar(pillar: &str) -> Self {
        let minion = Self::new();
        minion.write("pillar/top.sls", "base: {'G@role:db': [main]}");
        minion.write("pillar/main.sls", pillar);
        minion
    }

    /// Its Salt notes each call on one line of `asked`, and has the state `far.away` and any function.
    fn with_salt(options: &str) -> Self {
        let mut minion = Self::new();
        let body = format!(
            r#"input=$(sed '1,/^--$/d' | tr '\n' ' '); echo "$input" >> {}
            case $input in
            state.high*) value='{{"x": {{"result": true, "comment": "by Salt", "changes": {{}}}}}}' ;;
            sys.list_*) value='["far.away"]' ;;
            *) value='"by Salt"' ;;
            esac
            echo "{{\"local\": {{\"return\": $value, \"retcode\": 0}}}}""#,
            minion.path("asked").display()
        );
        minion.script("salt-call", &body);
        minion.configure(&format!(
            "salt_call_fallback: local\nsalt_call: ./salt-call\n{options}"
        ));
        minion
    }
}

#[tokio::test]
async fn a_highstate_follows_the_top_file_and_templates_see_the_pillar() {
    let minion = Minion::with_pillar("app: {port: 80, secret: hunter2}");
    minion.write(
        "salt/top.sls",
        "base: {'I@app:port:80 and web*': [app], 'db*': [never]}",
    );
    minion.write("salt/app.sls", "a: {test.show_notification: [text: \"{{ pillar.app.port }} {{ salt.pillar.get('app:secret') }} {{ grains.saltversioninfo[0] }}\"]}");
    let (states, retcode) = minion
        .call(
            "state.apply",
            json!([]),
            json!({"pillar": {"app": {"secret": "other"}}}),
        )
        .await;
    let state = &states["test_|-a_|-a_|-show_notification"];
    assert_eq!(
        (&state["comment"], &state["__sls__"], retcode),
        (&json!("80 other 3008"), &json!("app"), 0)
    );
    assert_eq!(
        minion.get("pillar.get", json!(["app:secret"])).await,
        "**********"
    );
    assert_eq!(minion.get("grains.get", json!(["saltversion"])).await, "");
}

#[tokio::test]
async fn no_state_runs_if_the_pillar_or_any_file_has_a_fault() {
    let minion = Minion::with_pillar("a: {{ nowhere }}");
    minion.write(
        "salt/good.sls",
        format!("{}: file.directory", minion.path("made").display()),
    );
    minion.write("salt/bad.sls", b"a: caf\xe9");
    let (faults, retcode) = minion.call("state.apply", json!(["good"]), json!({})).await;
    assert!(
        retcode == 5 && faults.to_string().contains("main.sls, line 1"),
        "{faults}"
    );
    minion.write("pillar/main.sls", "");
    minion
        .refuses(
            "state.apply",
            json!(["good,bad"]),
            "bad.sls, line 1: this is not UTF-8",
        )
        .await;
    minion
        .refuses("state.apply", json!(["good,/../minion"]), "No matching sls")
        .await;
    assert!(!minion.path("made").exists());
}

#[tokio::test]
async fn options_that_release_0_1_0_ignored_stop_states_but_not_the_minion() {
    let mut minion = Minion::new();
    minion.configure("ext_pillar: [vault: secret/app]");
    assert_eq!(minion.get("test.ping", json!([])).await, true);
    minion
        .refuses("state.apply", json!([]), "ext_pillar: Brine has cmd_yaml")
        .await;
}

#[tokio::test]
async fn conditions_retries_and_checks_surround_a_state() {
    let sls = "skipped: {cmd.run: [name: touch skipped, cwd: HERE, unless: [test -e minion, 'true']]}\n\
               asked: {cmd.run: [name: touch asked, cwd: HERE, onlyif: [{fun: file.file_exists, path: HERE/none}]]}\n\
               lucky: {cmd.run: [name: 'echo >> tries; test $(wc -l < tries) = 3', cwd: HERE, retry: {attempts: 9, interval: 0}]}\n\
               judged: {test.nop: [check_cmd: ['false']]}\n\
               odd: {test.nop: [owner: me]}";
    let minion = Minion::new();
    let states = minion.apply(sls, false).await;
    assert!(!minion.path("skipped").exists() && !minion.path("asked").exists());
    assert_eq!(
        (&states["lucky"]["result"], minion.read("tries").len()),
        (&json!(true), 3)
    );
    assert_eq!(states["judged"]["result"], false);
    assert_eq!(
        states["odd"]["warnings"],
        json!(["test.nop has no argument 'owner', so it is ignored"])
    );
}

#[tokio::test]
async fn parallel_states_run_at_once() {
    // Each waits for the other, so neither could end if they took turns.
    let sls = "a: {cmd.run: [name: 'touch a; until [ -e b ]; do sleep 0.01; done', cwd: HERE, parallel: true, timeout: 30]}\n\
               b: {cmd.run: [name: 'touch b; until [ -e a ]; do sleep 0.01; done', cwd: HERE, parallel: true, timeout: 30]}\n\
               c: {test.nop: [require: [a, b]]}";
    assert_eq!(Minion::new().apply(sls, false).await["c"]["result"], true);
}

#[tokio::test]
async fn parallel_edits_of_one_file_are_all_kept() {
    let minion = Minion::new();
    minion.write("f", "");
    let sls = "{% for n in range(30) %}\na{{ n }}: {file.append: [name: HERE/f, text: n{{ n }}, parallel: true]}\n{% endfor %}";
    minion.apply(sls, false).await;
    assert_eq!(minion.read("f").lines().count(), 30);
}

#[tokio::test]
async fn a_run_that_a_template_starts_is_part_of_the_outer_one() {
    let sls = "{% set inner = salt['state.single']('test.nop', name='x') %}\n\
               a: {test.show_notification: [text: '{{ inner.values() | map(attribute='name') | join }}']}";
    assert_eq!(Minion::new().apply(sls, false).await["a"]["comment"], "x");
}

#[tokio::test]
async fn a_script_gets_no_shell_from_a_template() {
    let minion = Minion::new();
    minion.write("salt/say", "#!/bin/sh\necho \"$@\"");
    let sls = "a: {test.show_notification: [text: '{{ salt['cmd.script']('salt://say', args='a; b').stdout }}']}";
    assert_eq!(minion.apply(sls, false).await["a"]["comment"], "a; b");
}

#[tokio::test]
async fn as_root_user_names_who_runs_a_script_and_its_condition() {
    let minion = Minion::new();
    minion.write("salt/who", "#!/bin/sh\nid -un");
    let sls = "a: {cmd.script: [name: 'salt://who', user: nobody, cwd: /, onlyif: 'test $(id -un) = nobody']}";
    assert_eq!(
        minion.apply(sls, false).await["a"]["changes"]["stdout"],
        "nobody"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_second_run_fails_or_waits_for_the_first() {
    let minion = Minion::new();
    let slow = "a: {cmd.run: [name: 'touch began; until [ -e go ]; do sleep 0.01; done; touch ended', cwd: HERE]}";
    minion.write(
        "salt/next.sls",
        format!("{}: file.exists", minion.path("ended").display()),
    );
    let others = async {
        tokio::task::block_in_place(|| wait_until(|| minion.path("began").exists()));
        minion
            .refuses(
                "state.apply",
                json!(["next"]),
                "A state run is under way as PID",
            )
            .await;
        let queued = minion.call("state.apply", json!(["next"]), json!({"queue": true}));
        tokio::join!(queued, async { minion.write("go", "") }).0
    };
    let first = Minion {
        folder: tempfile::tempdir().unwrap(),
        context: minion.context.clone(),
    };
    minion.write(
        "salt/slow.sls",
        slow.replace("HERE", &minion.folder.path().to_string_lossy()),
    );
    let first = tokio::spawn(async move { first.get("state.apply", json!(["slow"])).await });
    let (states, retcode) = others.await;
    assert_eq!(retcode, 0, "{states}");
    first.await.unwrap();
}

#[tokio::test]
async fn an_executable_is_a_state_and_wins_over_a_new_function() {
    let minion = Minion::new();
    minion.script("states/app.ready", r#"echo "{\"result\": null, \"comment\": \"$BRINE_ARG_name $BRINE_ARG_port $BRINE_TEST $BRINE_TRIGGERED\"}""#);
    minion.script("states/app.mute", "exit 0");
    minion.script("states/app.late", r#"echo '{"result": true}'; exit 3"#);
    minion.script("functions/pillar.get", "echo mine");
    let states = minion
        .apply(
            "c: test.succeed_with_changes\nweb: {app.ready: [port: 80, watch: [c]]}\nm: app.mute\nl: app.late",
            true,
        )
        .await;
    assert_eq!(states["web"]["comment"], "web 80 True True");
    assert_eq!(
        [&states["m"]["result"], &states["l"]["result"]],
        [false, false]
    );
    assert_eq!(minion.get("pillar.get", json!(["a"])).await, "mine");
}

#[tokio::test]
async fn what_brine_lacks_fails_with_advice_and_is_listed_by_check() {
    let minion = Minion::new();
    let states = minion.apply("a: far.away\nHERE/f:\n  file.managed:\n    - attrs: i\n{{ salt['far.off']() if false }}", false).await;
    for state in states.as_object().unwrap().values() {
        assert!(
            state["result"] == false && state["comment"].to_string().contains("salt_call_fallback"),
            "{state}"
        );
    }
    assert!(!minion.path("f").exists());
    minion.write("salt/_modules/own.py", "");
    minion.write("pillar/code.sls", "#!py\n");
    let (report, retcode) = minion.call("state.check", json!([]), json!({})).await;
    let kinds = report["lacking"].as_object().unwrap().iter();
    let names: Vec<_> = kinds
        .map(|(kind, names)| {
            format!(
                "{kind}: {}",
                names.as_object().unwrap().keys().next().unwrap()
            )
        })
        .collect();
    assert_eq!(
        names,
        [
            "arguments: file.managed attrs",
            "functions: far.off",
            "python: _modules",
            "renderers: py",
            "states: far.away"
        ]
    );
    assert_eq!(retcode, 1);
}

#[tokio::test]
async fn with_the_fallback_all_that_went_to_salt_still_does() {
    let minion = Minion::with_salt("");
    for (function, arguments, named) in [
        ("state.apply", json!(["a"]), json!({})),
        ("pillar.get", json!([]), json!({})),
        ("config.get", json!(["a"]), json!({})),
        ("cmd.script", json!(["salt://a"]), json!({})),
        ("random.get_str", json!([]), json!({"printable": true})),
    ] {
        assert_eq!(
            minion.call(function, arguments, named).await,
            (json!("by Salt"), 0),
            "{function}"
        );
    }
    assert_eq!(minion.get("file.basename", json!(["a/b"])).await, "b");
    assert_eq!(
        minion.get("state.check", json!([])).await["lacking"],
        json!({})
    );
}

#[tokio::test]
async fn with_native_states_salt_gets_only_what_brine_lacks() {
    let minion = Minion::with_salt("native_states: True");
    let sls = "own: {test.show_notification: [text: {{ salt['far.away']() }}]}\n\
               state: {far.away: [k: 1, require: [own], unless: 'false']}\n\
               argument: {file.managed: [name: HERE/f, attrs: i]}";
    let states = minion.apply(sls, true).await;
    assert!(
        states
            .as_object()
            .unwrap()
            .values()
            .all(|state| state["comment"] == "by Salt"),
        "{states}"
    );
    let asked = minion.read("asked");
    let single = asked
        .lines()
        .find(|line| line.starts_with("state.high") && line.contains(r#""far""#))
        .unwrap();
    assert!(
        single.contains(r#""test": true"#)
            && !single.contains("unless")
            && !single.contains("require"),
        "{single}"
    );
    assert_eq!(asked.lines().count(), 4, "{asked}");
}

#[tokio::test]
async fn the_gpg_renderer_decrypts_with_the_minions_keys() {
    let minion = Minion::with_pillar("");
    let make = "mkdir -m 700 gpgkeys && export GNUPGHOME=$PWD/gpgkeys && \
                gpg -q --batch --passphrase '' --quick-gen-key minion future-default && \
                { printf '#!yaml|gpg\\nkey: |-\\n'; printf hunter2 | gpg -q -ea -r minion | sed 's/^/  /'; } > pillar/main.sls";
    let shell = |script| {
        Command::new("sh")
            .args(["-c", script])
            .current_dir(minion.folder.path())
            .status()
            .unwrap()
    };
    assert!(shell(make).success(), "this test needs gpg");
    let (pillar, _) = minion
        .call("pillar.items", json!([]), json!({"unmask": true}))
        .await;
    shell("gpgconf --homedir gpgkeys --kill gpg-agent");
    assert_eq!(pillar, json!({"key": "hunter2"}));
}
