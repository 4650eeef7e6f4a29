use serde_json::json;

use crate::Minion;

#[tokio::test]
async fn words_split_as_in_salt() {
    let (minion, kwargs) = (Minion::new(), json!({"python_shell": false}));
    for (line, expected) in [
        ("a #b", "<a><#b>"),
        (
            r#""\$1 \" \\" '\n' a\ b '' c"d""#,
            r#"<\$1 " \><\n><a b><><cd>"#,
        ),
    ] {
        let args = json!([format!("printf <%s> {line}")]);
        assert_eq!(
            minion.call("cmd.run", args, kwargs.clone()).await,
            (json!(expected), 0)
        );
    }
    assert_eq!(
        minion.call("cmd.run", json!(["echo 'a"]), kwargs).await.1,
        1
    );
}

#[tokio::test]
async fn output_that_is_not_returned_can_show_success() {
    let minion = Minion::new();
    for (function, kwargs, expected) in [
        ("cmd.retcode", json!({"success_stdout": "out"}), json!(0)),
        (
            "cmd.run",
            json!({"success_stdout": "out", "hide_output": true}),
            json!(""),
        ),
        (
            "cmd.run_stdout",
            json!({"success_stderr": "err"}),
            json!("out"),
        ),
    ] {
        let args = json!(["echo out; echo err >&2; exit 3"]);
        assert_eq!(minion.call(function, args, kwargs).await, (expected, 0));
    }
}

#[tokio::test]
async fn salts_further_arguments_are_taken() {
    let minion = Minion::with_programs(&[("second", "")]);
    let kwargs =
        json!({"quiet": true, "saltenv": "base", "runas": "", "env": "", "raise_err": true});
    assert_eq!(
        minion
            .call("cmd.run", json!(["echo a"]), kwargs.clone())
            .await,
        (json!("a"), 0)
    );
    crate::assert_fails(
        minion.call("cmd.run", json!(["exit 3"]), kwargs).await,
        "ERROR: the command failed with exit code 3",
    );
    assert_eq!(
        minion
            .get("cmd.which_bin", json!([["first", "second"]]))
            .await,
        json!(minion.path("bin/second"))
    );
}

#[tokio::test]
async fn a_state_gives_booleans_and_lists_of_words_as_in_salt() {
    let sls = r#"
{% set word = salt['cmd.run'](['echo', "it's $a `b` \\c"]) %}
run: {cmd.run: [name: 'echo $A; printenv B', env: [A: true, B: {{ word | json }}]]}"#;
    let states = Minion::new().apply(sls, false).await;
    assert_eq!(states["run"]["changes"]["stdout"], "True\nit's $a `b` \\c");
}
