mod arguments;

use std::fs;
use std::path::Path;

use brine_protocol::Value;
use serde_json::json;
use tokio::runtime::Runtime;

use crate::{LIMIT, assert_fails, call, wait_until};

async fn run(line: &str, kwargs: Value) -> (Value, i32) {
    call("cmd.run", json!([line]), kwargs).await
}

async fn run_all(line: &str) -> (Value, i32) {
    call("cmd.run_all", json!([line]), json!({})).await
}

/// Waits for the file `go`, writes more than a pipe holds, and only then makes the file `done`.
/// It gives up if its folder is removed.
const LATE_WRITER: &str = "touch started; while [ ! -e go ] && [ -e started ]; do sleep 0.02; done; \
                           head -c 1000000 /dev/zero && touch done";

fn assert_late_writer_lives(folder: &Path) {
    fs::write(folder.join("go"), "").unwrap();
    wait_until(|| folder.join("done").exists());
}

#[tokio::test]
async fn run_merges_the_streams_in_order() {
    let merged = run(
        "echo ' a'; echo b >&2; printf 'c\\377 \\n\\n'; exit 3",
        json!({}),
    )
    .await;
    assert_eq!(merged, (json!(" a\nb\nc\u{fffd}"), 3));
}

#[tokio::test]
async fn run_all_reports_each_stream_and_a_signal() {
    let (value, retcode) = run_all("echo $$; echo err >&2; kill -9 $$").await;
    let pid = &value["pid"];
    assert_eq!(
        value,
        json!({"pid": pid, "retcode": -9, "stdout": pid.to_string(), "stderr": "err"})
    );
    assert_eq!(retcode, -9);
}

#[tokio::test]
async fn a_boolean_is_a_command() {
    assert_eq!(
        call("cmd.run", json!([true]), json!({})).await,
        (json!(""), 0)
    );
    assert_eq!(
        call("cmd.run", json!([false]), json!({})).await,
        (json!(""), 1)
    );
}

#[tokio::test]
async fn arguments_shape_the_command() {
    for (line, kwargs, expected) in [
        ("pwd", json!({"cwd": "/"}), "/"),
        ("echo $A $LC_TIME", json!({"env": {"A": 1}}), "1 C"),
        (
            "echo $A $B",
            json!({"env": [{"A": "a"}, {"B": "b"}]}),
            "a b",
        ),
        ("cat", json!({"stdin": "a\\nb"}), "a\nb"),
        (
            "cat",
            json!({"stdin": "a\\nb", "stdin_raw_newlines": true}),
            "a\\nb",
        ),
        (
            "readlink /proc/self/fd/0",
            json!({"stdin": null}),
            "/dev/null",
        ),
        (
            "echo $0",
            json!({"shell": "/bin/sh", "timeout": 0}),
            "/bin/sh",
        ),
        (
            "echo 'a  b' | cat",
            json!({"python_shell": false}),
            "a  b | cat",
        ),
        (
            "echo ok; exit 3",
            json!({"ignore_retcode": true, "timeout": 1e19}),
            "ok",
        ),
    ] {
        assert_eq!(run(line, kwargs).await, (json!(expected), 0), "{line}");
    }
}

#[tokio::test]
async fn nothing_runs_if_an_argument_cannot_be_honoured() {
    let folder = tempfile::tempdir().unwrap();
    let mark = folder.path().join("ran");
    for (kwargs, start) in [
        (
            json!({"password": "x"}),
            "ERROR executing 'cmd.run': The following keyword",
        ),
        (
            json!({"cwd": "."}),
            "ERROR: Specified cwd '.' either not absolute or does not exist",
        ),
        (
            json!({"shell": "/no/sh"}),
            "ERROR: The shell /no/sh is not available",
        ),
        (
            json!({"timeout": -1}),
            "Passed invalid arguments to cmd.run: 'timeout' must be",
        ),
        (
            json!({"env": "A=1"}),
            "Passed invalid arguments to cmd.run: 'env' must be",
        ),
        (json!({"env": {"A": "\0"}}), "ERROR: Unable to run command"),
    ] {
        assert_fails(
            run(&format!("touch {}", mark.display()), kwargs).await,
            start,
        );
    }
    assert!(!mark.exists());
    assert_fails(
        run("/no/such", json!({"python_shell": false})).await,
        "ERROR: Unable to run command '/no/such'",
    );
}

#[tokio::test]
async fn large_input_never_blocks() {
    let input = "x".repeat(1 << 20);
    assert!(run("cat", json!({"stdin": input})).await == (json!(input), 0));
    assert_eq!(run("true", json!({"stdin": input})).await, (json!(""), 0));
}

#[tokio::test]
async fn a_timeout_ends_the_whole_group() {
    let folder = tempfile::tempdir().unwrap();
    let line = "sleep 300 & echo $! > pid; wait";
    let kwargs = json!({"cwd": folder.path(), "timeout": 2, "ignore_retcode": true});
    assert_eq!(
        run(line, kwargs).await,
        (json!(format!("{line} : Timed out after 2 seconds")), 1)
    );

    let pid = fs::read_to_string(folder.path().join("pid")).unwrap();
    let stat = format!("/proc/{}/stat", pid.trim());
    wait_until(|| fs::read_to_string(&stat).map_or(true, |stat| stat.contains(") Z ")));
}

#[tokio::test]
async fn a_background_child_neither_holds_the_job_nor_dies_with_it() {
    let folder = tempfile::tempdir().unwrap();
    let line = format!("({LATE_WRITER}) & echo ok");
    assert_eq!(
        run(&line, json!({"cwd": folder.path()})).await,
        (json!("ok"), 0)
    );
    assert_late_writer_lives(folder.path());
}

#[test]
fn a_command_outlives_the_runtime() {
    let folder = tempfile::tempdir().unwrap();
    let runtime = Runtime::new().unwrap();
    runtime.spawn(run(LATE_WRITER, json!({"cwd": folder.path()})));
    wait_until(|| folder.path().join("started").exists());
    drop(runtime);
    assert_late_writer_lives(folder.path());
}

#[tokio::test]
async fn too_much_output_is_cut_and_the_retcode_kept() {
    // The bytes on stderr fit, until each becomes a three-byte U+FFFD.
    let line =
        "head -c 20000000 /dev/zero; head -c 2000000 /dev/zero | tr '\\0' '\\377' >&2; exit 4";
    let (value, retcode) = run_all(line).await;
    assert_eq!((&value["retcode"], retcode), (&json!(4), 4));
    for (stream, written) in [("stdout", 20_000_000), ("stderr", 2_000_000)] {
        let text = value[stream].as_str().unwrap();
        assert!(text.ends_with(&format!(
            "\n[output cut: the command wrote {written} bytes]"
        )));
        assert!(text.len() > LIMIT / 2 - 1024);
    }
}

#[tokio::test]
async fn one_stream_may_use_the_room_that_the_other_leaves() {
    let (value, _) = run_all("head -c 4000000 /dev/zero; echo err >&2").await;
    assert_eq!(value["stdout"].as_str().unwrap().len(), 4_000_000);
    assert_eq!(value["stderr"], "err");
}

#[tokio::test]
async fn each_function_returns_its_part() {
    let line = json!(["echo out; echo err >&2; exit 5"]);
    for (function, kwargs, expected) in [
        ("cmd.run_stdout", json!({}), (json!("out"), 5)),
        (
            "cmd.run_stderr",
            json!({"rstrip": false}),
            (json!("err\n"), 5),
        ),
        ("cmd.retcode", json!({}), (json!(5), 5)),
        (
            "cmd.retcode",
            json!({"success_retcodes": [5]}),
            (json!(0), 0),
        ),
        (
            "cmd.shell",
            json!({"redirect_stderr": false}),
            (json!("out"), 5),
        ),
        ("cmd.run", json!({"hide_output": true}), (json!(""), 5)),
    ] {
        assert_eq!(call(function, line.clone(), kwargs).await, expected);
    }
    let kwargs = json!({"umask": 27, "clean_env": true, "prepend_path": "/x", "shell": "/bin/sh"});
    assert_eq!(
        run("umask; echo ${HOME}${PATH%%:*}", kwargs).await.0,
        "0027\n/x"
    );
}

#[tokio::test]
async fn runas_leaves_nothing_of_the_minions_identity() {
    let line = "id -un; id -G; echo $USER$CARGO_MANIFEST_DIR";
    let ran = run(line, json!({"runas": "nobody", "shell": "/bin/sh"})).await;
    let nobody = nix::unistd::User::from_name("nobody").unwrap().unwrap();
    if nix::unistd::Uid::effective().is_root() {
        assert_eq!(ran, (json!(format!("nobody\n{}\nnobody", nobody.gid)), 0));
    } else {
        assert_fails(ran, "ERROR: only a minion that is root");
    }
    assert_fails(
        run("id", json!({"runas": "no one"})).await,
        "ERROR: User 'no one' is not available",
    );
}

#[tokio::test]
async fn a_command_in_the_background_is_not_waited_for() {
    let folder = tempfile::tempdir().unwrap();
    let (value, _) = call("cmd.run_bg", json!([LATE_WRITER, folder.path()]), json!({})).await;
    assert!(value["pid"].is_u64());
    assert_late_writer_lives(folder.path());
}
